"""The named packages that are older than their newest release, and what holds each back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.version import Version

from gpuenv.backends.index.history import Published
from gpuenv.backends.problems import AlsoNeeded, Unsatisfiable, WheelProblem
from gpuenv.model.machine.tags import glibc_floor, tag_ranks
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Dependency
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import pin_of
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.candidates import is_requested
from gpuenv.resolve.choose.questions import chosen_by_uv, limits_of
from gpuenv.resolve.context import Context
from gpuenv.resolve.notes import first_obstacle, forward_compat_hint
from gpuenv.resolve.open_problem import open_problem
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved, python_packages

_MOST_QUESTIONS = 3
"""For so many packages uv is asked why the next release does not solve."""
_ANY_GLIBC = Release(2, 99)


@dataclass(frozen=True)
class HeldBack:
    name: str
    version: str
    newest: str
    """The newest release that the request allows."""
    reason: str


def held_back(solved: Solved, search: Search) -> Iterator[HeldBack]:
    """What a limit on dates holds back is left to `about_dates`."""
    request, context, questions = search.asked, search.context, 0
    names = [name for name in chosen_by_uv(request) if name in solved.wheels and not pin_of(request.specifier(name))]
    names = [] if context.offline else [name for name in names if not context.last_day(request, name)]
    names = [name for name in names if not solved.wheels[name].replaced_by]
    context.histories.fetch(names)
    machine = solved.problem.python, solved.problem.platform, solved.problem.glibc
    for name in names:
        version = Version(solved.wheels[name].version)
        releases = search.wheels.matching(Requirement(name + str(request.specifier(name))))
        later = [release for release in releases if Version(release.version) > version][::-1]
        if not later:
            continue
        exclusion = context.repairs.exclusions.get(name)
        running = [release for release in later if context.repairs.allowed(name).contains(release.version, True)]
        fitting = next((release for release in running if search.wheels.fits(release, solved.attempt.python)), None)
        if exclusion and (reason := exclusion.why_not_after(version)):
            reasons = [reason]
        elif reason := _for_a_pin(name, later[-1].version, solved):
            reasons = [f"{reason}; --upgrade {name} lifts that"]
        elif context.previous.versions.get(name) == str(version):
            reasons = [f"the lock has it already; --upgrade {name} looks for newer"]
        else:
            reasons = [why_not_installable(running[0], *machine)] if running and running[0] != fitting else []
            if fitting and (questions := questions + 1) <= _MOST_QUESTIONS:
                reasons.append(_why_not_solvable(name, fitting.version, solved, search))
            if exclusion and running and (reason := exclusion.why_not_after(Version(running[-1].version))):
                reasons.append(reason)
        yield HeldBack(name, str(version), later[-1].version, "; ".join(reasons) or "the other packages limit it")


def _for_a_pin(name: str, newest: str, solved: Solved) -> str | None:
    """Return why a package stays behind for the sake of an old pin that depends on it, if it does."""
    bounds = (each for each in solved.attempt.bounds if each.name == name and newest not in each.requirement.specifier)
    return next((bound.reason for bound in bounds), solved.held.get(name))


def why_not_installable(release: Published, python: Release, platform: str, glibc: Release) -> str:
    """Return a clause on why none of a release's files suits a machine."""
    for_this_python = tag_ranks(python, platform, _ANY_GLIBC)
    tags = [tag for text in release.tags for tag in parse_tag(text) if tag in for_this_python]
    if (needed := glibc_floor(tags)) and needed > glibc:
        return f"{release.version} needs glibc {needed}, and the lock is for {glibc} (see --glibc)"
    return f"{release.version} has no wheel for Python {python} on {platform}"


def _why_not_solvable(name: str, version: str, solved: Solved, search: Search) -> str:
    for build in solved.builds:
        for limit, reason in limits_of(build, search.builds).items():
            if spec_name(limit) == name and version not in Requirement(limit).specifier:
                return reason
    # What stands in its way whatever the framework is a deeper cause than its needing another one.
    without_frameworks = open_problem(search.request, solved.attempt.python, search.context, [])
    conflict = _conflict_with(name, version, without_frameworks, search.context)
    conflict = conflict or _conflict_with(name, version, solved.problem, search.context)
    if not conflict:
        return "conda supplies it" if name in python_packages(solved.conda) else "a newer one would move other packages"
    # uv speaks of the whole range of releases that need the same.
    dependencies = [replace(d, user_versions=f"=={version}") if d.user == name else d for d in conflict.dependencies]
    for dependency in dependencies:
        for framework in (BY_NAME[build.framework] for build in solved.builds):
            if dependency.name in (framework.name, *framework.companions):
                return f"{dependency}{_why_not_that_framework(framework.name, dependency, search)}"
    if not (direct := [dependency for dependency in dependencies if name in (dependency.user, dependency.name)]):
        return f"{version} does not solve with the other packages (-v shows why)"
    # uv reports a range with the Repair stage's exclusions taken out of it, so it may be empty.
    exclusion, versions = search.context.repairs.exclusions.get(direct[0].name), SpecifierSet(direct[0].versions)
    is_excluded = exclusion and not any(versions.filter(exclusion.releases - exclusion.reasons.keys()))
    if exclusion and is_excluded and (why := exclusion.why_not(versions) or exclusion.why_not(SpecifierSet())):
        return f"{replace(direct[0], versions='')}, of which {why}"
    needed = list(search.wheels.matching(Requirement(direct[0].name + direct[0].versions)))
    if needed and not any(search.wheels.fits(release, solved.attempt.python) for release in needed):
        machine = solved.problem.python, solved.problem.platform, solved.problem.glibc
        return f"{direct[0]}, of which {why_not_installable(needed[-1], *machine)}"
    return ", and ".join(map(str, direct[:2]))


def _conflict_with(name: str, version: str, problem: WheelProblem, context: Context) -> Conflict | None:
    try:
        with suppress(AlsoNeeded):
            context.solve_wheels(replace(problem, requirements=(f"{name}=={version}", *problem.requirements)))
    except Unsatisfiable as failure:
        return failure.conflict
    return None


def _why_not_that_framework(name: str, dependency: Dependency, search: Search) -> str:
    """Return a clause on why the lock has none of the releases of a framework that a package wants."""
    request, context = search.request, search.context
    published = context.published(name, request)
    needed = Request(requirements=(Requirement(dependency.name + dependency.versions),))
    # The earliest builds had no companions, and so suit any range of one.
    with_it = (build for build in published if BY_NAME[name].version_of(dependency.name, build, needed))
    wanted = [build for build in with_it if is_requested(build, needed)]
    if wanted and not any(build.version in request.specifier(name) for build in wanted):
        return f", and the request has {name}{request.specifier(name)}"
    # Its wheels are what other wheels are compiled against.
    wanted = [build for build in wanted if build.is_wheel] or wanted
    if wanted and all(first_obstacle(build, search) for build in wanted):
        closest = min(wanted, key=lambda build: (build.cuda, build.version))
        obstacle = first_obstacle(closest, search)
        return f", and {closest} {obstacle and obstacle.text}{forward_compat_hint(closest, search)}"
    if wanted and not any(context.repairs.permits(build, context.targets, request.policy) for build in wanted):
        return f", and {context.repairs.must_suit[0]} is {context.repairs.must_suit[0].built_for}"
    if locked := context.previous.version_of(name):
        return f", and the lock has {name} {locked}; --upgrade {dependency.user} may move it"
    return ""
