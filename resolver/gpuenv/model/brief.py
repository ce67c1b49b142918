"""A project's files and the flags that go with them: all that is needed to make its Request again."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.model.addition import Addition
from gpuenv.model.request import Request


@dataclass(frozen=True, kw_only=True)
class Brief:
    paths: tuple[Path, ...] = ()
    """The project's files and folders."""
    given: Request = field(default_factory=Request)
    """What is asked for beside them, which has the last word."""
    relax: bool = False
    project_sources: bool = False
    revive: bool = False
    """Whether the project's code counts too: its imports join the request, and its own packages are installed."""
    fixes: tuple[Addition, ...] = ()
    """What `gpuenv revive` has added or bounded, because an import failed without it."""
    digests: dict[Path, str] = field(default_factory=dict, hash=False)
    """What each file asked for when it was solved."""

    def args(self) -> list[str]:
        paths = [word for path in self.paths for word in ("--from", str(path))]
        return [*paths, *self.given.args(), *["--project-sources"] * self.project_sources, *["--relax"] * self.relax]
