"""Which uses in a repository's code a lock breaks, and which of those a bound on a version should mend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.request import Request, name_of
from gpuenv.project.code.values import Need, Use, by_name
from gpuenv.project.remarks import ProjectReport
from gpuenv.project.specs.markers import allowed_pythons
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.code.contents import Contents
from gpuenv.resolve.context import Context
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.resolve.search import Search
from gpuenv.wording import listing

_YEARS_TO_NOTICE = timedelta(days=2 * 365)
_MOST_LEFT_OVER = 2
_NAMES_SHOWN = 6
_PLACES_SHOWN = 3


def broken_by(lock: Lock, uses: Iterable[Use]) -> list[Use]:
    """Return the uses of what the locked releases lack."""
    contents = Contents(lock)
    return [
        use
        for use in uses
        if (version := contents.version(use.package))
        and not SpecifierSet(use.versions).contains(version.base_version, prereleases=True)
    ]


def live(uses: Sequence[Use], asked: Request) -> list[Use]:
    """Return the uses that can work in a release that the project allows and that has the other things it uses.

    The rest could not run on the authors' own machines either, so they are no reason for a bound or a refusal.
    Of two that no release has together, the more needed wins, and then the newer.
    """
    allowed = {package: _asked_of(package, asked) for package in {use.package for use in uses}}
    working = set()
    for *_, package, versions in sorted({(-use.need, use.is_removed, use.package, use.versions) for use in uses}):
        if not (allowed[package] & versions).is_unsatisfiable():
            working.add((package, versions))
            allowed[package] &= versions
    return [use for use in uses if (use.package, use.versions) in working]


def _asked_of(package: str, request: Request) -> SpecifierSet:
    if package == "python":
        return request.python_specifier
    limits = (str(each.specifier) for each in request.constraints if name_of(each) == package)
    return request.specifier(package) & ",".join(limits)


def with_bound(request: Request, use: Use) -> Request:
    """Return the request, held to the releases that have what is used."""
    if use.package == "python":
        return replace(request, python=str(request.python_specifier & use.versions))
    return replace(request, requirements=(*request.requirements, Requirement(use.package + use.versions)))


def is_left_over(use: Use, uses: Sequence[Use], asked: Request, context: Context) -> bool:
    """Return whether a use looks like dead code, because the project went on for years after the thing was removed.

    That is not so for what runs on import, nor if the project keeps to the old releases or uses much that they had.
    """
    if not use.is_removed or use.package == "python" or not (context.project and context.project.last_change):
        return False
    removed = [each for each in uses if each.package == use.package and each.is_removed]
    removal = use.versions.removeprefix("<")
    if any(each.need == Need.REQUIRED for each in removed if each.versions == use.versions):
        return False
    if len(by_name(removed)) > _MOST_LEFT_OVER or (_asked_of(use.package, asked) & f">={removal}").is_unsatisfiable():
        return False
    releases = context.histories.of(use.package).releases
    days = [release.date for version, release in releases.items() if release.date and version >= Version(removal)]
    return bool(days) and min(days) + _YEARS_TO_NOTICE < context.project.last_change


def gpu_is_to_blame(use: Use, uses: Sequence[Use], asked: Request, context: Context) -> bool:
    """Return whether the GPU, and not what the project needs, rules out the releases that have a removed thing."""
    request = with_bound(asked, use)
    if use.package in FRAMEWORKS:
        alone = replace(asked, python=None, cuda=None, requirements=request.requirements[-1:])
        return not Candidates(alone, context).runnable
    for floor in {(each.package, each.versions): each for each in uses if not each.is_removed}.values():
        request = with_bound(request, floor)
    search = Search(request, context)
    pythons = (python for python in allowed_pythons(request) if not search.wheels.lacking(python))
    return any(search.wheels_solve(request, python) for python in pythons)


def refusal_for_uses(uses: Sequence[Use], lock: Lock, brief: Brief, fleet: Fleet, account: ProjectReport) -> Refusal:
    """Return the "no" for code that uses what no release that runs on the GPU has, with a line for each such thing."""
    contents, groups = Contents(lock), list(by_name(uses).items())
    releases = listing([f"{name} {contents.version(name)}" for name in dict.fromkeys(use.package for use in uses)])
    lines = [f"No release that runs on this GPU has all that the code uses. With {releases} it would lack:"]
    for name, its in groups[:_NAMES_SHOWN]:
        places = listing([use.origin for use in its], _PLACES_SHOWN)
        lines.append(f"  {name}, which {its[0].package} {its[0].versions[1:]} removed: {places}")
    if rest := [name for name, _ in groups[_NAMES_SHOWN:]]:
        lines.append(f"  Also {listing(rest, _PLACES_SHOWN)}; --json lists every use.")
    args = (*replace(brief, relax=True).args(), *fleet.args())
    offer = Alternative("Change those lines and run this again. To lock the project's files meanwhile:", args, True)
    refusal = Refusal("\n".join(lines), [offer] if account.files else [])
    refusal.account = account
    return refusal
