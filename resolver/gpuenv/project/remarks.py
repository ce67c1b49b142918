"""What the user is told about the lines that did not go into the environment as they stand."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpuenv.credentials import Masked
from gpuenv.model.origin import Origin
from gpuenv.project.code.values import CodeReport


@dataclass(frozen=True)
class Change(Masked):
    """A blocker, and what `--relax` does about it."""

    name: str
    before: str
    after: str | None
    """The new requirement, or None if it is dropped."""
    reason: str
    """Why it has to change, as a clause that stands on its own."""
    origin: Origin | None = None


@dataclass(frozen=True)
class Remark(Masked):
    """A line that is left out or does not bind. It blocks nothing."""

    text: str
    reason: str
    origin: Origin
    flag: str | None = None
    """The arguments that would include it."""


@dataclass(frozen=True)
class ProjectReport:
    """What became of a project's files."""

    files: tuple[Path, ...]
    changes: tuple[Change, ...]
    left_out: tuple[Remark, ...]
    """What the project needs and the environment lacks."""
    set_aside: tuple[Remark, ...]
    """The lines that only described another machine."""
    code: CodeReport | None = None
    """For `gpuenv revive`, what its code needs and what became of that."""
