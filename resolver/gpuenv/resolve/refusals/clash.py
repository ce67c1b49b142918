"""When builds are eligible but none solves: the few requirements that clash."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Dependency, Failure
from gpuenv.model.release import Release
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import is_compiled_dependent
from gpuenv.resolve.refusals.placeholders import where_it_is
from gpuenv.resolve.refusals.reasons import describe, wanted, why_none_runs
from gpuenv.resolve.search import Search
from gpuenv.rules.recipes import elsewhere
from gpuenv.tables import settings
from gpuenv.wording import listing

_FEW = 2
"""So many specs are taken out one by one."""
_MOST_NEEDS = 3


def project_of(spec: str) -> str:
    return canonicalize_name(spec_name(spec.removeprefix(CONDA_PREFIX)))


def find_clash(search: Search) -> tuple[str, list[str]]:
    """Return why a search with eligible builds has failed, and the specs at fault other than the framework's."""
    request = search.request
    others = [spec for spec in request.specs if project_of(spec) != search.framework]
    pythons = list(dict.fromkeys(attempt.python for _, attempt in search.attempts()))

    def only(specs: list[str]) -> Request:
        return request.without(set(others) - set(specs))

    def fail_alone(specs: list[str]) -> bool:
        part = only(specs)
        return not any(
            (not part.conda or search.conda_solves(part, python)) and search.wheels_solve(part, python)
            for python in pythons
        )

    if not (search.framework or pythons):
        return f"The channels have no Python {request.python} that gpuenv can use.", []
    if others and pythons and fail_alone(others):
        specs = _reduce(others, search, fail_alone)
        return _among_themselves(specs, search) + _about_names(specs), specs
    specs = _reduce(others, search, lambda specs: not Search(only(specs), search.context, search.framework).run())
    if not search.framework:
        return _among_themselves(specs or others, search), specs
    return _with_the_framework(specs, only(specs), pythons, search), specs


def _with_the_framework(specs: list[str], part: Request, pythons: list[Release], search: Search) -> str:
    """Say why some specs go with no eligible build. `part` is the request with only those and the framework."""
    request, framework, eligible = search.request, search.framework, search.builds.eligible
    best, names = eligible[0], listing(specs)
    # A build that was never tried had no partners that suit each other.
    conflict = search.conflicts.get(best) or Conflict(failure=Failure.NO_SHARED_CUDA, build=best)
    if not specs:
        absent = conflict.missing_from_channels
        what = f"{absent}, which the channels lack" if absent else _not_on_pypi(conflict)
        return f"{best} would run, but it needs {what or 'packages that cannot be installed'} (-v shows more)."
    if sentences := _found_by_gpuenv(conflict, search):
        return sentences
    if lacking := _not_on_pypi(conflict):
        return f"With {best}, installing {names} needs {lacking}."
    name = project_of(specs[0])
    if conflict.failure == Failure.CONDA and (on_pypi := elsewhere(name).get("on_pypi")):
        absent = conflict.missing_from_channels
        what = f"needs {absent}, which the channels lack" if absent else f"does not solve with {best} (-v shows why)"
        return f"conda-forge's {name} {what}.\n{on_pypi}. {where_it_is(name, search)}"
    newest = (search.open_releases(part, python, framework).newest_accepted() for python in pythons)
    accepted = max(filter(None, newest), default=None)
    builds = [build for build in search.builds.requested if build.version == accepted]
    # uv passes over the other frameworks, so its answer says nothing about them.
    if builds and not set(builds) & set(eligible) and set(map(project_of, specs)).isdisjoint(FRAMEWORKS):
        return f"{names} can use {framework} {accepted} at the newest.\n{why_none_runs(builds, search)}"
    where, kind = ("there", "CPU") if search.context.cpu else ("on the GPU", "CUDA")
    reason = f"{names} cannot be installed with any {wanted(search)} that runs {where}."
    for bound in BY_NAME[framework].bounds(best, request):
        if bound.name in map(project_of, specs):
            # The bound leaves some of the releases that were asked for, so what those need comes first.
            cause = _what_they_need(specs, search, framework)
            return reason + (cause or f"\n{framework} {best.version} needs {bound.requirement}: {bound.reason}.")
    if not best.is_wheel and any(is_compiled_dependent(project_of(spec), request) for spec in specs):
        reason += f"\nIt is compiled against torch, and {best.source_name} has no {kind} build of it to match."
    elif accepted and accepted < min(build.version for build in eligible):
        reason += f"\nThe newest {framework} that would do is {accepted}."
    return reason


def _not_on_pypi(conflict: Conflict) -> str | None:
    """Return words for the packages and pinned releases that the index lacks, if the conflict has no other cause."""
    needs = conflict.dependencies
    pins = {need.name: need.versions for need in needs if need.versions.startswith("==")}
    absent = conflict.unknown | conflict.without_release
    has_a_clash = any(need.name not in {*absent, *(other.user for other in needs)} for need in needs)
    has_a_range = not conflict.without_release <= pins.keys()
    if not absent or has_a_clash or has_a_range or conflict.lacks_wheels or conflict.hidden_by_date:
        return None
    lacking = [*conflict.unknown, *(name + pins[name] for name in conflict.without_release)]
    return f"{listing(sorted(lacking))}, which PyPI does not have"


