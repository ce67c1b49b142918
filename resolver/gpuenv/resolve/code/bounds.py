"""Which uses in a repository's code a lock breaks, and which of those a bound on a version should mend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.request import Request, name_of
from gpuenv.project.code.values import Use, by_name
from gpuenv.project.remarks import ProjectReport
from gpuenv.resolve.code.contents import Contents
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.wording import listing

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
    """Return the uses that can work in a release that the project allows and that has the newest things it uses.

    The others could not run on the authors' own machines either, so they are no reason for a bound or a refusal.
    """
    allowed = {package: _asked_of(package, asked) for package in {use.package for use in uses}}
    kinds = sorted({(use.is_removed, use.package, use.versions) for use in uses})
    working = set()
    for is_removed, package, versions in kinds:
        if not (allowed[package] & versions).is_unsatisfiable():
            working.add((package, versions))
            if not is_removed:
                allowed[package] &= versions
    return [use for use in uses if (use.package, use.versions) in working]


def _asked_of(package: str, request: Request) -> SpecifierSet:
    if package == "python":
        return request.python_specifier
    limits = (str(each.specifier) for each in request.constraints if name_of(each) == package)
    return request.specifier(package) & ",".join(limits)


def with_python_bound(request: Request, versions: str) -> Request:
    return replace(request, python=str(request.python_specifier & versions))


def refusal_for_uses(uses: Sequence[Use], lock: Lock, brief: Brief, fleet: Fleet, account: ProjectReport) -> Refusal:
    """Return the "no" for code that uses what no release that runs on the GPU has, with a line for each such thing."""
    contents, groups = Contents(lock), list(by_name(uses).items())
    releases = listing([f"{name} {contents.version(name)}" for name in dict.fromkeys(use.package for use in uses)])
    lines = [f"The code uses what no release that runs here has. The nearest that runs is {releases}."]
    for name, its in groups[:_NAMES_SHOWN]:
        places = listing([use.origin for use in its], _PLACES_SHOWN)
        lines.append(f"  {name}, which {its[0].package} {its[0].versions[1:]} removed: {places}")
    if rest := [name for name, _ in groups[_NAMES_SHOWN:]]:
        lines.append(f"  Also {listing(rest, _PLACES_SHOWN)}; --json lists every use.")
    args = (*replace(brief, relax=True).args(), *fleet.args())
    offer = Alternative("Change those lines and run this again. To lock the project's files meanwhile:", args, True)
    refusal = Refusal("\n".join(lines), [offer])
    refusal.account = account
    return refusal
