"""A very large repodata.json, stored by package name so that a solve reads only the packages that it needs.

rattler maps the whole of such a file into memory and scans it in each run. Here it is scanned once, a part at a time.
rattler still parses the records, from a small index that holds one package.
"""

from __future__ import annotations

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

from rattler import Channel, PackageFormatSelection, PackageName, RepoDataRecord, SparseRepoData, Subdir

_PART = 1 << 20
_NEXT = re.compile(r'\s*(?:(})|,?\s*("(?:[^"\\]|\\.)*")\s*:\s*(?=\S))')
_UP_TO_BRACE = r'-[^"-]*-[^"-]*"\s*:\s*{[^}]*}'
_SAME_PACKAGE = re.compile(rf'\s*,?\s*("([^"]+){_UP_TO_BRACE}(?:\s*,\s*"\2{_UP_TO_BRACE}){{0,50}})')
"""Records of one package in a row, if each ends at its first closing brace."""
_OPENING = re.compile(r"\s*{")
_REMOVED, _V3 = '"removed"', '"v3"'
_FOR_ALL = ""
"""The name under which the members that hold for every package are stored, such as `info`."""
Row = tuple[str, str, str]
"""A package's name, the path of the object that a member is in, and the member as JSON."""


class _Reader:
    """A JSON document that is read a member at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._place = file, "", 0
        self._decode = json.JSONDecoder().raw_decode

    def _read_on(self) -> None:
        rest = self._text[self._place :]
        if not (more := self._file.read(max(_PART, len(rest)))):
            raise ValueError("it is not whole JSON")
        self._text, self._place = rest + more, 0

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        while not (found := pattern.match(self._text, self._place)):
            if len(self._text) - self._place > _PART:
                raise ValueError("it is not JSON")
            self._read_on()
        self._place = found.end()
        return found

    @property
    def is_at_object(self) -> bool:
        return self._text[self._place] == "{"

    def members(self) -> Iterator[str]:
        """Enter an object and yield each key, with its quotes. The caller reads its value before going on."""
        self._take(_OPENING)
        while key := self._take(_NEXT)[2]:
            yield key

    def simple_records(self) -> Iterator[tuple[str, str]]:
        """Yield the next members as a package's name and the text of its records, for as long as they need no parsing.

        Most need none, and this is several times as quick.
        """
        while found := _SAME_PACKAGE.match(self._text, self._place):
            text = found[1]
            # The brace may be that of an inner object, or in a string.
            if text.count("{") != text.count("}") or text.count('"') % 2 or "\\" in text:
                return
            self._place = found.end()
            yield found[2], text

    def value(self) -> tuple[Any, str]:
        """Return the next value, and its text."""
        while True:
            try:
                value, end = self._decode(self._text, self._place)
            except json.JSONDecodeError:
                end = len(self._text)
            # A number at the very end may go on in the next part.
            if end < len(self._text):
                text, self._place = self._text[self._place : end], end
                return value, text
            self._read_on()


def _name_in(filename: str) -> str:
    return filename.rsplit("-", 2)[0].lower()


def _records(reader: _Reader, path: str) -> Iterator[Row]:
    for key in reader.members():
        yield _name_in(key[1:]), path, f"{key}:{reader.value()[1]}"
        yield from ((name.lower(), path, text) for name, text in reader.simple_records())


def _rows(reader: _Reader) -> Iterator[Row]:
    for key in reader.members():
        if key == _REMOVED:
            yield from ((_name_in(filename), key, json.dumps(filename)) for filename in reader.value()[0] or ())
        elif key == '"info"' or not reader.is_at_object:
            yield _FOR_ALL, "", f"{key}:{reader.value()[1]}"
        elif key == _V3:
            # It has an object of records for each kind of archive.
            for kind in reader.members():
                yield from _records(reader, kind + key)
        else:
            yield from _records(reader, key)


def split(index: Path, target: Path) -> None:
    """Write a new store from a repodata.json. Raises ValueError if that is damaged."""
    with index.open(encoding="utf-8") as file, closing(sqlite3.connect(target)) as store:
        runs = groupby(_rows(_Reader(file)), key=lambda row: row[:2])
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; CREATE TABLE runs (name, path, text)")
        store.executemany(
            "INSERT INTO runs VALUES (?, ?, ?)", ((*key, ",".join(row[2] for row in rows)) for key, rows in runs)
        )
        store.execute("CREATE INDEX by_name ON runs (name)")
        store.commit()


class SplitIndex:
    """One channel's stores, as a source of records for rattler's gateway."""

    def __init__(self, url: str, stores: dict[str, Path]) -> None:
        """`stores` has the file for each subdir."""
        self._channel, self.stores = Channel(url), stores
        self._loaded: dict[tuple[str, str], list[RepoDataRecord]] = {}
        self.is_damaged = False

    def _select(self, subdir: str, query: str, *values: str) -> list[Any]:
        # A store is replaced as a whole and never changed, so it needs no locks.
        with closing(sqlite3.connect(f"{self.stores[subdir].as_uri()}?immutable=1", uri=True)) as store:
            return store.execute(query, values).fetchall()

    def _index_of(self, subdir: str, name: str) -> bytes:
        """Return a repodata.json that has only one package."""
        members = defaultdict(list)
        for path, text in self._select(subdir, "SELECT path, text FROM runs WHERE name IN (?, ?)", _FOR_ALL, name):
            members[path].append(text)
        top, v3 = members.pop("", []), list[str]()
        top.append(f'"removed":[{",".join(members.pop(_REMOVED, []))}]')
        for path, texts in members.items():
            (v3 if path.endswith(_V3) else top).append(f"{path.removesuffix(_V3)}:{{{','.join(texts)}}}")
        return f"{{{','.join(top)},{_V3}:{{{','.join(v3)}}}}}".encode()

    async def fetch_package_records(self, platform: Subdir, name: PackageName) -> list[RepoDataRecord]:
        subdir, package = key = str(platform), name.normalized
        if key not in self._loaded:
            try:
                index = SparseRepoData.from_bytes(self._channel, subdir, self._index_of(subdir, package))
                self._loaded[key] = index.load_records(package, PackageFormatSelection.PREFER_CONDA)
            except (sqlite3.Error, OSError):
                self.is_damaged = True
                raise
        return self._loaded[key]

    def package_names(self, platform: Subdir) -> list[str]:
        return [name for (name,) in self._select(str(platform), "SELECT DISTINCT name FROM runs") if name]
