"""The sources in uv's answer that are compiled against torch, and so are add-ons without a table saying so."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.addition import Addition, needed_by
from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict, Dependency, Failure
from gpuenv.model.package import SourceBuild
from gpuenv.model.release import Release
from gpuenv.packages.addons import release_source
from gpuenv.resolve.context import Context
from gpuenv.rules.recipes import recipe_for
from gpuenv.tables import settings


def compiled_addition(name: str, users: tuple[str, ...] = ()) -> Addition:
    """Return the addition that has a package compiled against the locked torch."""
    brought = f"{needed_by(users, name).reason}, and " if users else ""
    return Addition(Requirement(name), f"{brought}its build needs torch", "compiled")


def extension_builds(
    wheels: dict[str, Resolved], problem: WheelProblem, torch: Build, context: Context
) -> Iterator[SourceBuild]:
    """Yield the source build of each release that uv has chosen to compile, after those that it needs.

    Raises Unsatisfiable if one of them cannot be compiled with this torch.
    """
    names = [name for name in problem.compiled if name in wheels and not wheels[name].replaced_by]
    needs = {name: [other for other in names if name in wheels[other].needed_by] for name in names}
    with suppress(CycleError):
        names = list(TopologicalSorter(needs).static_order())
    for name in names:
        _check_buildable(name, wheels[name], torch, problem.python)
        file = context.wheels.package(name, wheels, problem, ())
        yield release_source(recipe_for(name), torch, Version(file.version), file.url, file.sha256)


def _check_buildable(name: str, found: Resolved, torch: Build, python: Release) -> None:
    assert found.extension
    standard = found.extension.cxx_standard
    versions = settings("torch")["cxx_standards"].get(str(standard), "")
    if not SpecifierSet(versions).contains(torch.version, prereleases=True):
        reason = f"it is compiled as C++{standard}, which the headers of later releases reject"
        limit = Dependency(name, f"=={found.version}", "torch", versions, reason)
        raise Unsatisfiable(Conflict(failure=Failure.TORCH_TOO_NEW, package=name, dependencies=(limit,), build=torch))
    if found.extension.reads_locals and python >= (3, 13):
        raise Unsatisfiable(Conflict(failure=Failure.NO_SOURCE_RELEASE, package=name, build=torch, python=python))
