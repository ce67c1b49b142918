"""What the sweep asks of gpuenv, and what the judge is told about particular packages. Both are in cases.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

import tomli
from packaging.requirements import Requirement

from .machines import MACHINES, SWEPT, Machine

TABLES = tomli.loads(Path(__file__).with_name("cases.toml").read_text())
PACKAGES: list[str] = TABLES["packages"]
CATALOG = Path(__file__).parents[2] / "data" / "packages"
FEWEST_OUTSIDE_CATALOG = 10


@dataclass(frozen=True)
class Notes:
    optional: str | None = None
    """A pattern for the paths of the libraries that the package works without."""
    one_of: str | None = None
    """A pattern for libraries of which one set is loaded. Its group `cuda` or `torch` says which."""
    opens: tuple[str, ...] = ()
    """Sonames that it opens, though no string of its libraries holds them."""
    code_in: str | None = None
    """The package that holds its GPU code, if that is another."""
    kernels_by_card: bool = False
    """Whether each card's kernels are in fat binaries of their own, so that a small share is all that a card needs."""
    built_for: dict[str, str] = field(default_factory=dict)
    """The torch that its makers name for a range of releases. Having the same symbols does not make another do."""
    cpu_will_do: bool = False
    """Whether a build without GPU code is a fair answer."""


@dataclass(frozen=True)
class Case:
    request: str
    machine: Machine

    def __str__(self) -> str:
        return f"{self.request} on {self.machine}"

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement(word) for word in self.request.split() if not word.startswith("-")]

    @property
    def python(self) -> str | None:
        return self.request.partition("--python=")[2] or None

    @property
    def subject(self) -> str:
        """The name of the package that must hold GPU code."""
        name = self.requirements[-1].name
        return notes_on(name).code_in or name

    @property
    def arguments(self) -> list[str]:
        return [*self.request.split(), "--gpu", self.machine.gpu, "--driver", self.machine.driver]


def notes_on(name: str) -> Notes:
    return next((Notes(**notes) for names, notes in TABLES["notes"].items() if re.fullmatch(names, name)), Notes())


def outside_catalog() -> list[str]:
    """Return the swept packages for which gpuenv ships no facts. Only the names of the catalog's files are read."""
    catalogued = {file.stem for file in CATALOG.iterdir()}
    return [name for name in PACKAGES if (notes_on(name).code_in or name) not in catalogued]


GRID = [Case(name, machine) for name in PACKAGES for machine in SWEPT]
TRAPS = [Case(request, MACHINES[machine]) for request, machine in TABLES["known_traps"]]
