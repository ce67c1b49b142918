"""The lines that the readers find in a project's files, and the limits that they all keep."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name

from gpuenv.credentials import mask_tokens_of, redact
from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.origin import Origin, shown
from gpuenv.project.machines import EVERY_PLATFORM

if TYPE_CHECKING:
    from gpuenv.project.checkout import Checkout

OPTIONAL = "optional; name what you need of it on the command line"
MAX_BYTES = 4 << 20
MAX_LINES = 5000
MAX_DEPTH = 16
_SUBFOLDERS = ("requirements", "docker", "dockerfiles", ".devcontainer", "scripts")
_PAGE = re.compile(r".*\.(md|markdown|mdx|rst)|(readme|install)(\.txt)?")
LOCK_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "pipfile.lock")


class Kind(Enum):
    PIP = "pip"
    CONSTRAINT = "constraint"
    OVERRIDE = "override"
    """Versions that replace all that is otherwise asked of a package."""
    CONDA = "conda"
    """`name`, `name versions` or `name versions build`."""
    LOCATION = "location"
    """A path or a URL, without a name."""
    INDEX = "index"
    LINKS = "links"
    CHANNEL = "channel"
    CUDA = "cuda"
    """The CUDA of a base image."""
    UNUSED = "unused"


@dataclass(frozen=True)
class Line:
    kind: Kind
    text: str
    """The line in a normal form, however the file spells it."""
    origin: Origin
    why: str = ""
    flag: str | None = None
    """For an unused line, `why` says why it is unused, and `flag` has the arguments that would include it."""
    platforms: frozenset[str] = EVERY_PLATFORM
    """The platforms that the line is for."""
    alternatives: tuple[str, ...] = ()
    """The version ranges that the line joins by "or". `text` then has the one range that spans them."""
    extras: tuple[str, ...] = ()
    """The extras that are asked of a folder."""
    needs_torch_build: bool = False
    """Whether the line asked for a wheel that somebody compiled against one torch."""
    from_image: bool = False
    month: date | None = None
    """The month of an image that is named by its month, and not by the version of its framework."""
    replaced: str = ""
    """How a later command undoes the line, if one does."""
    is_firm: bool = True
    """Whether it is from one of the project's lists, or a file that the user named. Only such a line can block."""
    changed: date | None = None
    """The day of the last commit to its file. It is looked up only if files disagree."""

    @property
    def is_active(self) -> bool:
        return self.kind != Kind.UNUSED and not self.replaced

    @property
    def asks_for_package(self) -> bool:
        is_named = self.kind in (Kind.PIP, Kind.CONDA) and spec_name(self.text) not in ("python", "pip")
        return self.is_active and (is_named or self.kind == Kind.LOCATION)

    @property
    def conda_parts(self) -> list[str]:
        """The name, versions and build of a conda line. Those that it lacks are empty."""
        return [*self.text.split(), "", ""][:3]

    def __str__(self) -> str:
        if self.kind != Kind.CONDA:
            return "CUDA " * (self.kind == Kind.CUDA) + redact(self.text)
        name, versions, build = self.conda_parts
        exact = versions.removeprefix("==").removesuffix(".*")
        versions = f"={exact}" if exact[:1].isalnum() or exact == "*" else versions
        return name + versions + (f"={build}" if "cu" in build or "cpu" in build else "")


