"""A lock's verdict on every GPU, worked out beforehand so that a shell script can look it up."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from textwrap import wrap

from gpuenv.export.text import bash_word
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver, generation, next_branch
from gpuenv.model.machine.target import Target
from gpuenv.rules.gpus import find_card, listed_cards
from gpuenv.rules.toolkit import toolkits
from gpuenv.tables import rows

_FAR_FUTURE = Capability(99, 0)
_SYSTEMS = {"linux": False, "wsl": True}
_OTHER_WORDS = (
    "nvidia|geforce|tesla|quadro|grid|[0-9]+g|[0-9]+gb|sxm[0-9]*|pcie|nvl[0-9]*|hbm[0-9e]*|dgxs|fhhl"
    "|with|max|q|design|laptop|mobile|embedded|gpu|generation|server|workstation|edition|oem"
)
"""The words in a driver's name for a card that say nothing of its chip."""


@dataclass(frozen=True)
class Rule:
    """The drivers under which a GPU runs the lock, or why it does under none."""

    lowest: Driver | None = None
    last: Driver | None = None
    too_new: int | None = None
    """The first number after the last branch, which on Windows runs through several."""
    refusal: str = ""
    """With {gpu} for the card."""


def known_capabilities() -> list[Capability]:
    cards = {Capability.parse(row["capability"]) for row in rows("gpus")}
    return sorted(cards.union(*(toolkit.targets for toolkit in toolkits())))


def rule_for(lock: Lock, gpu: Capability, *, wsl: bool = False) -> Rule:
    target = Target(capability=gpu, wsl=wsl, platform=lock.platform, glibc=lock.glibc)
    lowest, last = lock.lowest_driver(target), generation(gpu).last_driver
    # With no driver named, a card is taken with its last.
    if problems := lock.problems(target if last else replace(target, driver=lowest)):
        return Rule(refusal=problems[0].replace(target.gpu, "{gpu}"))
    return Rule(lowest, last, next_branch(last) if last else None)


def lowest_driver_of_any_gpu(lock: Lock, *, wsl: bool = False) -> Driver:
    """Return the driver below which no GPU runs the lock."""
    floors = (rule_for(lock, gpu, wsl=wsl).lowest for gpu in known_capabilities())
    return min(filter(None, floors), default=lock.driver)


def _case(name: str, arms: Iterable[tuple[str, str]]) -> str:
    """Return a bash function. Each arm is a pattern for its argument and a command; the first that matches wins."""
    lines = []
    for command, run in groupby(arms, itemgetter(1)):
        patterns = " \\\n        ".join(wrap(" | ".join(pattern for pattern, _ in run), 100))
        lines.append(f"    {patterns})\n        {command} ;;\n")
    return f"{name}() {{\n    case $1 in\n{''.join(lines)}    esac\n}}\n"


def _assignments(rule: Rule) -> str:
    return " ".join(f"{name}={bash_word(str(value))}" for name, value in vars(rule).items() if value)


def gpu_rule_function(lock: Lock) -> str:
    """Return `gpu_rule SYSTEM:CAPABILITY`, which sets a Rule's fields. An empty capability is an unknown card."""
    gpus = [Capability(major, minor) for major in range(1, known_capabilities()[-1].major + 2) for minor in range(10)]
    rules = {}
    for system, wsl in _SYSTEMS.items():
        rules[f"{system}:"] = Rule(lowest_driver_of_any_gpu(lock, wsl=wsl))
        rules |= {f"{system}:{gpu}": rule_for(lock, gpu, wsl=wsl) for gpu in gpus}
        rules[f"{system}:*"] = rule_for(lock, _FAR_FUTURE, wsl=wsl)
    arms = [(pattern, _assignments(rule)) for pattern, rule in rules.items()]
    return _cuda_compat_variables(lock) + _case("gpu_rule", arms)


def _cuda_compat_variables(lock: Lock) -> str:
    """Return the variables for `through_compat` in machine.sh, which are empty for a lock without cuda-compat."""
    compat = lock.cuda_compat
    values = (compat.driver, " ".join(map(str, compat.branches)), compat.cards.lower()) if compat else ("",) * 3
    names = ("compat_driver", "compat_branches", "compat_cards")
    return "".join(f"{name}={bash_word(str(value))}\n" for name, value in zip(names, values, strict=True))


def _short_name(name: str) -> str:
    """Return a driver's name for a card as `capability_by_name` in machine.sh shortens it."""
    return "".join(word for word in re.findall("[a-z0-9]+", name.lower()) if not re.fullmatch(_OTHER_WORDS, word))


def capability_function() -> str:
    """Return `capability_of SHORT_NAME`, which prints the capability for drivers too old to report it."""
    capabilities: dict[str, set[Capability]] = {}
    for card in listed_cards():
        with suppress(ValueError):
            capability = find_card(card.name or "").capability
            capabilities.setdefault(_short_name(card.name or ""), set()).add(capability)
    known = sorted((min(found), name) for name, found in capabilities.items() if len(found) == 1)
    arms = [(name, f"echo {gpu}") for gpu, name in known]
    return f"other_words='^({_OTHER_WORDS})$'\n{_case('capability_of', arms)}"
