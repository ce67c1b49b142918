"""What a version specifier says, beyond which versions it contains."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version


def as_version(text: str) -> Version | None:
    """Return the version, or None for one that PEP 440 does not allow, as some of conda's are."""
    with suppress(InvalidVersion):
        return Version(text)
    return None


def pin_of(specifier: SpecifierSet) -> str | None:
    """Return the one version that the specifier allows. A wildcard is a range, and no pin."""
    return next((s.version for s in specifier if s.operator in ("==", "===") and "*" not in s.version), None)


def has_upper_bound(specifier: SpecifierSet) -> bool:
    return any(part.operator in ("==", "===", "~=", "<", "<=") for part in specifier)


def lower_bounds(specifier: SpecifierSet) -> SpecifierSet:
    """Return the lower bounds that the specifier states. A pin states none: it only says what was used."""
    parts = (str(part).replace("~=", ">=") for part in specifier if part.operator in (">", ">=", "~="))
    return SpecifierSet(",".join(parts))


def versions_named(specifier: SpecifierSet) -> set[Version]:
    """Return the versions that stand in the specifier's text, whatever their operators."""
    return {version for part in specifier if (version := as_version(part.version.removesuffix(".*")))}


def steps_from(wanted: set[Version], releases: Iterable[Version]) -> Callable[[Version], tuple[int, bool]]:
    """Return a sort key that puts first the release with the fewest others between it and one that is wanted.

    Of two that are equally far, the later comes first.
    """
    places = {version: place for place, version in enumerate(sorted({*releases, *wanted}))}
    return lambda version: min(
        ((abs(places[version] - places[anchor]), version < anchor) for anchor in wanted), default=(0, False)
    )


def series_of(version: Version) -> tuple[int, ...]:
    """Return the numbers that change when a release breaks with the past. Before 1.0 the second is one of them."""
    return (version.major,) if version.major else (0, version.minor)
