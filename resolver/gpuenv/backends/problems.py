"""What is put to the conda solvers and to uv, and how they say no."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.machine.target import Target
from gpuenv.model.names import spec_name
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import Request


class Unsatisfiable(Exception):
    """A solver has proved that there is no solution. The message is its own."""

    def __init__(self, half: Literal["conda", "pip", "source"], text: str) -> None:
        super().__init__(text)
        self.half = half

    def mentioned(self, names: Iterable[str]) -> list[str]:
        words = set(map(canonicalize_name, re.findall(r"[A-Za-z0-9][\w.-]*\w", str(self))))
        return [name for name in names if name in words]


class BuildFailed(Unsatisfiable):
    """A release has no wheel, and its source distribution does not build."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__("pip", text)
        self.name, self.imports_torch = name, "No module named 'torch'" in text
        self.release = name
        """The name with its version, once the solver has said which release it was."""


class AlsoNeeded(Exception):
    """Some package depends on a compiled add-on or a framework, which must be solved as if it had been asked for."""

    def __init__(self, name: str, version: str | None, *, from_source: bool = False) -> None:
        super().__init__(name)
        self._name, self._version, self._from_source = name, version, from_source

    def added_to(self, request: Request) -> Request:
        added = [Requirement(f"{self._name}=={self._version}" if self._version else self._name)]
        if self._name not in FRAMEWORKS and "torch" not in request.frameworks():
            added.append(Requirement("torch"))
        from_source = (*request.from_source, *[self._name] * self._from_source)
        return replace(request, requirements=(*request.requirements, *added), from_source=from_source)


@dataclass(frozen=True)
class CondaProblem:
    specs: tuple[str, ...]
    constraints: tuple[str, ...]
    platform: str
    virtual: tuple[tuple[str, str, str], ...]
    """The name, version and build string of each virtual package."""
    kept: tuple[Package, ...] = ()
    """Those of an earlier lock, which stay unless something rules them out."""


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
    overrides: tuple[str, ...] = ()
    """Requirements that replace every other on the same package."""
    preferred: tuple[tuple[str, str], ...] = ()
    """Names and versions to keep unless something rules them out."""
    provided: tuple[tuple[str, str], ...] = ()
    """Names and versions that are there already, with all that they depend on."""
    offered: tuple[tuple[str, str], ...] = ()
    """Like `provided`, but the resolver chooses among several versions of a name."""
    excluded: tuple[str, ...] = ()
    """Names whose requirements are passed over."""
    wheels_only: tuple[str, ...] = ()
    lowest: tuple[str, ...] = ()
    """Names of requirements for which the lowest release is wanted."""
    dates: Dates | None = None
    indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


class CondaSolver(Protocol):
    def solve(self, problem: CondaProblem) -> list[Package]:
        """Raises Unsatisfiable, or ExternalError if the question could not be answered."""


def virtual_packages(targets: Iterable[Target], cuda: Release) -> tuple[tuple[str, str, str], ...]:
    """The machine that both conda solvers see: the least of the targets, never the one that they run on."""
    targets = list(targets)
    # A driver newer than the table supports at least the major that it was found eligible for.
    supported = max(min(target.effective_driver.cuda or cuda for target in targets), Release(cuda.major, 0))
    return (
        ("__unix", "0", "0"),
        ("__linux", "4.18", "0"),
        ("__archspec", "1", MACHINES[targets[0].platform]),
        ("__glibc", str(min(target.glibc for target in targets)), "0"),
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
