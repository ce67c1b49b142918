"""A project's files and the flags that go with them: all that is needed to make its Request again."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuenv.model.request import Request


@dataclass(frozen=True, kw_only=True)
class Brief:
    paths: tuple[Path, ...] = ()
    """Files and folders."""
    given: Request = field(default_factory=lambda: Request(requirements=()))
    """What is asked for beside them, which has the last word."""
    relax: bool = False
    project_sources: bool = False
    digests: dict[Path, str] = field(default_factory=dict, hash=False)
    """What each file asked for when it was solved."""

    def args(self) -> list[str]:
        paths = [word for path in self.paths for word in ("--from", str(path))]
        return [*paths, *self.given.args(), *["--project-sources"] * self.project_sources, *["--relax"] * self.relax]

    def to_json(self, folder: Path) -> dict[str, Any]:
        """Paths are given relative to `folder`."""

        def relative(path: Path) -> str:
            return os.path.relpath(path.resolve(), folder.resolve())

        return {
            "from": list(map(relative, self.paths)),
            "given": self.given.to_json(),
            "folders": sorted(self.given.folders),
            "relax": self.relax,
            "project_sources": self.project_sources,
            "files": dict(sorted((relative(path), digest) for path, digest in self.digests.items())),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], folder: Path, extensions: dict[str, Path]) -> Brief:
        return cls(
            paths=tuple(Path(os.path.relpath((folder / path).resolve())) for path in data["from"]),
            given=replace(
                Request.from_json(data["given"]), folders={name: extensions[name] for name in data["folders"]}
            ),
            relax=data["relax"],
            project_sources=data["project_sources"],
            digests={(folder / path).resolve(): digest for path, digest in data["files"].items()},
        )
