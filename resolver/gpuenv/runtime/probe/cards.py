"""The GPUs as CUDA itself sees them, and which of them the probe works on.

NVML's list will not do: it has whole cards where CUDA has one MIG slice, and does not say whether a card can be had.
"""

import ctypes
import json
import os
from contextlib import suppress
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from . import driver
from .checks import Blocked, Failed, Skipped, Steps
from .child_process import in_child_process

_MULTIPROCESSORS, _COMPUTE_MODE = 16, 20
_PROHIBITED, _EXCLUSIVE = 2, 3
_OUT_OF_MEMORY, _UNAVAILABLE = 2, 46
_SECONDS = 120
# TensorFlow passes over a card with fewer multiprocessors than this, if there is a larger one.
_SMALLEST_FOR_COMPUTING = 8
# In MiB. The frameworks need a few hundred to load cuBLAS and cuDNN.
_FULL, _SCARCE = 128, 2048


class Card(NamedTuple):
    number: int
    name: str
    capability: str
    multiprocessors: int
    obstacle: str = ""
    """Why no program can use it now, in words that follow its name."""
    free_mib: int = 0
    total_mib: int = 0

    def __str__(self) -> str:
        return f"GPU {self.number} ({self.name})"

    @property
    def is_nearly_full(self) -> bool:
        return self.free_mib < min(_SCARCE, self.total_mib / 2)


def _try_card(card: Card, device: ctypes.c_int) -> Card:
    """Add whether a context can be made on the card, and its memory. An error of another kind is left to the checks."""
    mode, free, total = driver.attribute(device, _COMPUTE_MODE), ctypes.c_size_t(), ctypes.c_size_t()
    if mode == _PROHIBITED:
        return card._replace(obstacle="is in the compute mode Prohibited")
    try:
        driver.select(card.number)
        driver.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        driver.call("cuDevicePrimaryCtxRelease", device)
    except driver.CudaError as error:
        if error.code == _OUT_OF_MEMORY:
            return card._replace(obstacle="is full: there is no memory left to start CUDA on it")
        if mode == _EXCLUSIVE:
            return card._replace(obstacle="is in exclusive mode, and another process has it")
        return card._replace(obstacle="is busy or unavailable" if error.code == _UNAVAILABLE else "")
    card = card._replace(free_mib=free.value >> 20, total_mib=total.value >> 20)
    full = f"is full: {card.free_mib} of its {card.total_mib} MiB are free"
    return card._replace(obstacle=full) if card.free_mib < _FULL else card


def read_cards(try_each: bool) -> List[Card]:
    """Return the visible GPUs, or none if CUDA does not start. This starts CUDA in the calling process."""
    with suppress(OSError, AttributeError, Failed):
        count, cards = ctypes.c_int(), []
        driver.call("cuInit", 0)
        driver.call("cuDeviceGetCount", ctypes.byref(count))
        for number in range(count.value):
            device, name = driver.device(number), ctypes.create_string_buffer(256)
            driver.call("cuDeviceGetName", name, len(name), device)
            capability = "{}.{}".format(*driver.capability(device))
            card = Card(
                number, name.value.decode(errors="replace"), capability, driver.attribute(device, _MULTIPROCESSORS)
            )
            cards.append(_try_card(card, device) if try_each else card)
        return cards
    return []


def display_cards(cards: Sequence[Card]) -> List[Card]:
    """Return the small cards that sit beside a larger one."""
    least = min(_SMALLEST_FOR_COMPUTING, max((card.multiprocessors for card in cards), default=0))
    return [card for card in cards if card.multiprocessors < least]


class Cards:
    """Divides the visible GPUs into those that are checked and those that are left out."""

    def __init__(self, visible: Sequence[Card], targets: List[Dict[str, Any]], lost: str = "") -> None:
        """Divide the cards. `lost` says which cards the driver can no longer reach, if any."""
        kinds = {target["capability"] for target in targets}
        wanted = [card for card in visible if card.capability in kinds] or list(visible)
        small = display_cards(wanted)
        self._left_out = [f"{card} is not among the GPUs to verify for" for card in visible if card not in wanted]
        self._left_out += [
            f"{card} is a small card beside a larger one, so it is taken for a display's" for card in small
        ]
        wanted = [card for card in wanted if card not in small]
        self._obstacles = [f"{card} {card.obstacle}" for card in wanted if card.obstacle]
        self._lost = lost
        self.used = [card for card in wanted if not card.obstacle]
        dropped = {card.capability for card in small} - {card.capability for card in wanted}
        self.targets = [target for target in targets if target["capability"] not in dropped]

    @classmethod
    def of_this_machine(cls, settings: Dict[str, Any]) -> "Cards":
        """Ask CUDA in another process, and hide the cards that are left out before a framework starts CUDA here."""
        runs = not settings["compile_only"]
        asks = runs or settings["gpu_count"] > 1
        visible = [Card(*row) for row in (asks and in_child_process(lambda: read_cards(runs), _SECONDS)) or ()]
        cards = cls(visible, settings["targets"], settings.get("lost_gpus", "") if runs else "")
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        entries = given.split(",") if given else [str(card.number) for card in visible]
        # Of several MIG slices CUDA takes one, while torch counts all that the variable or NVML lists.
        only_slices = all(entry.startswith("MIG-") for entry in entries)
        if cards.used and (cards.used != visible or only_slices or not given):
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(entries[card.number] for card in cards.used)
        return cards

    def at(self, index: int) -> Optional[Card]:
        """Return the card that the framework knows by this index."""
        return self.used[index] if index < len(self.used) else None

    def require_one(self) -> None:
        if self._obstacles and not self.used:
            raise Blocked("; ".join(self._obstacles))

    def steps(self) -> Steps:
        """Return a check that names the cards that were left out, if there are any."""
        blocked = self._obstacles if self.used else []

        def report() -> str:
            if self._lost:
                raise Failed(self._lost)
            raise (Blocked if blocked else Skipped)("; ".join(blocked + self._left_out))

        return [("other-gpus", report, [])] if self._lost or blocked or self._left_out else []


def main() -> None:
    """Print the visible GPUs for `gpuenv detect`, without opening a context on any."""
    print(json.dumps([{"name": card.name, "capability": card.capability} for card in read_cards(try_each=False)]))