def _found_by_gpuenv(conflict: Conflict, search: Search) -> str | None:
    """Return sentences on a conflict that gpuenv found by itself, or None for one that a solver found."""
    clause = describe(conflict)
    if conflict.placeholder:
        return f"{clause}.\n{where_it_is(conflict.package, search, conflict)}"
    return clause and f"{clause}."


def _with_its_home(name: str, search: Search) -> str:
    """Return a further line on where a package is that PyPI lacks, if the tables know."""
    return f"\n{where_it_is(name, search)}" if elsewhere(name) else ""


def package_meant(spec: str) -> str | None:
    """Return the package that has the module, if a pip spec names a module that people take for a package."""
    return None if spec.startswith(CONDA_PREFIX) else settings("projects")["misnamed"].get(project_of(spec))


def _about_names(specs: list[str]) -> str:
    """Return a further line for each spec that names a module."""
    meant = {spec_name(spec): package_meant(spec) for spec in specs}
    return "".join(f"\n{name} is the module; its package is {real}." for name, real in meant.items() if real)


def _reduce(specs: list[str], search: Search, fails: Callable[[list[str]], bool]) -> list[str]:
    """Return a failing subset from which nothing can be taken, starting from the specs that the solvers spoke of."""
    conflicts = search.conflicts.values()
    named = [spec for spec in specs if any(conflict.mentioned([project_of(spec)]) for conflict in conflicts)]
    core = named if named != specs and fails(named) else specs
    # Most of a long list has no part in it, so a half goes at once where it can.
    waiting = [core]
    while waiting:
        part = waiting.pop()
        is_worth_asking = len(part) == 1 or _FEW < len(part) < len(core)
        if is_worth_asking and fails(rest := [other for other in core if other not in part]):
            core = rest
        elif len(part) > 1:
            waiting += [part[len(part) // 2 :], part[: len(part) // 2]]
    return core


def _what_they_need(specs: list[str], search: Search, framework: str = "") -> str:
    """Return further lines on what the specs need of each other, of the framework, or of one same package."""
    names = set(map(project_of, specs))
    for conflict in search.conflicts.values():
        # uv may go through many ranges of one package's releases. One of them serves as the example.
        theirs = {(need.user, need.name): need for need in conflict.dependencies if need.user in names}
        users_of = Counter(name for _, name in theirs)
        if needs := [need for need in theirs.values() if need.name in {*names, framework} or users_of[need.name] > 1]:
            return "".join(f"\n{_of_one_release(need, search)}." for need in needs[:_MOST_NEEDS])
    return ""


def _of_one_release(need: Dependency, search: Search) -> Dependency:
    """Return a need as that of the newest release that has it, among those that were asked for."""
    with suppress(InvalidRequirement):
        versions = Requirement(need.user + need.user_versions).specifier & search.request.specifier(need.user)
        for release in search.wheels.matching(Requirement(f"{need.user}{versions}")):
            return replace(need, user_versions=f"=={release.version}")
    return need


def _among_themselves(specs: list[str], search: Search) -> str:
    if sentences := next(filter(None, (_found_by_gpuenv(each, search) for each in search.conflicts.values())), None):
        return sentences
    if len(specs) != 1:
        return f"These requirements clash with each other: {listing(specs, 8)}.{_what_they_need(specs, search)}"
    spec, name, conflicts = specs[0], project_of(specs[0]), search.conflicts.values()
    lacks_wheels = any(conflict.lacks_wheels for conflict in conflicts)
    if spec.startswith(CONDA_PREFIX):
        return f"{spec} cannot be installed from {listing([c.name for c in search.context.channels.channels])}."
    if any(name in conflict.unknown for conflict in conflicts):
        return f"PyPI has no package named {Requirement(spec).name}.{_with_its_home(name, search)}"
    if any(name in conflict.without_release for conflict in conflicts) and not lacks_wheels:
        return f"PyPI has no release that matches {spec}."
    if built := next((conflict for conflict in conflicts if conflict.failure == Failure.SOURCE_BUILD), None):
        release = f"{built.package}=={built.version}" if built.version else built.package
        hint = "\nIt imports torch while it builds, so clone it and pass --build DIR." * built.imports_torch
        return f"{spec} cannot be installed: {release} has no wheel, and building it fails.{hint}"
    if lacks_wheels:
        pythons = f"the Pythons of {wanted(search)}" if search.framework else "any Python that is allowed"
        return f"{spec} has no wheels, or needs a package that has none, for {pythons}."
    if lacking := next(filter(None, map(_not_on_pypi, conflicts)), None):
        return f"{spec} needs {lacking}."
    return f"The dependencies of {spec} clash with each other."
