"""Which torch a package was compiled for, whatever its metadata allows.

torch's C++ interface changes with each minor release, and data/tables/torch-symbols.csv says in which releases each
of its symbols is. The C interface only grows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import SpecifierSet

from gpuenv.binaries.library import Library
from gpuenv.model.release import Release
from gpuenv.tables import rows

_FIRST, _NO_END = Release(0, 0), Release(999, 0)
_TORCH_IN_NAME = re.compile(r"(?<=torch)[-_]?\d[\d._]*")
Span = tuple[Release, Release]


@dataclass(frozen=True)
class Provenance:
    """What the index says of a wheel."""

    torches: Sequence[Release] = ()
    """The minor releases of torch that were out when it was published, oldest first. Empty if that is not known."""
    declared: str = ""
    """The range of torch that it requires."""


@cache
def _spans() -> dict[str, Span]:
    return {
        row["symbol"]: (
            Release.parse(row["first"]) if row["first"] else _FIRST,
            Release.parse(row["last"]) if row["last"] else _NO_END,
        )
        for row in rows("torch-symbols")
    }


def _common(spans: Iterable[Span]) -> Span:
    firsts, lasts = zip((_FIRST, _NO_END), *spans, strict=True)
    return max(firsts), min(lasts)


def _loads_with(libraries: Iterable[Library]) -> Span:
    """Return the releases that have all the libraries' symbols. Of a set with one for each torch, one is enough."""
    sets: dict[str, list[Span]] = {}
    for library in libraries:
        span = _common(filter(None, map(_spans().get, library.torch_symbols)))
        sets.setdefault(_TORCH_IN_NAME.sub("", library.name), []).append(span)
    return _common((min(first for first, _ in spans), max(last for _, last in spans)) for spans in sets.values())


def built_for(libraries: Sequence[Library], provenance: Provenance) -> str:
    """Return the releases of torch that some libraries are for, as a range. It is empty if any may do."""
    users = [library for library in libraries if library.torch_symbols]
    first, last = _loads_with(users) if users else (_FIRST, _NO_END)
    if first > last:
        # It was built for a torch that was never released.
        first, last = last, first
    uses_cpp = any(symbol.startswith("_Z") for library in users for symbol in library.torch_symbols)
    declared = SpecifierSet(provenance.declared).to_range()
    allowed = [each for each in provenance.torches if declared & SpecifierSet(f"=={each}.*").to_range()]
    loading = [each for each in allowed if first <= each <= last]
    if uses_cpp and loading:
        # Symbols can outlive the layout of the classes behind them. Packages are built for the newest torch there is,
        # or else name the one that they were built for as the least that they need.
        has_floor = allowed[0] != provenance.torches[0]
        has_one_for_each = len(users) > len({_TORCH_IN_NAME.sub("", each.name) for each in users})
        first, last = loading[0 if has_floor or has_one_for_each else -1], loading[-1]
    if first == last:
        return f"=={first}.*"
    bounds = [f">={first}"] * (first != _FIRST) + [f"<{last.major}.{last.minor + 1}"] * (last != _NO_END)
    return ",".join(bounds)
