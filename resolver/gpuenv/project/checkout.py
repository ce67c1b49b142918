"""The names by which a repository's files refer to the repository itself."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.urls import repository_of, subdirectory_of
from gpuenv.project.formats.python_values import Text
from gpuenv.project.formats.setuptools_files import arguments_of
from gpuenv.project.history import remotes
from gpuenv.project.scan import Kind, Line
from gpuenv.tables import tomllib

BUILD_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def is_package(folder: Path) -> bool:
    """Return whether pip could install a folder. A pyproject.toml may only hold the settings of a checker."""
    return os.path.isfile(folder / "setup.py") or bool(package_name(folder))


def package_name(folder: Path) -> str | None:
    """Return the name that a folder's build files give to its package, if they spell it out."""
    for path in (folder / name for name in BUILD_FILES if os.path.isfile(folder / name)):
        with suppress(InputError, ValueError, AttributeError, RecursionError):
            text = read_text(path, "project file")
            if path.suffix == ".toml":
                tables = tomllib.loads(text)
                name = tables.get("project", {}).get("name") or tables.get("tool", {}).get("poetry", {}).get("name")
            else:
                name = given.text if isinstance(given := arguments_of(text, path).get("name"), Text) else None
            if name:
                return canonicalize_name(name)
    return None


class Checkout:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _names(self) -> set[str]:
        # An archive of a branch unpacks into NAME-main.
        folder = re.sub(r"-(main|master)$", "", self.root.resolve().name)
        cloned = (repository_of(url).rpartition("/")[2] for url in remotes(self.root) if ":" in url)
        names = (folder, package_name(self.root), *cloned)
        return {canonicalize_name(name) for name in names if name}

    def is_named(self, name: str) -> bool:
        return canonicalize_name(name) in self._names

    def is_at(self, url: str) -> bool:
        """Return whether a URL is this repository's. Only the last name counts, since the checkout may be a fork."""
        return self.is_named(repository_of(url).rpartition("/")[2])

    def with_own_folders(self, lines: Iterable[Line], installed: Iterable[Path]) -> list[Line]:
        """Turn each line that names the repository's own package, or its own address, into one for its folder."""
        folders = {name: folder for folder in installed if (name := package_name(folder))}
        if is_package(self.root):
            folders |= dict.fromkeys([name] if (name := package_name(self.root)) else self._names, self.root)
        return [self._with_own_folder(line, folders) for line in lines]

    def _with_own_folder(self, line: Line, folders: dict[str, Path]) -> Line:
        if line.kind not in (Kind.PIP, Kind.CONDA, Kind.LOCATION):
            return line
        requirement = Requirement(line.text) if line.kind == Kind.PIP else None
        url = line.text if line.kind == Kind.LOCATION else (requirement and requirement.url) or ""
        name = requirement.name if requirement else canonicalize_name(line.text.split()[0])
        folder = folders.get(name)
        if url.startswith("git+") and self.is_at(url) and ".." not in subdirectory_of(url):
            folder = own if is_package(own := self.root / subdirectory_of(url)) else folder
        if not folder or (requirement and requirement.marker):
            return line
        here = os.path.join(".", os.path.relpath(folder.resolve(), line.origin.path.parent.resolve()))
        extras = tuple(sorted(requirement.extras)) if requirement else line.extras
        return replace(line, kind=Kind.LOCATION, text=here.removesuffix("/."), extras=extras, alternatives=())
