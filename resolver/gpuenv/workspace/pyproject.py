"""Editing the requirements in a pyproject.toml. Its comments, layout, line endings and encoding stay as they are."""

from __future__ import annotations

import json
from collections.abc import Iterable, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from gpuenv.errors import InputError
from gpuenv.files import read_input
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.origin import shown
from gpuenv.model.request import CONDA_PREFIX, altered
from gpuenv.project.specs.parsing import usual_name

Keys = tuple[str, ...]
_MAIN: Keys = ("project", "dependencies")
_POETRY: Keys = ("tool", "poetry")
_POETRY_MAIN, _POETRY_EXTRAS = (*_POETRY, "dependencies"), (*_POETRY, "extras")
"""An extra of Poetry's lists only names. Their entries are in the main table, marked as optional."""
_POETRY_LOCATION = ("git", "branch", "rev", "tag", "subdirectory", "url", "path", "develop", "file")
"""The keys of an entry that Poetry does not allow beside a version."""
_CONDA: Keys = ("tool", "gpuenv", "conda")
_GROUP_TABLES = (
    ("project", "optional-dependencies"),
    ("dependency-groups",),
    ("tool", "pdm", "dev-dependencies"),
    (*_POETRY, "group"),
    _POETRY_EXTRAS,
)


class Pyproject:
    def __init__(self, path: Path) -> None:
        self.path, self.original = path, read_input(path, "project file")
        self._encoding = json.detect_encoding(self.original)
        text = self.original.decode(self._encoding, "surrogateescape")
        self._newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        try:
            self._document = tomlkit.parse(text.replace(self._newline, "\n"))
        except (TOMLKitError, RecursionError) as error:
            raise InputError(f"{shown(path)} is not valid TOML: {error}.") from None

    @property
    def data(self) -> bytes:
        """The file as it is to be saved."""
        return self._document.as_string().replace("\n", self._newline).encode(self._encoding, "surrogateescape")

    @property
    def is_changed(self) -> bool:
        return self.data != self.original

    def place_for(self, group: str | None) -> Keys | None:
        """Return the keys of the list that holds a group or, for None, the project's own requirements.

        Returns None if this file cannot hold them, as when `dynamic` says that they are in another one.
        """
        is_poetrys = self._get(_MAIN) is None and self._get(_POETRY_MAIN) is not None
        if group:
            new = (*_POETRY, "group", group, "dependencies") if is_poetrys else ("dependency-groups", group)
            return next(iter(self._places_of(group)), new)
        if is_poetrys:
            return _POETRY_MAIN
        project = self._get(_MAIN[:1])
        return _MAIN if project is not None and "dependencies" not in project.get("dynamic", ()) else None

    def add(self, text: str, place: Keys) -> None:
        """Add a requirement, in place of one for the same package and machines. A bare name changes none."""
        new = Requirement(text)
        if place[:-1] == _POETRY_EXTRAS:
            _add_for_poetry(self._made(_POETRY_MAIN, {}), new, for_extra=True)
            if not self._keys_of(pypi_name(_name_in(text)), place):
                _insert(self._made(place, []), new.name)
            return
        if place[:2] == _POETRY:
            _add_for_poetry(self._made(place, {}), new, for_extra=False)
            return
        entries = self._made(place, [])
        same = [index for index, entry in enumerate(entries) if _name_in(entry) == _name_in(text)]
        alike = [index for index in same if _parsed(entries[index]).marker == new.marker]
        if not alike:
            if not (same and text == new.name):
                _insert(entries, text)
            return
        # A new range replaces all that the list says of the package's versions, and of where it comes from.
        first, *others = alike if new.specifier else alike[:1]
        old = _parsed(entries[first])
        extras = new.extras.union(*(_parsed(entries[index]).extras for index in (first, *others)))
        merged = altered(new if new.specifier else old, extras=extras)
        if (merged.extras, merged.specifier) != (old.extras, old.specifier):
            entries[first] = text if merged == new else str(merged)
        for index in reversed(others):
            del entries[index]

    def add_conda(self, spec: str) -> None:
        entries = self._made(_CONDA, [])
        same = [index for index, entry in enumerate(entries) if _conda_name_in(entry) == spec_name(spec)]
        if not same:
            _insert(entries, spec)
        elif spec != spec_name(spec):
            entries[same[0]] = spec

    def is_named(self, name: str) -> bool:
        """Return whether this is the project's own name."""
        return any(_name_in(self._get((*table, "name"))) == name for table in (_MAIN[:1], _POETRY))

    def groups_with(self, name: str) -> list[str]:
        """Return the groups that list a package themselves."""
        groups = dict.fromkeys(["dev", *(group for table in _GROUP_TABLES for group in self._get(table) or ())])
        return [group for group in groups if any(self._keys_of(name, place) for place in self._places_of(group))]

    def remove(self, name: str, groups: Iterable[str], *, from_main: bool) -> bool:
        """Take a package out of the groups, and the project's own requirements. Return whether any of them had it."""
        extras = [(*_POETRY_EXTRAS, extra) for extra in self._get(_POETRY_EXTRAS) or ()]
        places = [place for group in groups for place in self._places_of(group)]
        places += [_MAIN, _POETRY_MAIN, _CONDA, *extras] * from_main
        was_there = False
        for place in places:
            for key in reversed(self._keys_of(name, place)):
                del self._get(place)[key]
                was_there = True
        if was_there and set(places) & set(extras) and not any(self._keys_of(name, extra) for extra in extras):
            table = self._get(_POETRY_MAIN)
            for key in self._keys_of(name, _POETRY_MAIN):
                if _is_optional(table[key]):
                    del table[key]
        return was_there

    def _keys_of(self, name: str, place: Keys) -> list[Any]:
        """Return a package's indexes in a list, or its keys in one of Poetry's tables."""
        entries, name_in = self._get(place) or [], _conda_name_in if place == _CONDA else _name_in
        keyed = enumerate(entries) if isinstance(entries, list) else ((key, key) for key in entries)
        return [key for key, entry in keyed if pypi_name(name_in(entry)) == name != "python"]

    def _places_of(self, group: str) -> list[Keys]:
        places = [
            (*table, key, *["dependencies"] * (table == (*_POETRY, "group")))
            for table in _GROUP_TABLES
            for key in self._get(table) or ()
            if canonicalize_name(key) == canonicalize_name(group)
        ]
        older = [("tool", tool, "dev-dependencies") for tool in ("uv", "poetry") if group == "dev"]
        return places + [place for place in older if self._get(place) is not None]

    def _get(self, keys: Keys) -> Any:
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, MutableMapping) else None
        return value

    def _made(self, keys: Keys, empty: list[str] | dict[str, str]) -> Any:
        """Return the entry under the keys, after making it and the tables above it if they are not there."""
        for depth in range(1, len(keys) + 1):
            if self._get(keys[:depth]) is None:
                table = tomlkit.table(is_super_table=depth < len(keys) - isinstance(empty, list))
                self._get(keys[: depth - 1])[keys[depth - 1]] = empty if depth == len(keys) else table
        if not isinstance(entry := self._get(keys), type(empty)):
            raise InputError(f"{shown(self.path)}: `{'.'.join(keys)}` has a value of the wrong type.")
        return entry


