"""Which files of a repository are its source code, and the limits on how much of that is read."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.model.origin import shown

MOST_FILES = 100_000
MOST_MEGABYTES = 500
_MOST_DEPTH = 40
_DATA_ENTRIES = 5000
"""A folder is taken for a data set once it has shown this many entries and no source file."""
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp")
_COMPILED_SUFFIXES = (".pyx", ".so", ".pyd", ".proto")
_SKIPPED = re.compile(r"\..*|node_modules|(site|dist)-packages|__pycache__|.*\.(egg|dist)-info")
_REQUIREMENTS = re.compile(r".*requirements.*\.txt|environment.*\.ya?ml|Dockerfile.*")
_MARKS_OF_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_BUILT = re.compile(r"(lib|temp|bdist)(\..*)?")
"""What setuptools leaves in `build`."""

Parts = tuple[str, ...]
"""A path within the repository."""


@dataclass
class Tree:
    root: Path
    python: list[Parts] = field(default_factory=list)
    c: list[Parts] = field(default_factory=list)
    """The files in C, C++ and CUDA."""
    other_modules: list[Parts] = field(default_factory=list)
    """What can be imported or is compiled into a module, and is not read: Cython, libraries, and linked folders."""
    projects: list[Parts] = field(default_factory=list)
    """The folders that can be installed."""
    requirement_files: list[Parts] = field(default_factory=list)
    _bytes: int = 0
    _entries: int = 0

    @classmethod
    def of(cls, root: Path) -> Tree:
        """List a repository's source files. Raises InputError as soon as they pass a limit."""
        tree = cls(root)
        tree._list(())
        return tree

    @property
    def count(self) -> int:
        return len(self.python) + len(self.c)

    def _list(self, folder: Parts) -> None:
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(self.root.joinpath(*folder)) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if folder and any(entry.name in _MARKS_OF_ENVIRONMENT for entry in entries):
            return
        count_before, entries_before = self.count, self._entries
        self._entries += len(entries)
        subfolders = []
        for entry in entries:
            if _SKIPPED.fullmatch(entry.name) or (folder[-1:] == ("build",) and _BUILT.fullmatch(entry.name)):
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append((*folder, entry.name))
                else:
                    self._add(entry, (*folder, entry.name))
        for subfolder in subfolders if len(folder) < _MOST_DEPTH else ():
            if folder and self.count == count_before and self._entries - entries_before > _DATA_ENTRIES:
                break
            self._list(subfolder)

    def _add(self, entry: os.DirEntry[str], parts: Parts) -> None:
        if entry.name in ("setup.py", "pyproject.toml"):
            self.projects.append(parts[:-1])
        if _REQUIREMENTS.fullmatch(entry.name):
            self.requirement_files.append(parts)
        if entry.name.endswith(_COMPILED_SUFFIXES) or entry.is_dir():
            self.other_modules.append(parts)
        elif entry.name.endswith((".py", *_C_SUFFIXES)) and entry.is_file():
            (self.python if entry.name.endswith(".py") else self.c).append(parts)
            self._bytes += entry.stat().st_size
            if self.count > MOST_FILES or self._bytes > MOST_MEGABYTES << 20:
                passed = f"{MOST_FILES:,} source files" if self.count > MOST_FILES else f"{MOST_MEGABYTES} MB of source"
                raise InputError(
                    f"{shown(self.root)} has more than {passed}, which is gpuenv's limit. "
                    "Name the subfolder that you want to run."
                )
