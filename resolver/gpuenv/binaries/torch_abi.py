"""Which torch a package was compiled for, whatever its metadata allows.

torch's C++ interface changes with each minor release, and data/tables/torch-symbols.csv says in which releases each
of its symbols is. The C interface only grows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.binaries.library import Library
from gpuenv.model.versions import pin_of
from gpuenv.tables import rows

_FIRST, _NO_END, _LAST_PATCH = Version("0"), Version("999"), 99
_TORCH_IN_NAME = re.compile(r"(?<=torch)[-_]?\d[\d._]*")
Span = tuple[Version, Version]
"""The first and the last release of torch."""


@dataclass(frozen=True)
class Provenance:
    """What the index says of a wheel."""

    torches: Sequence[Version] = ()
    """The releases of torch that were out when it was published, oldest first. Empty if that is not known."""
    declared: SpecifierSet = field(default_factory=SpecifierSet)
    """The range of torch that it requires."""


def _whole_series(version: Version) -> Span:
    return Version(f"{version.major}.{version.minor}"), Version(f"{version.major}.{version.minor}.{_LAST_PATCH}")


@cache
def _spans() -> dict[str, Span]:
    """In the table, a release without its third number stands for all its patch releases."""

    def last(text: str) -> Version:
        return Version(text) if text.count(".") == 2 else _whole_series(Version(text))[1] if text else _NO_END

    return {row["symbol"]: (Version(row["first"] or "0"), last(row["last"])) for row in rows("torch-symbols")}


def _common(spans: Iterable[Span]) -> Span:
    firsts, lasts = zip((_FIRST, _NO_END), *spans, strict=True)
    return max(firsts), min(lasts)


def built_for(libraries: Sequence[Library], provenance: Provenance) -> str:
    """Return the releases of torch that a package's libraries are for, as a range. It is empty if any may do."""
    if libraries and (pin := pin_of(provenance.declared)):
        return _as_range(_whole_series(Version(pin)))
    sets: dict[str, list[Span]] = {}
    for library in libraries:
        span = _common(filter(None, map(_spans().get, library.torch_symbols)))
        sets.setdefault(_TORCH_IN_NAME.sub("", library.name), []).append(span)
    # Of a set with one library for each torch, one that loads is enough.
    first, last = _common((min(first for first, _ in spans), max(last for _, last in spans)) for spans in sets.values())
    loading = [version for version in provenance.declared.filter(provenance.torches) if first <= version <= last]
    if loading and any(symbol.startswith("_Z") for library in libraries for symbol in library.torch_symbols):
        # Symbols can outlive the layout of the classes behind them, so a torch that came out later is not trusted.
        first, last = _common([(first, last), (_whole_series(loading[0])[0], _whole_series(loading[-1])[1])])
    # If no release has all the symbols, it was built for a torch from between two of them.
    return _as_range((min(first, last), max(first, last)))


def _as_range(span: Span) -> str:
    first, last = span
    if span == _whole_series(first):
        return f"=={first.major}.{first.minor}.*"
    end = f"<{last.major}.{last.minor + 1}" if last.micro == _LAST_PATCH else f"<={last}"
    return ",".join([f">={first}"] * (first != _FIRST) + [end] * (last != _NO_END))
