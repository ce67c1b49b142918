"""Version ranges joined by "or", which Poetry and conda have and pip has not.

They are read as the one range that spans them all. The releases that lie in its gaps are excluded once they are known.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version


def span_of(text: str) -> tuple[str, tuple[str, ...]]:
    """Read a constraint in Poetry's syntax. Returns its span, and its alternatives if there are gaps between them.

    All are in pip's syntax. Raises ValueError.
    """
    from poetry.core.constraints.version import VersionRange, parse_constraint

    constraint = parse_constraint(text.strip() or "*")
    if constraint.is_empty():
        raise ValueError("no version satisfies it")
    if "||" not in str(constraint):
        return _as_pip_range(constraint), ()
    first, *_, last = ranges = constraint.flatten()
    span = VersionRange(first.min, last.max, first.include_min, last.include_max)
    return _as_pip_range(span), tuple(map(_as_pip_range, ranges))


def _as_pip_range(constraint: object) -> str:
    text = str(constraint)
    # pip allows a local version only after `==`.
    text = re.sub(r"([<>]=?[^,+]*)\+[^,]*", r"\1", text)
    text = re.sub(r"(<\d+(?:\.\d+)*?)(?:\.0)+(?=,|$)", r"\1", text)
    return "" if text == "*" else f"=={text}" if text[0].isdigit() else text


def without_gaps(span: SpecifierSet, alternatives: Sequence[str], releases: Iterable[Version]) -> SpecifierSet:
    """Return the span, narrowed to exclude each release that no alternative allows."""
    within = sorted({Version(version.public) for version in span.filter(releases)})
    ranges = list(map(SpecifierSet, alternatives))
    allowed = {version for version in within if any(each.contains(version, prereleases=True) for each in ranges)}
    series = {(version.major, version.minor) for version in allowed}
    return span & ",".join(
        f"!={v}" if (v.major, v.minor) in series else f"!={v.major}.{v.minor}.*" for v in within if v not in allowed
    )
