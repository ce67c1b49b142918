"""A cause's summary and fix, filled in with what is known of the case."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpuenv.diagnose.finding import Finding
from gpuenv.diagnose.log.facts import FRAMEWORKS, MACHINE, Facts
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.signatures import Weight
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.release import Release
from gpuenv.rules.gpus import gpu_flag_value
from gpuenv.rules.toolkit import first_toolkit, toolkit, toolkits
from gpuenv.tables import settings

_MOST_EVIDENCE = 3
_CAVEATS = {
    Weight.HINT: " This is the usual cause of the message, not the only one.",
    Weight.GUESS: " This is a guess from the subject of the message, whose wording does not settle the cause.",
}


def finding(cause: str, hits: Sequence[Hit], facts: Facts, reason: str, weight: Weight) -> Finding:
    entry = settings("causes")[cause]
    values = _values(hits, facts) | ({"reason": reason} if reason else {})
    summary = _fill(entry["summary"], values) + _CAVEATS.get(weight, "")
    return Finding(id=cause, summary=summary, evidence=evidence(hits), fix=_fill(entry["fix"], values))


def evidence(hits: Sequence[Hit]) -> tuple[str, ...]:
    """Quote the first few matching lines, each once however many patterns or ranks it came from."""
    by_line = {hit.line: hit for hit in reversed(hits)}
    distinct = {hit.values["match"]: hit for hit in reversed(by_line.values())}
    return tuple(f"line {line}: {quote}" for line, quote, _ in sorted(list(distinct.values())[:_MOST_EVIDENCE]))


def _fill(templates: Sequence[str], values: Mapping[str, str]) -> str:
    """Fill in the first template whose values are all known."""
    for template in templates[:-1]:
        with suppress(KeyError):
            return template.format_map(values)
    return templates[-1].format_map(values)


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
    return values | _from_rules(values, facts.driver) | _commands(hits, facts)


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
            found |= {"arch": arch.sm, "arch_cuda": span}
    return found


def _commands(hits: Sequence[Hit], facts: Facts) -> dict[str, str]:
    """Return the parts of a `gpuenv solve` command. It detects this machine, so flags name only other machines."""
    quoted = " ".join(hit.quote for hit in hits).lower()
    framework = next((name for name in FRAMEWORKS if name in quoted), facts.framework or "torch")
    cards = facts.cards if facts.cards_source != MACHINE else ()
    flags = [word for card in cards for word in ("--gpu", gpu_flag_value(card.name, card.capability))]
    if facts.driver and (flags or facts.driver_source != MACHINE):
        flags += ["--driver", str(facts.driver)]
    version = facts.value(framework)
    commands = {
        "framework": framework,
        "flags": _as_arguments(flags),
        # For a named card, `solve` would assume the newest driver.
        "driver_flags": _as_arguments(flags if facts.driver or not flags else [*flags, "--driver", "VERSION"]),
        "pinned": f"{framework}=={version}" if version else framework,
    }
    if module := re.search(r"(?:-packages[/\\]|\[)(\w+)", quoted):
        addons = (name for name in settings("addons") if module[1].startswith(name.replace("-", "_")))
        if addon := next(addons, None):
            commands["addon"] = addon
    return commands


def _as_arguments(words: Sequence[str]) -> str:
    return "".join(f" {shlex.quote(word)}" for word in words)
