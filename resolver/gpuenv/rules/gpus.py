"""From a GPU's name, as people type it, to its compute capability.

A name has a model, such as `3080 Ti`, which must be that of a listed card to the letter. Around it are words of the
series, which may be left out, and words that say nothing of the chip, which are passed over.
"""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import PLATFORMS, Target
from gpuenv.rules.toolkit import first_toolkit
from gpuenv.tables import rows

_BRAND = re.compile(r"nvidia|geforce|tesla|\((?:r|tm)\)")
_SERIES = re.compile(r"quadro|grid|jetson|agx|rtx|gtx|gts|gt|pro|ada|blackwell|pascal")
_PACKAGING = re.compile(
    r"""
    \bmig\b.* | \b\dg[ ]\d+gb\b                                       # a slice of the card
    | (?:sxm|nvl)\d*(?:[ ]?gi?b)? | pci[ ]?e | (?:hbm|gddr)\d?[ex]?   # the socket and the kind of memory
    | \b\d+[ ]?gi?b?\b                                                # the size of the memory
    | max[ ]?q | lite[ ]hash[ ]rate | tensor[ ]core | \brev[ ]\w\b
    | \b(?:with|design|laptop|mobile|notebook|embedded|refresh|generation|edition|server|workstation|founders|graphics
        |card|gpu|fe|lhr|oem|mac|sff|fhhl|ac|dc|hgx|dgxs?)\b
    """,
    re.VERBOSE,
)
_COUNT = re.compile(r"^\s*\d{1,2} ?[x\u00d7*]|(?: x ?|(?<=\d)x|[\u00d7*:] ?)\d{1,2}\s*$")
_MEMORY_SIZES = (2, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 72, 80, 94, 96, 120, 141, 144, 180, 192, 288, 480)
_VIRTUAL = re.compile(r"(.+?)((?:dx?|xm?|[clp])?)(?: \d)? \d{1,3}[abcq]\d?")
"""A vGPU: the card, letters for its board, and a profile, as in `V100DX-32Q` or `A100D-7-80C`."""


@dataclass(frozen=True)
class Card:
    name: str | None
    capability: Capability
    platform: str | None = None
    """The platform is set only for the cards that come with an Arm processor."""

    @property
    def target(self) -> Target:
        return Target(capability=self.capability, name=self.name, platform=self.platform or PLATFORMS[0])


class Model(NamedTuple):
    series: tuple[str, ...]
    words: tuple[str, ...]

    @classmethod
    def of(cls, name: str) -> Model:
        bare = _series_and_model(name)
        return cls(tuple(_SERIES.findall(bare)), tuple(_SERIES.sub(" ", bare).split()))

    @property
    def key(self) -> str:
        return "".join(self.words)


def display_name(name: str) -> str:
    return name.strip().removeprefix("NVIDIA ")


def _normalized(name: str) -> str:
    """Return the name in lower case, without the brand, and with single spaces for all separators."""
    return " ".join(re.findall(r"[^\W_]+", _BRAND.sub(" ", name.lower())))


def _series_and_model(name: str) -> str:
    """Strip a name of all else. The second pass is for a size of memory that was joined to the socket."""
    return " ".join(_PACKAGING.sub(" ", _PACKAGING.sub(" ", _normalized(name))).split())


@cache
def _read_table(name: str) -> list[Card]:
    return [Card(row["name"], Capability.parse(row["capability"]), row["platform"] or None) for row in rows(name)]


@cache
def _by_whole_name() -> dict[str, Card]:
    return {_normalized(card.name or "").replace(" ", ""): card for card in _read_table("gpus")}


@cache
def _by_model(key: str = "") -> dict[Model, list[Card]]:
    """Index the cards of both tables whose names have the key's letters in that order, which is quick to tell.

    The PCI list also holds forgeries, so gpus.csv wins where it has the model.
    """
    models: dict[Model, list[Card]] = {}
    for table in ("gpus", "gpus-pci"):
        settled = set(models)
        for card in _read_table(table):
            letters = iter((card.name or "").lower())
            if all(letter in letters for letter in key) and (model := Model.of(card.name or "")) not in settled:
                models.setdefault(model, []).append(card)
    return models


def listed_cards() -> list[Card]:
    return [card for cards in _by_model().values() for card in cards]


def names_by_capability() -> dict[Capability, list[str]]:
    """Return the names of the common cards of each capability, oldest capability first."""
    names: dict[Capability, list[str]] = {}
    for row in rows("gpus"):
        names.setdefault(Capability.parse(row["capability"]), []).append(row["name"])
    return dict(sorted(names.items()))


