"""What is put to the conda solvers and to uv, and how they say no."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from packaging.utils import canonicalize_name

from gpuenv.model.addition import Addition
from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.machine.target import MAC, OLDEST_MACOS, AnyTarget, with_gpu
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Failure, Needs
from gpuenv.model.package import Package
from gpuenv.model.release import Release

_NOT_ON_CHANNELS = re.compile(
    r"─ ([\w.-]+[^,\n]*), (?:for which no candidates|which does not exist)|No candidates were found for (.+)\."
)


class Unsatisfiable(Exception):
    """Carries a Conflict from a back end up to the stage that asked it."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(conflict.log)
        self.conflict = conflict


class BuildFailed(Unsatisfiable):
    """A release has no wheel, and its source distribution does not build."""

    def __init__(self, name: str, log: str) -> None:
        imports_torch = "No module named 'torch'" in log
        super().__init__(
            Conflict(
                failure=Failure.SOURCE_BUILD, package=name, names=names_in(log), imports_torch=imports_torch, log=log
            )
        )


class AlsoNeeded(Exception):
    """Carries Needs in the same way."""

    def __init__(self, addition: Addition) -> None:
        super().__init__(addition.name)
        self.needs = Needs(addition)


def names_in(log: str) -> frozenset[str]:
    """Return each word of a solver's message that could be the name of a package."""
    return frozenset(map(canonicalize_name, re.findall(r"[A-Za-z0-9][\w.-]*\w", log)))


def conda_conflict(log: str) -> Conflict:
    """Read the message with which rattler or libmamba says that there is no solution."""
    absent = _NOT_ON_CHANNELS.search(log)
    missing = (absent[1] or absent[2]) if absent else None
    return Conflict(failure=Failure.CONDA, names=names_in(log), missing_from_channels=missing, log=log)


@dataclass(frozen=True)
class CondaProblem:
    specs: tuple[str, ...]
    constraints: tuple[str, ...]
    platform: str
    virtual: tuple[tuple[str, str, str], ...]
    """The name, version and build string of each virtual package."""
    kept: tuple[Package, ...] = ()
    """The packages of an earlier lock, which stay unless something rules them out."""


@dataclass(frozen=True)
class Dates:
    """The last day on which a release may have been published."""

    default: date
    later: tuple[tuple[str, date | None], ...]
    """The exceptions. None is any day."""


@dataclass(frozen=True)
class WheelProblem:
    requirements: tuple[str, ...]
    python: Release
    platform: str
    glibc: Release
    constraints: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    """Constraints that are about a package's own files, and so do not hold for another that stands in for it."""
    overrides: tuple[str, ...] = ()
    """Requirements that replace every other on the same package."""
    preferred: tuple[tuple[str, str], ...] = ()
    """Names and versions to keep unless something rules them out."""
    provided: tuple[tuple[str, str], ...] = ()
    """Names and versions that are there already, with all that they depend on."""
    offered: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    """Names, versions and requirements of releases that the resolver may choose in place of those on the index."""
    stand_ins: tuple[tuple[str, str], ...] = ()
    """Names, each with the package that is to take its place."""
    proven: tuple[str, ...] = ()
    """Names that a project has pinned and run with, so that no table adds a fuller package in their place."""
    excluded: tuple[str, ...] = ()
    """Names whose requirements are passed over."""
    wheels_only: tuple[str, ...] = ()
    compiled: tuple[str, ...] = ()
    """Names that are compiled against torch, so that only their source distributions will do."""
    as_published: tuple[str, ...] = ()
    """Names for which PyPI's wheel will do even if it is not for GPUs."""
    cudas: tuple[Release, ...] = ()
    """For the packages that have a name for each CUDA, the newest CUDA that will do of each major, the best first."""
    lowest: tuple[str, ...] = ()
    """Names of requirements for which the lowest release is wanted."""
    dates: Dates | None = None
    indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


class CondaSolver(Protocol):
    def solve(self, problem: CondaProblem) -> list[Package]:
        """Raises Unsatisfiable, or ExternalError if the question could not be answered."""


def virtual_packages(machines: Sequence[AnyTarget], cuda: Release | None = None) -> tuple[tuple[str, str, str], ...]:
    """The machine that both conda solvers see: the least of the targets, never the one that they run on."""
    targets, platform, cuda = with_gpu(machines), machines[0].platform, cuda or Release(0, 0)
    unix, processor = ("__unix", "0", "0"), ("__archspec", "1", MACHINES[platform])
    if platform == MAC:
        return unix, processor, ("__osx", str(OLDEST_MACOS), "0")
    linux = unix, ("__linux", "4.18", "0"), processor, ("__glibc", str(min(each.glibc for each in machines)), "0")
    if not targets:
        return linux
    # A driver newer than the table supports at least the major that it was found eligible for.
    supported = max(min(target.cuda_driver.cuda or cuda for target in targets), Release(cuda.major, 0))
    return (
        *linux,
        ("__cuda", str(supported), "0"),
        ("__cuda_arch", str(min(target.capability for target in targets)), "0"),
    )


def dependency_map(depends: Iterable[str]) -> dict[str, str]:
    """conda's dependency lines as a lock holds them, one for each name.

    Plain ranges for one name are joined. Otherwise the most specific line stays.
    """
    lines: dict[str, list[str]] = {}
    for line in sorted(set(depends)):
        name = spec_name(line)
        lines.setdefault(name, []).append(line.removeprefix(name).strip())
    return {
        name: max(ranges, key=lambda text: (text.count(" "), len(text)))
        if re.search(r"[ |\[]", "".join(ranges))
        else ",".join(filter(None, ranges)) or "*"
        for name, ranges in sorted(lines.items())
    }
