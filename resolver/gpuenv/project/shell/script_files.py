"""Which of the project's files a path in a script or in an image stands for."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath

from gpuenv.model.origin import Origin
from gpuenv.project.checkout import Checkout
from gpuenv.project.scan import is_page, root_of
from gpuenv.project.shell.commands import Heredoc

_CLONE_OPTIONS_WITH_VALUE = ("-b", "--branch", "--depth", "-j", "--jobs", "-c", "--config", "-o", "--origin")


class ScriptFiles:
    def __init__(self, script: Path, checkout: Checkout | None) -> None:
        beside, root = script.parent, root_of(script)
        self._roots = [beside, *[Path(os.path.normpath(beside / ".."))] * (root != beside.absolute())]
        self._checkout = checkout
        if checkout and is_page(script):
            self._roots = [checkout.root]
        elif checkout and len(script.absolute().parts) - len(checkout.root.absolute().parts) > 1:
            self._roots = [beside, checkout.root]
        self.folder = PurePosixPath("/")
        """The folder that the script is in at this point."""
        self._pushed: list[PurePosixPath] = []
        self._clones: dict[str, str] = {}
        """The URL that was cloned into each folder, by the folder's name."""
        self._made: dict[PurePosixPath, Path | Heredoc] = {}

    def _absolute(self, name: str) -> PurePosixPath:
        return PurePosixPath(os.path.normpath(self.folder / name))

    def change_folder(self, program: str, arguments: list[str]) -> None:
        if program == "popd" or arguments == ["-"]:
            self.folder = self._pushed.pop() if self._pushed else self.folder
        elif arguments:
            self._pushed += [self.folder] * (program == "pushd" or not self._pushed)
            self.folder = self._absolute(arguments[-1])

    def note_clone(self, arguments: list[str]) -> None:
        pairs = zip(["", *arguments], arguments, strict=False)
        words = [word for before, word in pairs if not word.startswith("-") and before not in _CLONE_OPTIONS_WITH_VALUE]
        if not words or "://" not in words[0]:
            return
        folder = words[-1] if words[1:] else self._absolute(words[0]).name.removesuffix(".git")
        if self._checkout and self._checkout.is_at(words[0]):
            self.note_own_folder(folder)
        else:
            self._clones[self._absolute(folder).name.removesuffix(".git")] = words[0]

    def note_own_folder(self, name: str) -> None:
        """Record that a folder is the repository itself."""
        assert self._checkout
        self._made[self._absolute(name)] = self._checkout.root

    def note_written(self, name: str, content: Heredoc) -> None:
        self._made[self._absolute(name)] = content

    def note_copy(self, source: str, destination: str) -> None:
        """Record a Dockerfile's COPY, which may give a file another name."""
        for path in (root / source.lstrip("/") for root in reversed(self._roots)):
            if os.path.exists(path):
                is_renamed = os.path.isdir(path) or self._absolute(destination).suffix
                self._made[self._absolute(destination if is_renamed else f"{destination}/{path.name}")] = path
                return

    def find(self, name: str) -> Path | Heredoc | None:
        """Return the project's file that a name stands for, or the text that the script wrote there."""
        path = self._absolute(name)
        if isinstance(written := self._made.get(path), Heredoc):
            return written
        clone = next((folder for folder in self._clones if folder in path.parts), None)
        # A Dockerfile often clones its own project.
        if "://" in name or (clone and not self._roots[-1].resolve().name.lower().startswith(clone.lower())):
            return None
        found = self._locate(path)
        return found if os.path.isfile(found) else None

    def location_of(self, name: str, origin: Origin) -> str:
        """Return a folder as a requirements file at `origin` would give it: as a git URL, or relative to that file."""
        parts = self._absolute(name).parts
        for folder, url in self._clones.items():
            if folder in parts:
                below = "/".join(parts[len(parts) - parts[::-1].index(folder) :])
                return f"git+{url}" + (below and f"#subdirectory={below}")
        found = self._locate(self._absolute(name))
        if os.path.isdir(found):
            here = os.path.relpath(found, origin.path.parent)
        else:
            here = "/".join(parts[2:] or parts[1:] * (name != "."))
        return os.path.join(".", here).removesuffix("/.").rstrip("/")

    def _locate(self, path: PurePosixPath) -> Path:
        """Return where a path was copied from, or else its longest tail that exists beside or above the script."""
        copies = [(self._made.get(above), above) for above in (path, *path.parents)]
        paths = [source / path.relative_to(above) for source, above in copies if isinstance(source, Path)]
        paths += [root.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)) for root in self._roots]
        return Path(os.path.normpath(next(filter(os.path.exists, paths), paths[-1] if paths else self._roots[-1])))
