"""What data/versioned.toml says of the things that only some releases of a package have."""

from __future__ import annotations

import re
from functools import cache

from gpuenv.tables import settings


@cache
def _table(kind: str) -> dict[str, tuple[str, str]]:
    """Return the package of each name, and the releases that have it. `kind` is `python` or `c`."""
    return {
        name: (package, versions)
        for package, ranges in settings("versioned")[kind].items()
        for versions, names in ranges.items()
        for name in names
    }


def releases_with(name: str) -> tuple[str, str]:
    """Return the package that a listed name belongs to, and the range of its releases that have it."""
    return _table("python").get(name) or _table("c")[name]


def versioned_name(dotted: str) -> str | None:
    """Return the longest listed name that a dotted name is, or starts with."""
    while dotted and dotted not in _table("python"):
        dotted = dotted.rpartition(".")[0]
    return dotted or None


@cache
def words_to_watch(module: str) -> frozenset[str]:
    """Return the last word of each listed name in a top-level module."""
    return frozenset(name.rpartition(".")[2] for name in _table("python") if name.startswith(f"{module}."))


@cache
def c_names() -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, _table('c')))})\b")