def short_names() -> list[str]:
    """Return the common cards' names without brand, memory or spaces, such as A100 and RTX-4090."""
    short = {"-".join(_series_and_model(card.name or "").upper().split()): card for card in _read_table("gpus")}
    return [name for name, card in short.items() if (found := known_card(name)) and found.capability == card.capability]


def _candidate_names(text: str) -> Iterator[list[str]]:
    """Yield the names that the text may stand for, in groups, the most literal first."""
    plain = _normalized(_COUNT.sub(" ", text.lower()))
    yield [plain]
    # `a10080gb` may be split at any size of memory that cards have, and so may `a100-80`.
    sizes = (
        rf"(?<=\d){size} ?gi?b\b|(?<=\d){size}g\b| {size}$" if size >= 10 else rf"(?<=\d){size}gb\b"
        for size in _MEMORY_SIZES
    )
    yield [re.sub(size, " ", plain) for size in sizes]
    if virtual := _VIRTUAL.fullmatch(plain):
        card = virtual[1].removeprefix("grid ")
        # The vGPUs of later RTX cards have their generation in the name.
        yield [f"quadro {card}"] * card.startswith("rtx")
        yield [card + virtual[2]]
        yield [card]
    # Many call every workstation card a Quadro.
    yield [plain.replace("quadro", " ")]


def _matches(model: Model) -> list[Card]:
    return [
        card
        for known, cards in _by_model(model.key).items()
        if model.key == known.key and set(model.series) <= set(known.series)
        for card in cards
    ]


def find_card(text: str) -> Card:
    """Read a name or a capability. Raises ValueError, with suggestions, if it is unknown or ambiguous."""
    with suppress(ValueError):
        capability = Capability.parse(text)
        # A bare number, such as 980, is a capability only if some CUDA release has it.
        if not text.strip().isdigit() or first_toolkit(capability):
            return Card(None, capability)
    if card := _by_whole_name().get(_normalized(text).replace(" ", "")):
        return card
    for names in _candidate_names(text):
        found = {_series_and_model(name): cards for name in dict.fromkeys(names) if (cards := _matches(Model.of(name)))}
        if found:
            return _common_card(text, next(iter(found)), [card for cards in found.values() for card in cards])
    if len(parts := [part.strip() for part in text.split(",")]) > 1 and all(_matches(Model.of(p)) for p in parts):
        flags = shlex.join(word for part in parts for word in ("--gpu", part))
        raise ValueError(f"{text!r} names several GPUs. Give each its own flag: {flags}")
    models = {"".join((*model.series, model.key)): cards[0].name for model, cards in _by_model().items()}
    typed = Model.of(text)
    close = difflib.get_close_matches("".join((*typed.series, typed.key)), models, cutoff=0.6)
    guess = f" Did you mean {' or '.join(repr(models[key]) for key in close)}?" if close else ""
    raise ValueError(
        f"Unknown GPU {text!r}.{guess} A compute capability always works, as in --gpu sm_86; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
    )


def known_card(text: str) -> Card | None:
    """Return the card that `find_card` finds, or None if the name is unknown or ambiguous."""
    with suppress(ValueError):
        return find_card(text)
    return None


def gpu_flag_value(name: str | None, capability: Capability) -> str:
    """Return what to pass to `--gpu` for a card: its name if that reads as the same capability, or else `sm_XX`."""
    card = known_card(name) if name else None
    return name if name and card and card.capability == capability else capability.sm


def _common_card(text: str, label: str, cards: list[Card]) -> Card:
    """Return one card that stands for all that match a name. Raises ValueError if their capabilities differ."""
    choices = {card.capability: card.name for card in reversed(cards)}
    if len(choices) > 1:
        listed = ", ".join(f"{name!r} ({capability.sm})" for capability, name in sorted(choices.items()))
        raise ValueError(
            f"The GPU name {text!r} is ambiguous. It could be {listed}. "
            f"Give the whole name or the capability, as in --gpu {max(choices).sm}."
        )
    plain = [card for card in cards if not _PACKAGING.search(_normalized(card.name or ""))]
    if len(plain or cards) == 1:
        return (plain or cards)[0]
    platforms = {card.platform for card in cards}
    return Card(label.upper(), cards[0].capability, platforms.pop() if len(platforms) == 1 else None)
