"""Putting a list of any length into a message."""

from collections.abc import Sequence


def listing(items: Sequence[object], most: int = 4) -> str:
    """Return "a, b and c", with a count in place of the items after the first `most`."""
    words = [*map(str, items[:most]), *[f"{len(items) - most} more"] * (len(items) > most)]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def shortened(lines: Sequence[str], most: int, *, verbose: bool) -> list[str]:
    """Return the first few lines and one that counts the rest, unless that saves nothing or `-v` was given."""
    if verbose or len(lines) <= most + 1:
        return list(lines)
    return [*lines[:most], f"and {len(lines) - most} more (-v lists them)"]
