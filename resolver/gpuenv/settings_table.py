"""A table of settings in a TOML file, checked against the keys that it may have."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from gpuenv.errors import InputError

_EXAMPLES = {
    str: 'text in quotes, such as "3.10"',
    bool: "true or false",
    list: 'a list, such as ["a", "b"]',
    dict: "a table",
}


def check_table(table: object, kinds: Mapping[str, type], where: str) -> dict[str, Any]:
    """Return the table, or raise if it has a key that is not in `kinds`, or a value of another type."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table.")
    for key, value in table.items():
        if key not in kinds:
            near = get_close_matches(key, kinds, n=1)
            advice = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(kinds)}."
            raise InputError(f"{where} has no setting `{key}`. {advice}")
        if not isinstance(value, kinds[key]):
            raise InputError(f"{where}: `{key}` must be {_EXAMPLES[kinds[key]]}.")
    return table


def texts_in(table: Mapping[str, Any], key: str, where: str) -> list[str]:
    """Return a list or a table's values, which must all be text."""
    found = table.get(key, [])
    values = list(found.values() if isinstance(found, dict) else found)
    if not all(isinstance(value, str) for value in values):
        raise InputError(f"{where}: each entry of `{key}` must be text in quotes.")
    return values
