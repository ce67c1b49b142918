"""What is found in a repository's code, and what a solve does about it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from gpuenv.model.origin import Origin


class Need(IntEnum):
    """How much the code depends on something. The greater is the stronger."""

    OPTIONAL = 0
    """In a `try` that handles the failure, behind a test of what is installed, or in tests, docs and setup.py."""
    DEFERRED = 1
    """Inside a function or under an `if`."""
    REQUIRED = 2
    """At the top level of ordinary code."""


@dataclass(frozen=True)
class Import:
    """A module that is neither the repository's own nor part of Python."""

    module: str
    """The full dotted name."""
    names: tuple[str, ...]
    """What `from module import ...` takes from it, in the statements that need it as much as `need` says."""
    origin: Origin
    """The first of those statements."""
    need: Need


@dataclass(frozen=True)
class Program:
    """A program that the code starts."""

    name: str
    origin: Origin


@dataclass(frozen=True)
class Use:
    """An unguarded use of something that only some releases of a package have."""

    name: str
    package: str
    """A name on PyPI, or `python`."""
    versions: str
    """The releases that have it: `<2.0` for what 2.0 removed, `>=2.0` for what it added, or the one asserted."""
    origin: Origin
    need: Need

    @property
    def is_removed(self) -> bool:
        return self.versions.startswith("<")


def by_name(uses: Iterable[Use]) -> dict[str, list[Use]]:
    """Return the uses of each thing."""
    found: dict[str, list[Use]] = {}
    for use in uses:
        found.setdefault(use.name, []).append(use)
    return found


@dataclass(frozen=True)
class Installable:
    """A folder of the repository that has a setup.py or a pyproject.toml."""

    folder: Path
    need: Need | None
    """How much the code outside it needs it. None if no such code imports it."""
    is_ordinary: bool
    """False among tests and docs, and in a project of its own within the repository."""
    build_imports: tuple[str, ...]
    """The third-party modules that its setup.py imports."""


@dataclass(frozen=True)
class Code:
    imports: tuple[Import, ...] = ()
    programs: tuple[Program, ...] = ()
    uses: tuple[Use, ...] = ()
    installables: tuple[Installable, ...] = ()
    files: int = 0
    """How many source files there are."""
    unparsed: tuple[Path, ...] = ()
    """The files that this Python cannot parse. Only their import lines were read, if they could be opened."""


@dataclass(frozen=True)
class Wanted:
    """A package that the code needs and the project does not declare."""

    spec: str
    """As `gpuenv solve` takes it, such as `pyyaml` or `conda:ffmpeg`."""
    modules: tuple[str, ...]
    """The imported modules that need it, by their full names. There are none if the code calls it as a program."""
    origin: Origin
    need: Need
    reason: str = ""
    """Why it is not in the lock, if it is not."""


@dataclass(frozen=True)
class CodeReport:
    """What became of all that the code needs."""

    code: Code
    added: tuple[Wanted, ...] = ()
    missing: tuple[Wanted, ...] = ()
    """The packages that are required or deferred, and are not in the lock."""
    optional: tuple[Import, ...] = ()
    """The optional imports that the lock is not known to supply."""
    unknown: tuple[Import, ...] = ()
    """The other imports for which no package is known. One in the lock may still have them."""
    bounds: tuple[Use, ...] = ()
    """For each package that is held to the releases that the code can use, the use that sets the bound."""
    broken: tuple[Use, ...] = ()
    """The uses of what the locked releases lack."""
