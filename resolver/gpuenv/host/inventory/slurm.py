"""The output of Slurm's `sinfo`, in any format that has the generic resources (GRES)."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpuenv.host.inventory.nodes import Node, card_of
from gpuenv.rules.gpus import Card

COMMAND = 'sinfo -o "%P %N %G %f"'
DRIVER_ADVICE = "Slurm does not list drivers."
_HEADER = re.compile(r"\b(GRES|PARTITION|NODELIST)\b")
_NAME_COLUMNS = ("NODELIST", "HOSTNAMES", "PARTITION")
_FEATURE_COLUMNS = ("AVAIL_FEATURES", "ACTIVE_FEATURES")
_DETAILS = re.compile(r"\([^()\s]*\)")
"""The sockets or the devices, as in `gpu:a100:4(S:0-1)`."""
_ENTRY = re.compile(r"(?<![\w./-])gpu:[^\s,|;]*(?:,g?p?u?(?![^\s|]))?")
"""One entry for GPUs, with the start of the next if the column ends there."""
_WHOLE_ENTRY = re.compile(r"gpu:(?:([^:]*):)??(?:no_consume:)?(\d+)")
_SLICE = re.compile(r"[_-]?(\dc\.)?\dg\.\d+gb.*")
"""The profile of a MIG slice, which follows the card's name."""


def is_sinfo(text: str) -> bool:
    return bool(_ENTRY.search(text) or _HEADER.search(text))


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")] if "|" in line else line.split()


def _card(kind: str, row: dict[str, str]) -> Card:
    """Return the card of a GRES type, which is whatever the administrator wrote, or else that of the features."""
    if card := card_of(_SLICE.sub("", kind)):
        return card
    features = (feature for column in _FEATURE_COLUMNS for feature in row.get(column, "").split(","))
    cards = list(filter(None, map(card_of, features)))
    if len({card.capability for card in cards}) == 1:
        return cards[0]
    fault = f"the GPU type {kind!r} is not the name of one NVIDIA card" if kind else "the GPUs have no type"
    cure = "" if row.keys() & _FEATURE_COLUMNS else f"The nodes' features may name the card: {COMMAND}\nOtherwise: "
    raise ValueError(
        f"{fault}.\n{cure}Leave those nodes out, as with `sinfo -p PARTITION`, and name their card with --gpu."
    )


def _cards(line: str, row: dict[str, str]) -> Iterator[Card]:
    for entry in _ENTRY.findall(_DETAILS.sub("", line)):
        if not (whole := _WHOLE_ENTRY.fullmatch(entry)):
            raise ValueError(f"{entry!r} looks cut off by the width of its column. This prints it whole: {COMMAND}")
        if int(whole[2]):
            yield _card(whole[1] or "", row)


def read_nodes(text: str) -> Iterator[Node]:
    """Yield a node for each type of GPU in each line. Raises ValueError for GPUs that cannot be told."""
    header: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if _HEADER.search(line) and not _ENTRY.search(line):
            header = _cells(line)
        row = dict(zip(header, cells, strict=True)) if len(cells := _cells(line)) == len(header) else {}
        name = next((row[column].rstrip("*") for column in _NAME_COLUMNS if column in row), "")
        try:
            yield from (Node(place=f"line {number}", name=name, card=card) for card in _cards(line, row))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
