"""Finding compiled wheels that write the same files, where no table says that they do."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations

from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.families import is_nvidia_without_family
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.binaries.catalog import catalogued_facts
from gpuenv.binaries.signs import is_skipped
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import pypi_name
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.package import Package
from gpuenv.resolve.context import Context

_STRAY_FOLDERS = {"benchmarks", "docs", "examples", "scripts", "test", "tests", "tools"}
"""Many wheels install these by mistake, and nothing imports them."""
_FEWEST_MODULES = 3
"""Fewer common `__init__.py` than this are those of a namespace, which its packages share on purpose."""


def with_named_owners(
    wheels: dict[str, Resolved],
    problem: WheelProblem,
    from_conda: Collection[str],
    named: Collection[str],
    context: Context,
) -> dict[str, Resolved]:
    """Return uv's answer with each wheel marked that would overwrite one of the `named`.

    Raises Unsatisfiable for two wheels that share files, unless just one of them is named.
    """
    compiled = [
        context.wheels.package(name, wheels, problem, context.previous.hashes)
        for name, found in wheels.items()
        if name not in (*from_conda, *problem.compiled) and not (found.replaced_by or is_nvidia_without_family(name))
        if found.has_compiled_wheel
    ]
    compiled = [package for package in compiled if package.filename.endswith(".whl")]
    folders = dict(zip(compiled, side_by_side(lambda package: _folders(package, context), compiled), strict=True))
    for one, other in combinations(compiled, 2):
        if folders[one] & folders[other] and _overlap(_files(one, context), _files(other, context)):
            kept, lost = sorted((one.name, other.name), key=lambda name: name not in named)
            if kept not in named or lost in named or pypi_name(lost) in FRAMEWORKS:
                raise Unsatisfiable(Conflict(failure=Failure.SHARED_FILES, names=frozenset((kept, lost))))
            wheels = wheels | {lost: replace(wheels[lost], replaced_by=kept)}
    return wheels


def _folders(package: Package, context: Context) -> set[str]:
    """Return the top-level folders of a wheel. Those of one that gpuenv knows are worked out without reading it."""
    facts = catalogued_facts(package.name, package.sha256)
    if facts or is_skipped("wheels", package.name) or pypi_name(package.name) in FRAMEWORKS:
        paths = [pypi_name(package.name).replace("-", "_"), *(each.path for each in (facts.libraries if facts else ()))]
    else:
        paths = list(_files(package, context))
    return {path.partition("/")[0] for path in paths} - _STRAY_FOLDERS


def _files(package: Package, context: Context) -> Mapping[str, int]:
    return context.examiner.outline(package).files or {}


def _overlap(one: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Return whether two wheels, given by their files' checksums, have different things in the same place."""
    common = [path for path in one if path in other and path.partition("/")[0] not in _STRAY_FOLDERS]
    different = [path for path in common if one[path] != other[path]]
    return any(not path.endswith(".py") or len(common) >= _FEWEST_MODULES for path in different)