@dataclass
class Scan:
    """Collects the lines of a project's files as they are read."""

    extras: dict[Path, set[str]] = field(default_factory=dict)
    """For each folder that the project installs, the extras that it asks for."""
    groups: set[str] = field(default_factory=set)
    """The dependency groups and extras that the user asks for."""
    groups_offered: set[str] = field(default_factory=set)
    checkout: Checkout | None = None
    """The repository that is being read."""
    main_files: set[Path] = field(default_factory=set)
    """The lists, and the files that the user named. They count as read even if they ask for nothing."""
    lines: list[Line] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    _open: list[Path] = field(default_factory=list)
    _done: dict[tuple[Path, Kind], set[int]] = field(default_factory=dict)
    """The indexes in `lines` of each file's lines, with those of the files that it includes."""
    _recorders: list[set[int]] = field(default_factory=list)
    _fields: dict[str, Any] = field(default_factory=dict)
    _bytes: int = 0

    def add(self, kind: Kind, text: str, origin: Origin, why: str = "", **fields: Any) -> None:
        if len(self.lines) == MAX_LINES:
            raise origin.error(f"the project has more than {MAX_LINES} requirements, which is gpuenv's limit.")
        for indexes in self._recorders:
            indexes.add(len(self.lines))
        for url in re.findall(r"(?<!\+)https?://\S+", text):
            mask_tokens_of(url, is_file=kind not in (Kind.INDEX, Kind.LINKS, Kind.CHANNEL))
        self.lines.append(Line(kind, text, origin, why, **self._fields, **fields))

    def add_location(self, location: str, extras: str, origin: Origin) -> None:
        """Add a path or URL that is to be installed. `extras` is the text that follows its `[`."""
        self.add(Kind.LOCATION, location, origin, extras=tuple(re.findall(r"[\w.-]+", extras)))

    def asked_names(self) -> set[str]:
        """Return the PyPI names of the packages that are asked for so far."""
        asking = (line for line in self.lines if line.asks_for_package and line.kind != Kind.LOCATION)
        return {pypi_name(spec_name(line.text)) for line in asking}

    def wants(self, group: str, path: Path) -> bool:
        """Return whether a group or an extra of a file is asked for, by the user or by a line that installs it."""
        self.groups_offered.add(name := canonicalize_name(group))
        return name in self.groups or name in self.extras.get(path.parent.resolve(), ())

    def leave_out_group(self, text: str, group: str, origin: Origin) -> None:
        self.add(Kind.UNUSED, text, origin, "it is optional", flag=f"--group {shlex.quote(group)}")

    @contextmanager
    def leaving_out_errors(self, text: str, origin: Origin) -> Iterator[None]:
        """If the block meets bad input, forget what it has read, and report `text` as left out."""
        count, done, size = len(self.lines), set(self._done), self._bytes
        before = list(self._open), list(self._recorders), self._fields
        try:
            yield
        except InputError as error:
            self._open, self._recorders, self._fields = before
            self._done, self._bytes = {key: value for key, value in self._done.items() if key in done}, size
            del self.lines[count:]
            for indexes in self._recorders:
                indexes.intersection_update(range(count))
            self.add(Kind.UNUSED, clipped(text), origin, as_reason(error, origin))

    @contextmanager
    def with_fields(self, **fields: Any) -> Iterator[None]:
        """Set these fields on every line that is added within the block."""
        outer = self._fields
        if "platforms" in fields:
            fields["platforms"] &= outer.get("platforms", EVERY_PLATFORM)
        self._fields = outer | fields
        yield
        self._fields = outer

    @contextmanager
    def recording(self) -> Iterator[set[int]]:
        """Record the indexes in `lines` of all that the block reads, even if it had been read before."""
        self._recorders.append(set())
        yield self._recorders[-1]
        self._recorders.pop()

    def is_open(self, path: Path) -> bool:
        return path.resolve() in self._open

    def read(self, reader: Reader, path: Path, included_by: Origin | None = None, role: Kind = Kind.PIP) -> None:
        """Give a file's text to a reader, unless the file has been read in that role already."""

        def refuse(text: str) -> InputError:
            return included_by.error(text) if included_by else InputError(text)

        if not os.path.isfile(path):
            raise refuse(f"{shown(path)} {'is not a plain file' if os.path.exists(path) else 'does not exist'}.")
        real = path.resolve()
        if real in self._open:
            cycle = [*self._open[self._open.index(real) :], real]
            raise refuse(f"these files include each other: {' -> '.join(map(shown, cycle))}.")
        if (real, role) in self._done:
            for indexes in self._recorders:
                indexes |= self._done[real, role]
            return
        if len(self._open) == MAX_DEPTH:
            raise refuse(f"files are included more than {MAX_DEPTH} deep, which is gpuenv's limit.")
        # Most of a lock is hashes, so only the limit for any one input file holds for it.
        self._bytes += 0 if is_lock(path) else real.stat().st_size
        if self._bytes > MAX_BYTES:
            raise refuse(f"{shown(path)} takes the project's files past gpuenv's limit of {MAX_BYTES >> 20} MB.")
        if path not in self.files:
            self.files.append(path)
        self._open.append(real)
        text = re.sub(r"\r\n?", "\n", read_text(path, "project file"))
        if "\0" in text:
            raise Origin(path, text.count("\n", 0, text.index("\0")) + 1).error("this is not text, or mixes encodings.")
        with self.recording() as self._done[real, role]:
            reader(self, text, path)
        self._open.pop()


Reader = Callable[[Scan, str, Path], None]
"""Adds to a scan the lines of a text, which is from the file at that path."""


def clipped(text: str) -> str:
    return text if len(text) < 120 else f"{text[:116]} ..."


def as_reason(error: InputError, origin: Origin) -> str:
    """Return an error's message as the reason for which something at `origin` is left out."""
    return str(error).removeprefix(f"{origin}: ").removesuffix(".")


def is_page(path: Path) -> bool:
    """Return whether a file is a page of documentation."""
    return bool(_PAGE.fullmatch(path.name.lower()))


def is_lock(path: Path) -> bool:
    return path.name.lower() in LOCK_NAMES


def beside(origin: Origin, name: str) -> Path:
    """Return the path that a name in a file stands for, which is relative to that file's folder."""
    return Path(os.path.normpath(origin.path.parent / name))


def root_of(file: Path) -> Path:
    """Return the folder of the project that a file describes, which for docker/Dockerfile is the one above."""
    folder = file.absolute().parent
    if is_page(file):
        return next((docs.parent for docs in (folder, *folder.parents[:2]) if docs.name in ("doc", "docs")), folder)
    return folder.parent if folder.name.lower() in _SUBFOLDERS else folder
