"""The files of a lock."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.urls import filename_of

Manager = Literal["conda", "pip"]


@dataclass(frozen=True, kw_only=True)
class Package:
    name: str
    version: str
    manager: Manager
    url: str
    sha256: str
    md5: str | None = None
    dependencies: dict[str, str] = field(default_factory=dict, hash=False)
    """The packages of the same manager that it needs, with their ranges."""
    also_needs: tuple[str, ...] = ()
    """The conda packages that a wheel needs, which CEP 37 does not let it list among its `dependencies`."""
    build_requires: tuple[str, ...] = ()
    """For a source, the requirements that its build needs and does not ask for."""
    gpu: GpuFacts | None = None
    """What its binaries hold, or None if it has no GPU code or was not examined."""
    size: int | None = field(default=None, compare=False)
    """Its size in bytes, which is known only after a solve. The lock file has no place for it."""

    @property
    def is_git(self) -> bool:
        """Whether it comes from git. Then the URL and `sha256` hold the commit, as in conda-lock's own locks."""
        return self.url.startswith("git+")

    @property
    def filename(self) -> str:
        return filename_of(self.url)

    @property
    def build(self) -> str:
        """A conda package's build string."""
        return self.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]


@dataclass(frozen=True, kw_only=True)
class SourceBuild:
    """An add-on that is compiled in the environment, after its packages."""

    name: str
    version: str
    """A release, a tag or a commit. 0 for a source of the user's own."""
    location: str
    """The URL of an archive, or the absolute path of a folder."""
    sha256: str | None = None
    """The archive's hash. It is None for a folder, and for an archive whose URL names a commit."""
    arguments: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    gigabytes_per_job: int
    known: bool
    """Whether it is known to build with the lock's torch."""

    def __str__(self) -> str:
        return self.name if self.version == "0" else f"{self.name} {self.version[:12]}"


@dataclass(frozen=True, kw_only=True)
class Editable:
    """A project that is installed from its own folder, so that edits there take effect at once."""

    name: str
    folder: Path
    builds: bool = True
    """Whether it has a setup.py or a pyproject.toml to build. If not, its folder is only put on Python's path."""
    kernels: bool = False
    """Whether its build compiles CUDA code. If the project cannot do without that, it is a SourceBuild as well."""
    must_build: bool = False
    """Whether an install fails if the build does. If not, the folder is then only put on Python's path."""
