"""A project's files and the flags that go with them: all that is needed to make its Request again."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.model.request import Request


@dataclass(frozen=True)
class Fix:
    """A package that is added or bounded, because an import failed without that."""

    spec: str
    """A name and at most one bound, such as `numpy<2` or `conda:libgl`."""
    reason: str
    leaves_out: bool = False
    """Whether the package is to stay out instead. Only an import had brought it, and it could not be installed."""

    def __post_init__(self) -> None:
        # A lock may have been edited, and this is no place for it to name a source.
        if not re.fullmatch(r"(conda:)?\w[\w.-]*([<>]=?\d[\w.!]*)?", self.spec):
            raise ValueError(f"{self.spec!r} is not a package's name and a bound")


@dataclass(frozen=True, kw_only=True)
class Brief:
    paths: tuple[Path, ...] = ()
    """The project's files and folders."""
    given: Request = field(default_factory=Request)
    """What is asked for beside them, which has the last word."""
    relax: bool = False
    project_sources: bool = False
    revive: bool = False
    """Whether the project's code counts too: its imports join the request, and say which of its folders to install."""
    fixes: tuple[Fix, ...] = ()
    """What `gpuenv revive` has added or bounded, because an import failed without it."""
    digests: dict[Path, str] = field(default_factory=dict, hash=False)
    """What each file asked for when it was solved."""

    def args(self) -> list[str]:
        paths = [word for path in self.paths for word in ("--from", str(path))]
        return [*paths, *self.given.args(), *["--project-sources"] * self.project_sources, *["--relax"] * self.relax]
