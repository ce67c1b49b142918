"""When builds are eligible but none solves: the few requirements that clash."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.backends.problems import BuildFailed
from gpuenv.model.names import spec_name
from gpuenv.model.request import Request, name_of
from gpuenv.model.urls import redact
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import is_compiled_dependent
from gpuenv.resolve.refusals.reasons import listing, wanted, why_none_runs
from gpuenv.resolve.search import Search, pythons_for

# How rattler and libmamba name a dependency that no channel has.
_ABSENT = re.compile(
    r"─ ([\w.-]+[^,\n]*), (?:for which no candidates|which does not exist)|No candidates were found for (.+)\."
)


@dataclass(frozen=True)
class Clash:
    reason: str
    specs: list[str]
    """The requirements at fault, the framework's aside."""


def project_of(spec: str) -> str:
    return canonicalize_name(spec_name(spec.removeprefix("conda:")))


def find_clash(search: Search) -> Clash:
    request, best = search.request, search.eligible[0]
    others = [spec for spec in request.specs if project_of(spec) != search.framework]
    texts = " ".join(dict.fromkeys(map(str, search.failures.values())))
    pythons = list(dict.fromkeys(python for build in search.eligible for python in pythons_for(build, request)))

    def only(specs: list[str]) -> Request:
        return request.without(set(others) - set(specs))

    def fail_alone(specs: list[str]) -> bool:
        part = only(specs)
        return not any(
            (not part.conda or search.conda_solves(part, python))
            and search.newest_accepted(part, python, search.framework)
            for python in pythons
        )

    def fail_with_framework(specs: list[str]) -> bool:
        return Search(only(specs), search.targets, search.context, search.framework).run() is None

    if others and fail_alone(others):
        specs = _reduce(others, search, fail_alone)
        return Clash(_among_themselves(specs, texts, search), specs)
    specs = _reduce(others, search, fail_with_framework)
    if not specs:
        absent = _ABSENT.search(str(search.failures[best]))
        what = f"{absent[1] or absent[2]}, which the channels lack" if absent else "packages that cannot be installed"
        return Clash(f"{best} would run, but it needs {what} (-v shows more).", [])
    if search.failures[best].half == "source":
        return Clash(f"{search.failures[best]}.", specs)
    names = listing([redact(spec) for spec in specs])
    accepted = max(
        filter(None, (search.newest_accepted(only(specs), python, search.framework) for python in pythons)),
        default=None,
    )
    builds = [build for build in search.requested if build.version == accepted]
    if builds and not set(builds) & set(search.eligible):
        return Clash(
            f"{names} can use {search.framework} {accepted} at the newest.\n{why_none_runs(builds, search)}", specs
        )
    reason = f"{names} cannot be installed with any {wanted(search)} that runs on the GPU."
    for bound in BY_NAME[search.framework].bounds(best, request):
        if name_of(bound.requirement) in map(project_of, specs):
            return Clash(f"{reason}\n{best.framework} {best.version} needs {bound.requirement}: {bound.reason}.", specs)
    if not best.is_wheel and any(is_compiled_dependent(project_of(spec), request) for spec in specs):
        reason += f"\nIt is compiled against torch, and {best.source_name} has no CUDA build of it to match."
    elif accepted and accepted < min(build.version for build in search.eligible):
        reason += f"\nThe newest {search.framework} that would do is {accepted}."
    return Clash(reason, specs)


def _reduce(specs: list[str], search: Search, fails: Callable[[list[str]], bool]) -> list[str]:
    """A failing subset from which nothing can be taken. It starts from those that the solvers spoke of."""
    named = [
        spec for spec in specs if any(failure.mentioned([project_of(spec)]) for failure in search.failures.values())
    ]
    core = named if named != specs and fails(named) else specs
    for spec in list(core):
        if fails(rest := [other for other in core if other != spec]):
            core = rest
    return core


def _among_themselves(specs: list[str], texts: str, search: Search) -> str:
    if len(specs) != 1:
        return f"These requirements clash with each other: {listing([redact(spec) for spec in specs], 8)}."
    spec, name = redact(specs[0]), re.escape(project_of(specs[0]))
    no_wheels = re.search(r"no (usable )?wheels|requested Python version", texts)
    if spec.startswith("conda:"):
        return f"{spec} cannot be installed from {listing([c.name for c in search.context.channels.channels])}."
    if re.search(rf"\b{name} was not found in the package registry", texts):
        return f"PyPI has no package named {Requirement(spec).name}."
    if re.search(rf"there (is|are) no versions? of {name}\b|only {name}\S* is available", texts) and not no_wheels:
        return f"PyPI has no release that matches {spec}."
    if built := next((failure for failure in search.failures.values() if isinstance(failure, BuildFailed)), None):
        hint = f"\nIt imports torch while it builds, so pass --build {built.release}." * built.imports_torch
        return f"{spec} cannot be installed: {built.release} has no wheel, and building it fails.{hint}"
    if no_wheels:
        return f"{spec} has no wheels, or needs a package that has none, for the Pythons of {wanted(search)}."
    return f"The dependencies of {spec} clash with each other."