def _name_in(entry: object) -> str:
    """Return the package that an entry names. One that includes another group names none."""
    return canonicalize_name(usual_name(spec_name(entry.strip()).lower())) if isinstance(entry, str) else ""


def _conda_name_in(entry: object) -> str:
    return spec_name(str(entry).removeprefix(CONDA_PREFIX))


def _parsed(entry: str) -> Requirement:
    try:
        return Requirement(entry)
    except InvalidRequirement:
        return Requirement(_name_in(entry))


def _insert(entries: Any, text: str) -> None:
    """Add an entry at its place in a sorted list, or else at the end."""
    names = list(map(_name_in, entries))
    is_sorted = len(names) > 1 and names == sorted(names)
    entries.insert(sum(name <= _name_in(text) for name in names) if is_sorted else len(names), text)


def _is_optional(entry: object) -> bool:
    return isinstance(entry, dict) and bool(entry.get("optional"))


def _add_for_poetry(table: Any, new: Requirement, *, for_extra: bool) -> None:
    """Put a requirement into a table. One that is always installed does not become optional for an extra's sake."""
    key = next((key for key in table if _name_in(key) == _name_in(new.name)), new.name)
    old = table.get(key, "*")
    if isinstance(old, list):
        raise InputError(f"Poetry's entry for {key} has several constraints. Edit it, and run `gpuenv solve`.")
    fields = dict(old) if isinstance(old, dict) else {"version": old}
    if not for_extra:
        fields.pop("optional", None)
    elif key not in table:
        fields["optional"] = True
    if new.specifier:
        fields = {name: fields[name] for name in fields if name not in _POETRY_LOCATION}
        fields["version"] = str(new.specifier)
    fields |= {"extras": sorted({*fields.get("extras", ()), *new.extras})} if new.extras else {}
    fields |= {"markers": str(new.marker)} if new.marker else {}
    if set(fields) == {"version"}:
        table[key] = fields["version"]
    elif fields != old:
        inline = tomlkit.inline_table()
        inline.update(fields)
        table[key] = inline
