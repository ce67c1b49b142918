"""A cluster's GPUs, as far as another tool's list describes them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

from gpuenv.errors import InputError
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.rules.gpus import Card, display_name, known_card
from gpuenv.wording import listing


@dataclass(frozen=True, kw_only=True)
class Node:
    """One kind of GPU on a machine, or on several."""

    place: str
    """Where the list has it, such as "line 3" or "node gpu-1"."""
    name: str = ""
    """The machine's name, if the list has one."""
    card: Card
    driver: Driver | None = None
    platform: str | None = None


@dataclass(frozen=True)
class NodeGroup:
    """The nodes that have the same card, driver and platform."""

    target: Target
    names: tuple[str, ...]
    states_platform: bool

    def __str__(self) -> str:
        card = self.target.name or self.target.capability.sm
        return listing(self.names, 2) or card + f" on driver {self.target.driver}" * bool(self.target.driver)


@dataclass(frozen=True)
class Inventory:
    path: str
    nodes: tuple[Node, ...]
    driver_advice: str
    """A sentence on how to have the drivers in such a list, or why it cannot have them."""

    def groups(self, driver: Driver | None) -> list[NodeGroup]:
        """Return the kinds of machine. `driver` is that of `--driver`, without which the list must give each one's."""
        if not driver and (node := next((node for node in self.nodes if not node.driver), None)):
            raise InputError(
                f"{self.path} does not give the driver of the {node.card.target.gpu} ({node.place}). "
                f"{self.driver_advice}\nName the oldest driver of these machines, as in: --driver 535.183"
            )
        alike: dict[tuple[Target, bool], dict[str, None]] = defaultdict(dict)
        for node in self.nodes:
            target = node.card.target
            target = replace(target, driver=driver or node.driver, platform=node.platform or target.platform)
            alike[target, bool(node.platform)][node.name] = None
        return [NodeGroup(target, tuple(filter(None, names)), stated) for (target, stated), names in alike.items()]


@cache
def card_of(name: str, capability: Capability | None = None) -> Card | None:
    """Return the card that a list means, or None if that is unknown. A capability in the list overrules the name."""
    card = known_card(name) if name and not name.isdigit() else None
    if capability and not (card and card.capability == capability):
        return Card(display_name(name) or None, capability)
    return card
