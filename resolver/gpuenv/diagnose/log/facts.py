"""The GPU, driver and versions that a log is about, and where each is known from."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuenv.diagnose.log.owners import Scene
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.signatures import LogMatches
from gpuenv.errors import as_input
from gpuenv.host.fleet import DriverNames, is_auto, pair_drivers
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import Driver, branches
from gpuenv.model.release import Release
from gpuenv.rules.gpus import Card, display_name, find_card, known_card
from gpuenv.rules.toolkit import first_toolkit, toolkits
from gpuenv.tables import settings

LOG, FLAG, MACHINE = "log", "flag", "machine"
_FULL_GPU_NAME = re.compile(r"\s*(?:nvidia|geforce|quadro|tesla|grid)\s.*\d", re.IGNORECASE)


class Fact(NamedTuple):
    name: str
    value: str
    source: str
    """`log`, `flag` or `machine`."""


class Flags:
    def __init__(self, gpus: Sequence[str], driver: DriverNames) -> None:
        pairs, self.driver = pair_drivers(gpus, driver)
        self.own_drivers = [(known_card(name), own) for name, own in pairs if own]
        """Each card with its driver, if there is a --driver for each --gpu."""
        self.auto = any(map(is_auto, gpus))
        named = [name for name in dict.fromkeys(gpus) if not is_auto(name)]
        self.unlisted = [
            display_name(name)
            for name in named
            if not known_card(name) and (_FULL_GPU_NAME.match(name) or is_old_series(name) or is_new_series(name))
        ]
        """Names of cards that the table lacks, or that stand for several capabilities. Few causes turn on them."""
        with as_input():
            self.cards = tuple(find_card(name) for name in named if display_name(name) not in self.unlisted)


def is_old_series(name: str) -> bool:
    """Return whether the name alone shows that a card is from before Turing."""
    return bool(re.search(settings("signatures")["old_series"], name.lower()))


def is_new_series(name: str) -> bool:
    """Return whether the name alone shows that a card is from after Turing."""
    return bool(re.search(settings("signatures")["new_series"], name.lower()))


class Facts:
    """What is known of the failed run, from the log first, then from the flags, then from this machine."""

    def __init__(self, matches: LogMatches, flags: Flags, needed: Collection[str]) -> None:
        """Asking the driver can take seconds, so this machine is asked only if a `needed` fact is still unknown."""
        self._matches, self._flags = matches, flags
        self.cards, self.cards_source = self._cards()
        self.unlisted = () if self.cards else self._unlisted()
        self.driver, self.driver_source = self._driver()
        if flags.auto or ("gpu" in needed and not self.cards) or ("driver" in needed and not self.driver):
            self._ask_machine()
        self.framework = next(
            (name for name in FRAMEWORKS if self.value(name)),
            next((name for name in FRAMEWORKS if matches.of_fact(f"uses_{name}")), None),
        )
        tag, release = self.value("cuda_tag"), self.value("cuda")
        self.cuda = Release.parse(release) if release else Release.from_cuda_tag(tag) if tag else None

    def value(self, name: str) -> str | None:
        return next((hit.values[name] for hit in self._matches.of_fact(name)), None)

    def scene(self, hit: Hit) -> Scene:
        # A card's name tells a Jetson, even if only --gpu gives it.
        return Scene(hit, "\n".join([self._matches.text, *((card.name or "").lower() for card in self.cards)]))

    @property
    def code(self) -> GpuCode:
        """The GPU code that the framework says it was built with."""
        listed = re.findall(r"(?:sm|compute)_\d+[af]?", (self.value("archs") or "").lower())
        listed += (f"sm_{hit.values['sm']}" for hit in self._matches.of_fact("built_for"))
        return GpuCode.of(name for name in listed if _capability(name))

    def listed(self) -> list[Fact]:
        versions = {name: self.value(name) for name in (*FRAMEWORKS, "nvcc")} | {"cuda": self.cuda}
        return [
            *(Fact("gpu", card.target.gpu, self.cards_source) for card in self.cards),
            *self.unlisted,
            *([Fact("driver", str(self.driver), self.driver_source)] if self.driver else []),
            *(Fact(name, str(version), LOG) for name, version in versions.items() if version),
        ]

    def overruled(self) -> list[str]:
        """Return a sentence for each flag that the log contradicts, or that could not be used in full."""
        flags = self._flags
        notes = [
            f"The name {name!r} does not tell gpuenv the card's capability. --gpu takes that too, as in --gpu sm_86."
            for name in flags.unlisted
        ]
        if flags.cards and not _matching(self.cards, flags.cards):
            notes.append(f"The log names the {self.cards[0].target.gpu}, so --gpu was not used.")
        if flags.driver and self.driver and flags.driver.branch != self.driver.branch:
            notes.append(f"The log names driver {self.driver}, so --driver was not used.")
        return notes

    def _ask_machine(self) -> None:
        from gpuenv.host.detect import detect

        host = detect()
        here = tuple(dict.fromkeys(Card(display_name(gpu.name), gpu.capability) for gpu in host.gpus if gpu.capability))
        # This machine says nothing of a log that names another card or driver than it has.
        if self.cards and not _matching(self.cards, here):
            return
        if self.unlisted:
            here = tuple(card for card in here if any(fact.value in (card.name or "") for fact in self.unlisted))
            if not here:
                return
        if self.driver_source == LOG and self.driver and host.driver and self.driver.branch != host.driver.branch:
            return
        if not self.cards:
            self.cards, self.cards_source, self.unlisted = here, MACHINE, ()
        if not self.driver:
            self.driver, self.driver_source = host.driver, MACHINE

    def _cards(self) -> tuple[tuple[Card, ...], str]:
        named: dict[Capability, Card] = {}
        for hit in self._matches.of_fact("gpu"):
            if card := known_card(hit.values["match"]):
                named.setdefault(card.capability, card)
        for kind in ("blamed", "capability"):
            stated = dict.fromkeys(_capability(hit.values["sm"]) for hit in self._matches.of_fact(kind))
            names = {card.capability: card for card in self._flags.cards} | named
            if cards := tuple(names.get(gpu, Card(None, gpu)) for gpu in stated if gpu):
                break
        if cards := cards or tuple(named.values()):
            return _matching(cards, self._flags.cards) or cards, LOG
        return self._flags.cards, FLAG

    def _unlisted(self) -> tuple[Fact, ...]:
        """Return the cards of unknown capability. In a log much follows the word NVIDIA, so only old series count."""
        logged = dict.fromkeys(display_name(hit.values["match"]) for hit in self._matches.of_fact("gpu"))
        old = tuple(Fact("gpu", name, LOG) for name in logged if is_old_series(name))
        return old or tuple(Fact("gpu", name, FLAG) for name in self._flags.unlisted)

    def _driver(self) -> tuple[Driver | None, str]:
        if stated := self.value("driver"):
            return Driver.parse(stated), LOG
        if self._flags.driver:
            return self._flags.driver, FLAG
        # Of the machines that the log may be from, the one with the oldest driver is the likeliest to fail.
        if own := [driver for card, driver in self._flags.own_drivers if not card or _matching([card], self.cards)]:
            return min(own), FLAG
        if number := self.value("driver_api"):
            # 11040 is the CUDA 11.4 that the driver supports, which tells its branch.
            cuda = Release(int(number) // 1000, int(number) % 1000 // 10)
            if branch := next((branch for branch in branches() if branch.cuda == cuda), None):
                return branch, LOG
        return None, FLAG


def _matching(cards: Sequence[Card], others: Sequence[Card]) -> tuple[Card, ...]:
    """Return the cards that have the capability of one of the others."""
    return tuple(card for card in cards if any(card.capability == other.capability for other in others))


def _capability(text: str) -> Capability | None:
    """Parse a capability. Returns None for one that no card has, such as an `sm_120` that a line break cut."""
    with suppress(ValueError):
        gpu = Capability.parse(text)
        if first_toolkit(gpu) or gpu > max(toolkits()[-1].targets):
            return gpu
    return None
