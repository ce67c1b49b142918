"""What somebody changed by hand in the environment.yml that gpuenv wrote."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from gpuenv.errors import InputError
from gpuenv.export.formats.environment import render_environment
from gpuenv.files import MARK, merge_sides, read_text
from gpuenv.lock.lock import Lock
from gpuenv.model.names import spec_name
from gpuenv.project.specs.parsing import parse_request

_COMMENT = re.compile(r"(?<!\S)#.*\S")
_PIN = re.compile(r"([\w.-]+)==?([\w.!+]+)(=\S+)?")


class Entry(NamedTuple):
    """One thing that an environment.yml says."""

    section: str
    """`conda`, `pip`, or the key at the top of the file."""
    text: str

    @property
    def name(self) -> str:
        return spec_name(self.text).lower()

    @property
    def spec(self) -> str | None:
        """Return the entry as an argument of `gpuenv solve`, if it names a package in a way that a request can hold."""
        if self.section not in ("conda", "pip"):
            return None
        spec = f"conda:{self.text.removeprefix('conda-forge::')}" if self.section == "conda" else self.text
        try:
            parse_request([spec], partial=True)
        except InputError:
            return None
        return spec

    def __str__(self) -> str:
        return self.text if self.section in ("conda", "pip") else f"{self.text} under {self.section}"


@dataclass(frozen=True)
class HandEdits:
    added: tuple[Entry, ...] = ()
    """The entries that are new or changed."""
    removed: tuple[Entry, ...] = ()
    comments: tuple[str, ...] = ()
    fault: str | None = None
    """Why the edits could not all be found, as words that follow the file's name."""


def hand_edits(path: Path, locks: Sequence[Lock]) -> HandEdits:
    """Compare the file with what gpuenv writes for the lock. After a merge conflict there is a lock for each side."""
    sides, rendered = merge_sides(read_text(path, "environment file")), list(map(render_environment, locks))
    try:
        found = list(dict.fromkeys(entry for side in sides for entry in _entries(side)))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        return HandEdits(fault="is not a valid environment file" + (f" at line {mark.line + 1}" if mark else ""))
    if not locks:
        # gpuenv pins every package that it writes, so the others are somebody's.
        unpinned = (entry for entry in found if entry.spec and not _PIN.fullmatch(entry.text) and "@" not in entry.text)
        return HandEdits(tuple(unpinned), fault="has been edited, and there is no lock to compare it with")
    written = list(dict.fromkeys(entry for text in rendered for entry in _entries(text)))
    added, removed = [entry for entry in found if entry not in written], []
    if len(sides) == len(locks) == 1:
        changed = {(entry.section, entry.name) for entry in added}
        removed = [entry for entry in written if entry not in found and (entry.section, entry.name) not in changed]
    own_comments = set(_comments(rendered))
    comments = (text for text in _comments(sides) if text not in own_comments and not text.startswith(MARK))
    return HandEdits(tuple(added), tuple(removed), tuple(dict.fromkeys(comments)))


def pins_not_locked(path: Path, lock: Lock) -> list[Entry]:
    """Return the releases that an unedited file names and the lock lacks, as after two different solves."""
    locked = {(package.manager, package.name, package.version) for package in lock.packages}
    pins = ((entry, _PIN.fullmatch(entry.text)) for entry in _entries(read_text(path, "environment file")))
    return [entry for entry, pin in pins if pin and (entry.section, pin[1], pin[2]) not in locked]


def _comments(texts: Iterable[str]) -> list[str]:
    return [comment for text in texts for comment in _COMMENT.findall(text)]


def _entries(text: str) -> Iterator[Entry]:
    # The nodes, unlike a loaded mapping, keep a key that was written twice.
    document = yaml.compose(text, Loader=yaml.CBaseLoader)
    if not isinstance(document, yaml.MappingNode):
        raise ValueError("not a mapping")
    for key, value in document.value:
        section = str(key.value)
        yield from _entries_under("conda" if section == "dependencies" else section, value, set())


def _entries_under(section: str, node: yaml.Node, seen: set[int]) -> Iterator[Entry]:
    if isinstance(node, yaml.ScalarNode):
        yield Entry(section, node.value.strip())
    elif id(node) not in seen:
        seen.add(id(node))
        for item in node.value:
            if isinstance(node, yaml.SequenceNode):
                yield from _entries_under(section, item, seen)
            elif section == "conda" and item[0].value == "pip":
                yield from _entries_under("pip", item[1], seen)
            else:
                values = _entries_under(section, item[1], seen)
                yield from (Entry(section, f"{item[0].value}: {entry.text}") for entry in values)
