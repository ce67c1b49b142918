"""What every reader of a project's files yields, and the limits that they all keep."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Any

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.origin import Origin, shown
from gpuenv.model.urls import mask_tokens_of, redact
from gpuenv.project.machines import EVERY_PLATFORM

MAX_BYTES = 4 << 20
MAX_LINES = 5000
MAX_DEPTH = 16
GATHERING_FOLDERS = ("requirements", "docker", "dockerfiles", ".devcontainer", "scripts")


class Kind(Enum):
    PIP = "pip"
    CONSTRAINT = "constraint"
    OVERRIDE = "override"
    """Versions that hold in place of all that is otherwise asked of a package."""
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
    """In one spelling, however the file has it."""
    origin: Origin
    why: str = ""
    flag: str | None = None
    """Of an unused line: why, and the arguments that would include it."""
    platforms: frozenset[str] = EVERY_PLATFORM
    """Those that the line is for."""
    alternatives: tuple[str, ...] = ()
    """If there are any, the text has the range that spans them."""
    extras: tuple[str, ...] = ()
    """Those that are asked of a folder."""
    needs_torch_build: bool = False
    """Whether the line asked for a wheel that somebody compiled against one torch."""
    from_image: bool = False
    month: date | None = None
    """Of an image that is named by its month, and not by the version of its framework."""
    replaced: str = ""
    """How a later command undoes the line."""

    def __str__(self) -> str:
        if self.kind != Kind.CONDA:
            return "CUDA " * (self.kind == Kind.CUDA) + redact(self.text)
        name, versions, build = [*self.text.split(), "", ""][:3]
        exact = versions.removeprefix("==").removesuffix(".*")
        versions = f"={exact}" if exact[:1].isalnum() or exact == "*" else versions
        return name + versions + (f"={build}" if "cu" in build or "cpu" in build else "")


@dataclass
class Reading:
    extras: dict[Path, set[str]] = field(default_factory=dict)
    """For each pyproject.toml of a folder that the project installs, the extras that it asks for."""
    lines: list[Line] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    _open: list[Path] = field(default_factory=list)
    _done: dict[tuple[Path, Kind], set[int]] = field(default_factory=dict)
    """The places of each file's lines, those of the files that it includes among them."""
    _collectors: list[set[int]] = field(default_factory=list)
    _marks: dict[str, Any] = field(default_factory=dict)
    _bytes: int = 0

    def add(self, kind: Kind, text: str, origin: Origin, why: str = "") -> None:
        if len(self.lines) == MAX_LINES:
            raise origin.error(f"the project has more than {MAX_LINES} requirements, which is gpuenv's limit.")
        for places in self._collectors:
            places.add(len(self.lines))
        for url in re.findall(r"(?<!\+)https?://\S+", text):
            mask_tokens_of(url, is_file=kind not in (Kind.INDEX, Kind.LINKS, Kind.CHANNEL))
        self.lines.append(Line(kind, text, origin, why, **self._marks))

    @contextmanager
    def marking(self, **fields: Any) -> Iterator[None]:
        """The lines that are added within get these fields."""
        outer = self._marks
        if "platforms" in fields:
            fields["platforms"] &= outer.get("platforms", EVERY_PLATFORM)
        self._marks = outer | fields
        yield
        self._marks = outer

    @contextmanager
    def collecting(self) -> Iterator[set[int]]:
        """The places among `lines` of all that is read within, whether or not it had been read before."""
        self._collectors.append(set())
        yield self._collectors[-1]
        self._collectors.pop()

    def is_open(self, path: Path) -> bool:
        return path.resolve() in self._open

    @contextmanager
    def file(self, path: Path, included_by: Origin | None = None, role: Kind = Kind.PIP) -> Iterator[str | None]:
        """The text of a file, or None if it has been read in that role already."""

        def refuse(text: str) -> InputError:
            return included_by.error(text) if included_by else InputError(text)

        if not os.path.isfile(path):
            raise refuse(f"{shown(path)} {'is not a plain file' if os.path.exists(path) else 'does not exist'}.")
        real = path.resolve()
        if real in self._open:
            cycle = [*self._open[self._open.index(real) :], real]
            raise refuse(f"these files include each other: {' -> '.join(map(shown, cycle))}.")
        if (real, role) in self._done:
            for places in self._collectors:
                places |= self._done[real, role]
            yield None
            return
        if len(self._open) == MAX_DEPTH:
            raise refuse(f"files are included more than {MAX_DEPTH} deep, which is gpuenv's limit.")
        self._bytes += real.stat().st_size
        if self._bytes > MAX_BYTES:
            raise refuse(f"{shown(path)} takes the project's files past gpuenv's limit of {MAX_BYTES >> 20} MB.")
        if path not in self.files:
            self.files.append(path)
        self._open.append(real)
        text = read_text(path, "project file")
        if "\0" in text:
            raise Origin(path, text.count("\n", 0, text.index("\0")) + 1).error("this is not text, or mixes encodings.")
        with self.collecting() as self._done[real, role]:
            yield text
        self._open.pop()


def beside(origin: Origin, name: str) -> Path:
    return Path(os.path.normpath(origin.path.parent / name))


def root_of(file: Path) -> Path:
    """The folder of the project that a file describes. Some folders only gather such files."""
    folder = file.absolute().parent
    return folder.parent if folder.name.lower() in GATHERING_FOLDERS else folder
