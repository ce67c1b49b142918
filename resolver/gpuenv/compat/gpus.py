"""From a GPU's name, as people type it, to its compute capability."""

from __future__ import annotations

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from gpuenv.compat.capability import Capability
from gpuenv.compat.tables import rows
from gpuenv.compat.toolkit import first_toolkit

_BRAND = re.compile(r"nvidia|geforce|tesla|\((?:r|tm)\)")
# Memory sizes, form factors and MIG slices: none changes the capability.
_PACKAGING = re.compile(r"\bmig\b.*|\d+ ?gi?b?\b|sxm\d?|pci-?e|nvl|hbm\w*|with|max-?q|design|laptop|mobile|gpu|lhr")
_WORD = re.compile(r"[a-z]{1,2}\d+[a-z]?(?![a-z])|[a-z]+|\d+")


@dataclass(frozen=True)
class Card:
    name: str | None
    capability: Capability
    platform: str | None = None
    """Set for the cards that come only with an Arm processor."""


def display_name(name: str) -> str:
    return name.strip().removeprefix("NVIDIA ")


def _words(name: str) -> list[str]:
    return _WORD.findall(_BRAND.sub(" ", name.lower()))


def _key(words: list[str]) -> str:
    return "".join(words)


@cache
def _cards() -> list[tuple[list[str], Card]]:
    return [
        (_words(row["name"]), Card(row["name"], Capability.parse(row["capability"]), row["platform"] or None))
        for row in rows("gpus")
    ]


def _matches(text: str) -> list[Card]:
    """The cards that fit best: by whole name, by the name less its series, or by some of its words."""
    words = _words(text)
    if not words:
        return []
    return (
        [card for known, card in _cards() if _key(known) == _key(words)]
        or [
            card for known, card in _cards() if words[0].isdigit() and known[0] in ("rtx", "gtx") and known[1:] == words
        ]
        or [card for known, card in _cards() if set(words) <= set(known)]
    )


def find_card(text: str) -> Card:
    """Read a name or a capability. Raises ValueError, with suggestions, if it is unknown or ambiguous."""
    with suppress(ValueError):
        capability = Capability.parse(text)
        # A bare number, such as 980, is a capability only if some CUDA release has it.
        if not text.strip().isdigit() or first_toolkit(capability):
            return Card(None, capability)
    bare = _PACKAGING.sub(" ", text.lower())
    cards = _matches(text) or _matches(bare)
    if len(cards) == 1:
        return cards[0]
    if len({card.capability for card in cards}) == 1:
        platforms = {card.platform for card in cards}
        label = " ".join(_words(bare) or _words(text)).upper()
        return Card(label, cards[0].capability, platforms.pop() if len(platforms) == 1 else None)
    if cards:
        choices = {card.capability: card.name for card in reversed(cards)}
        listed = ", ".join(f"{name!r} ({capability.sm})" for capability, name in sorted(choices.items()))
        raise ValueError(f"The GPU name {text!r} is ambiguous. It could be {listed}.")
    names = {_key(_words(_PACKAGING.sub(" ", (card.name or "").lower()))): card.name for _, card in reversed(_cards())}
    close = difflib.get_close_matches(_key(_words(bare)), names, cutoff=0.6)
    guess = f" Did you mean {' or '.join(repr(names[key]) for key in close)}?" if close else ""
    raise ValueError(
        f"Unknown GPU {text!r}.{guess} A compute capability always works, as in --gpu sm_86; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
    )
