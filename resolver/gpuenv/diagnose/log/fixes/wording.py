"""A cause's summary and fix, filled in with what is known of the case."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpuenv.diagnose.finding import Finding
from gpuenv.diagnose.log.facts import Facts
from gpuenv.diagnose.log.fixes.quoted import own_remedy
from gpuenv.diagnose.log.owners import Scene
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.signatures import Weight
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.release import Release
from gpuenv.rules.eligibility import driver_obstacle
from gpuenv.rules.toolkit import first_toolkit, toolkit, toolkits
from gpuenv.tables import settings

if TYPE_CHECKING:
    from gpuenv.diagnose.log.fixes.advice import Advice

_MOST_EVIDENCE = 3
_GUESSED = " This is a guess from the words of the message, which do not settle the cause."
_CAVEATS = {
    Weight.HINT: " This is the usual cause of the message, not the only one.",
    Weight.STATED: _GUESSED,
    Weight.GUESS: _GUESSED,
}


def finding(cause: str, hits: Sequence[Hit], facts: Facts, reason: str, weight: Weight) -> Finding:
    entry = settings("causes")[cause]
    values = _values(hits, facts) | ({"reason": reason} if reason else {})
    # Of several messages, one that names a package says most.
    scenes = [facts.scene(hit) for hit in hits[:_MOST_EVIDENCE]]
    scene = next((each for each in scenes if each.owner), scenes[0])
    case = _Case(values, scene, facts, entry)
    # A signature's own words come before its cause's.
    summary, fix = (_fill([*filter(None, [values.get(key)]), *entry[key]], case) for key in ("summary", "fix"))
    is_known = _CAVEATS.get(weight) != _GUESSED
    fix += own_remedy(hits[0], fix, is_known=is_known, on_windows="windows" in scene.systems)
    return Finding(id=cause, summary=summary + _CAVEATS.get(weight, ""), evidence=evidence(hits), fix=fix)


def evidence(hits: Sequence[Hit]) -> tuple[str, ...]:
    """Quote the first few matching lines, each once however many patterns or ranks it came from."""
    by_line = {hit.line: hit for hit in reversed(hits)}
    distinct = {hit.values["match"]: hit for hit in reversed(by_line.values())}
    return tuple(f"line {hit.line}: {hit.quote}" for hit in sorted(list(distinct.values())[:_MOST_EVIDENCE]))


def _fill(templates: Sequence[str], values: Mapping[str, str]) -> str:
    """Fill in the first template whose values are all known."""
    for template in templates[:-1]:
        with suppress(KeyError):
            return " ".join(template.format_map(values).split())
    return " ".join(templates[-1].format_map(values).split())


def _values(hits: Sequence[Hit], facts: Facts) -> dict[str, str]:
    known = {"nvcc": facts.value("nvcc"), "cuda": facts.cuda, "driver": facts.driver}
    values = {name: str(value) for name, value in known.items() if value}
    for hit in reversed(hits):
        values |= hit.values
    if libraries := dict.fromkeys(found.values["library"] for found in hits if "library" in found.values):
        values["library"] = ", ".join(libraries)
    if facts.cards:
        values["gpu"] = " or the ".join(card.target.gpu for card in facts.cards)
        values["arch_list"] = shlex.quote(";".join(dict.fromkeys(str(card.capability) for card in facts.cards)))
        targets = (replace(card.target, driver=facts.driver) for card in facts.cards)
        if unfit := next(filter(None, map(driver_obstacle, targets)), None):
            values["unfit_driver"] = unfit.text
    return values | _from_rules(values, facts.driver)


def _from_rules(values: Mapping[str, str], driver: Driver | None) -> dict[str, str]:
    found = {}
    if "cuda" in values:
        drivers = toolkit(Release.parse(values["cuda"])).linux
        # A driver that meets the floor has failed at something that minor-version compatibility does not cover.
        if floor := next((need for need in (drivers.floor, drivers.full) if not (driver and driver.meets(need))), None):
            found["floor"] = str(floor)
    if "image" in values:
        found["image_driver"] = str(toolkit(Release.parse(values["image"])).linux.full)
    if "nvcc" in values:
        found["gcc"] = str(toolkit(Release.parse(values["nvcc"])).pick_gcc)
    with suppress(ValueError):
        arch = Capability.parse(values.get("sm", ""))
        if first := first_toolkit(arch):
            last = max(known.cuda for known in toolkits() if arch in known.targets)
            span = f"{first.cuda} and later" if last == toolkits()[-1].cuda else f"{first.cuda} to {last}"
            found |= {"arch": arch.sm, "arch_cuda": span} | ({"if_dropped": ""} if " to " in span else {})
    return found


class _Case(dict[str, str]):
    """The values for a template. Those that need the catalogs are worked out only if a template asks for them."""

    def __init__(self, values: Mapping[str, str], scene: Scene, facts: Facts, entry: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._scene, self._facts, self._entry = scene, facts, entry
        conditions = [*scene.systems, *(each.name for each in scene.packages)]
        if scene.owner and scene.owner.is_extension:
            self["extension"] = scene.owner.name
            self["project"] = scene.owner.name.removesuffix("-gpu").removesuffix("-cuda")
            is_published = scene.owner.listed and not scene.owner.from_git
            conditions += ["added"] * (values.get("spec") == scene.owner.name)
            conditions += ["listed" if is_published else "own", *["compiled"] * scene.owner.compile]
        self.update({f"if_{name.replace('-', '_')}": "" for name in conditions})

    @cached_property
    def _advice(self) -> Advice:
        from gpuenv.diagnose.log.fixes.libraries import LibraryAdvice
        from gpuenv.diagnose.log.fixes.pairings import PairingAdvice

        class AllAdvice(LibraryAdvice, PairingAdvice):
            """Every value that a template may ask for."""

        return AllAdvice(self._scene, self._facts, self._entry, dict(self))

    def __missing__(self, key: str) -> str:
        if key.startswith("if_") or (value := getattr(self._advice, key, None)) is None:
            raise KeyError(key)
        return str(value)
