"""Whether a card without kernels is too new or too old for its build."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from gpuenv.diagnose.log.facts import Facts, is_new_series, is_old_series
from gpuenv.diagnose.log.owners import Scene
from gpuenv.diagnose.log.releases import releases_of
from gpuenv.model.build import PYPI, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.target import PLATFORMS
from gpuenv.model.request import Policy
from gpuenv.rules.catalog import catalog
from gpuenv.rules.eligibility import Cause, addon_obstacle, knows_gpu, obstacles
from gpuenv.rules.inference import describe
from gpuenv.rules.toolkit import toolkit, toolkits


class Verdict(NamedTuple):
    cause: str
    reason: str
    """The reason, as a sentence."""


def by_build(facts: Facts, scene: Scene) -> Verdict | None:
    """Judge the build that the log describes by the rules. Returns None if it describes none, or one that fits."""
    name_of_build, build = _build(facts) if scene.framework != "" else ("", None)
    for card in facts.cards:
        target = replace(card.target, platform=PLATFORMS[0])
        for obstacle in obstacles(build, target, Policy()) if build else ():
            if obstacle.cause in (Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD):
                return Verdict(obstacle.cause.value, f"{name_of_build} {obstacle.text}.")
        if facts.cuda and not knows_gpu(facts.cuda, target):
            older = card.capability < min(toolkit(facts.cuda).targets)
            cause, verb = (Cause.GPU_TOO_OLD, "has dropped") if older else (Cause.GPU_TOO_NEW, "predates")
            return Verdict(cause.value, f"The build's CUDA {facts.cuda} {verb} the {card.target.gpu}.")
    return None


def by_generation(facts: Facts) -> Verdict | None:
    """Find a card of a later generation than any that the build's CUDA knows. No machine code of it can run there."""
    for card in facts.cards:
        if facts.cuda and card.capability.major > max(toolkit(facts.cuda).targets).major:
            return Verdict(Cause.GPU_TOO_NEW.value, f"The build's CUDA {facts.cuda} predates the {card.target.gpu}.")
    return None


def by_package(facts: Facts, scene: Scene) -> Verdict | None:
    """Judge the package that failed by the catalog: its release in the log, or else all its releases."""
    if not (scene.owner and scene.owner.is_extension):
        return None
    name, version = scene.owner.name, scene.version_of(scene.owner)
    for target in (card.target for card in facts.cards):
        if too_old := addon_obstacle(name, target):
            return Verdict(Cause.GPU_TOO_OLD.value, too_old)
        known = [each for each in releases_of(name) if each.facts.has_code]
        judged = [each for each in known if each.version == version] or known
        found = (each.obstacle_beside_any_stack([target], Policy()) for each in judged)
        lacking = [each for each in found if each and each.cause in (Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD)]
        if lacking and len(judged) == 1:
            return Verdict(lacking[0].cause.value, f"PyPI's {judged[0]} {lacking[0].text}.")
        if len({each.cause for each in lacking}) == 1 and target.capability <= min(toolkits()[-1].targets):
            return Verdict(lacking[0].cause.value, f"The installed {name} has no kernels for the {target.gpu}.")
    return None


def by_card(facts: Facts, scene: Scene) -> Verdict | None:
    """Guess from the cards alone. Returns None for a mix, and for the oldest card that the newest CUDA supports."""
    newest = toolkits()[-1]
    edge = min(newest.targets)
    if facts.cards and all(card.capability < edge for card in facts.cards):
        card = min(facts.cards, key=lambda card: card.capability)
        cause, guess = Cause.GPU_TOO_OLD, "most likely dropped it, as the newest CUDA has"
    elif facts.cards and all(card.capability > edge for card in facts.cards):
        card = max(facts.cards, key=lambda card: card.capability)
        cause, guess = Cause.GPU_TOO_NEW, "most likely predates it, since no CUDA release has dropped it"
    else:
        return None
    name_of_build, build = _build(facts)
    extension = scene.owner.name if scene.owner and scene.owner.is_extension else None
    if build and scene.framework != "":
        lacking = extension or "a compiled extension or library"
        reason = f"{name_of_build} has kernels for the {card.target.gpu}, so {lacking} lacks them."
    else:
        lacking = f"installed {extension}" if extension else "build"
        reason = f"The {lacking} has no kernels for the {card.target.gpu}, and {guess}."
    return Verdict(cause.value, reason)


def by_series(facts: Facts) -> Verdict | None:
    """Guess from the name of a card whose capability is unknown."""
    if facts.unlisted and all(is_old_series(fact.value) for fact in facts.unlisted):
        name = facts.unlisted[0].value
        return Verdict(Cause.GPU_TOO_OLD.value, f"The {name} is of a series that the newest CUDA has dropped.")
    if facts.unlisted and all(is_new_series(fact.value) for fact in facts.unlisted):
        name = facts.unlisted[0].value
        return Verdict(Cause.GPU_TOO_NEW.value, f"No CUDA release has dropped the {name}.")
    return None


def _build(facts: Facts) -> tuple[str, Build | None]:
    """Return what to call the log's build, and the build. A version without a CUDA is taken for PyPI's wheel."""
    name = facts.framework or "torch"
    stated = facts.value(name)
    version, platform = Version(stated or "0"), PLATFORMS[0]
    if code := facts.code:
        # Only the code is checked against the card, so any CUDA will do where the log names none.
        cuda = facts.cuda or toolkits()[-1].cuda
        return f"The installed {name}", replace(describe(name, version, cuda, PYPI, platform), code=code)
    if stated and facts.cuda:
        return f"{name} {version} for CUDA {facts.cuda}", describe(name, version, facts.cuda, PYPI, platform)
    known = catalog(name, Evidence.MEASURED) if stated else ()
    same = (build for build in known if (build.version, build.source, build.platform) == (version, PYPI, platform))
    return f"PyPI's {name} {version}", next(same, None)
