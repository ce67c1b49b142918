"""How an attempt to solve can fall short. These are facts; resolve/refusals/ puts them into words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from gpuenv.model.addition import Addition
from gpuenv.model.build import Build
from gpuenv.model.release import Release


@dataclass(frozen=True)
class Needs:
    """Some package depends on a framework or a compiled add-on, which has to be chosen before the solvers run."""

    addition: Addition


class Failure(Enum):
    CONDA = auto()
    """The conda packages do not solve."""
    WHEELS = auto()
    """The wheels do not solve, or not together with conda's packages."""
    SOURCE_BUILD = auto()
    """A release has no wheel, and its source distribution does not build."""
    BOUND = auto()
    """The request is outside a bound that gpuenv's tables give for the framework."""
    NO_SOURCE_RELEASE = auto()
    """An add-on has no source for the framework's build and the Python."""
    TORCH_TOO_NEW = auto()
    """An add-on's source is compiled in a way that the framework's headers reject."""
    PLACEHOLDER = auto()
    """What PyPI has under a name is not the package."""
    NO_MEMBER = auto()
    """A family has no member for a CUDA that the targets can run."""
    SHARED_FILES = auto()
    """Two packages write the same files, and neither is known to do for the other."""
    NO_NVCC = auto()
    NO_SHARED_CUDA = auto()


class Placeholder(Enum):
    """The ways in which a release is not the real package."""

    RAISES = "raises"
    DOWNLOADS = "downloads"
    LACKS_SOURCES = "lacks sources"
    UNUSABLE = "unusable"
    """data/names.toml says so, and why."""


@dataclass(frozen=True)
class Dependency:
    """Some releases of one package need a range of another."""

    user: str
    user_versions: str
    name: str
    versions: str
    reason: str = ""
    """For a bound from gpuenv's tables, why it holds."""

    def __str__(self) -> str:
        return f"{self.user}{self.user_versions.replace('==', ' ')} needs {self.name}{self.versions}"


@dataclass(frozen=True, kw_only=True)
class Conflict:
    failure: Failure
    names: frozenset[str] = frozenset()
    """Every package that has a part in it."""
    reached: frozenset[str] = frozenset()
    """Every package that uv had come to by then, whether or not it has a part."""
    dependencies: tuple[Dependency, ...] = ()
    unknown: frozenset[str] = frozenset()
    """The names that no index has."""
    without_release: frozenset[str] = frozenset()
    """The packages that have no release in the range that was asked for."""
    hidden_by_date: frozenset[str] = frozenset()
    """The packages that have releases which a limit on dates has ruled out."""
    lacks_wheels: bool = False
    """Whether some release cannot be installed on the Python."""
    missing_from_channels: str | None = None
    """A conda dependency that no channel has."""
    package: str = ""
    version: str | None = None
    """These two are the release at fault, where there is one."""
    imports_torch: bool = False
    """Whether its build failed because it imports torch."""
    placeholder: Placeholder | None = None
    index: str = ""
    """For a placeholder, what kind it is, and the index that it says has the real package."""
    build: Build | None = None
    python: Release | None = None
    log: str = ""
    """The solver's own words, which only `-v` shows."""

    @property
    def is_in_wheels(self) -> bool:
        return self.failure in (Failure.WHEELS, Failure.SOURCE_BUILD, Failure.PLACEHOLDER)

    def mentioned(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.names or name == self.package]
