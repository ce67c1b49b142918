"""A TOML file that knows which of its tables have been read, and where its entries are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpuenv.errors import InputError
from gpuenv.files import read_text
from gpuenv.model.origin import Origin
from gpuenv.project.scan import Kind, Scan
from gpuenv.tables import tomllib

_HOLDS_REQUIREMENTS = re.compile(
    r"(.*[-_])?(dependencies|requires|requirements|deps|packages|overrides|constraints)([-_]\w+)?"
)
# These list the project's own modules, or set up a checker.
_HOLD_NONE = re.compile(
    r"build-system|project\.urls|.*(requires-(python|pixi|poetry|plugins)|system-requirements)"
    r"|tool\.(?!pixi|pdm\.dev|uv\.).*packages(?![\w-]*\.(dependencies|requires))"
    r"|tool\.(mypy|ruff|pyright|ty|pylint|isort|deptry|cibuildwheel|coverage)\b"
)

Keys = tuple[str, ...]


def pyproject_entry(folder: Path, *keys: str) -> Any:
    """Return an entry of a folder's pyproject.toml, or an empty table if it has none or cannot be read."""
    path = folder / "pyproject.toml"
    try:
        value = tomllib.loads(read_text(path, "project file")) if os.path.isfile(path) else {}
        for key in keys:
            value = value.get(key, {})
    except (InputError, ValueError, AttributeError, RecursionError):
        return {}
    return value


class Document:
    def __init__(self, scan: Scan, path: Path, text: str, tables: dict[str, Any]) -> None:
        self.scan, self.path, self._lines, self._tables = scan, path, text.splitlines(), tables
        self._taken: set[Keys] = set()

    def get(self, *keys: str) -> Any:
        """Return the entry under these keys, or an empty table if there is none."""
        value: Any = self._tables
        for key in keys:
            value = value.get(key, {})
        return value

    def take(self, *keys: str) -> Any:
        """Return an entry as `get` does, and mark it as read."""
        self._taken.add(keys)
        return self.get(*keys)

    def take_list(self, *keys: str) -> list[Any]:
        if not isinstance(value := self.take(*keys) or [], list):
            raise self.origin(keys[-1], *keys[:-1]).error(f"`{keys[-1]}` must be a list.")
        return value

    def origin(self, text: str, *table: str) -> Origin:
        """Find the line that holds a text, from the heading of its table on. TOML parsers keep no positions."""
        headings = [f"[{'.'.join(table[:length])}" for length in range(len(table), 0, -1)]
        starts = (n for heading in headings for n, line in enumerate(self._lines) if heading in line.replace('"', ""))
        pattern = re.compile(rf"""[^#]*?(?:^|["'\s.\[]){re.escape(text)}["'\s=.\]]""")
        found = (n + 1 for n in range(next(starts, 0), len(self._lines)) if pattern.match(self._lines[n]))
        return Origin(self.path, next(found, None))

    def add_urls(self, kind: Kind, urls: Iterable[str]) -> None:
        """Add a line for each index, or each page of links."""
        for url in urls:
            self.scan.add(kind, url, self.origin(url))

    def leave_out(self, keys: Keys, why: str) -> None:
        self.take(*keys)
        self.scan.add(Kind.UNUSED, ".".join(keys), self.origin(keys[-1], *keys[:-1]), why)

    def leave_out_group(self, keys: Keys, group: str) -> None:
        self.take(*keys)
        self.scan.leave_out_group(".".join(keys), group, self.origin(keys[-1], *keys[:-1]))

    def takes_group(self, keys: Keys, group: str) -> bool:
        """Return whether the group under these keys is there and is asked for. If it is only there, say so."""
        if not self.get(*keys):
            return False
        if not (is_wanted := self.scan.wants(group, self.path)):
            self.leave_out_group(keys, group)
        return is_wanted

    def unread(self, keys: Keys = ()) -> Iterator[Keys]:
        """Yield the keys of the entries that by their names hold requirements, and that have not been read."""
        for key, value in self.get(*keys).items():
            here = (*keys, key)
            if here in self._taken or not value or _HOLD_NONE.match(".".join(here)):
                continue
            is_entered = any(taken[: len(here)] == here for taken in self._taken if self.get(*taken))
            if _HOLDS_REQUIREMENTS.fullmatch(key) and isinstance(value, (list, dict)) and not is_entered:
                yield here
            elif isinstance(value, dict):
                yield from self.unread(here)
