"""Putting a list of any length, or a size, into a message."""

from collections.abc import Sequence


def listing(items: Sequence[object], most: int = 4, conjunction: str = "and") -> str:
    """Return "a, b and c", with a count in place of the items after the first `most`."""
    words = [*map(str, items[:most]), *[f"{len(items) - most} more"] * (len(items) > most)]
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def with_count_of_rest(lines: Sequence[str], most: int, remark: str = "") -> list[str]:
    """Return the first few lines and one that counts the rest and ends in `remark`, unless that saves nothing."""
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most} more{remark}"]


def shortened(lines: Sequence[str], most: int, *, verbose: bool) -> list[str]:
    """Return the first few lines and one that counts the rest, or all of them if `-v` was given."""
    return list(lines) if verbose else with_count_of_rest(lines, most, " (-v lists them)")


def amount(size: float) -> str:
    """Return a number of bytes in gigabytes, or if it is less than one, in megabytes."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
