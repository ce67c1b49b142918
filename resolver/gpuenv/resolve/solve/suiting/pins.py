"""The pins of a solved stack, their days, and what depends on what."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from gpuenv.graphs import reachable
from gpuenv.model.names import pypi_name
from gpuenv.model.request import name_of
from gpuenv.model.versions import as_version, has_upper_bound
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.stack import Solved, python_packages, version_in


@dataclass(frozen=True, order=True)
class Pin:
    """A release that the request allows nothing much later than."""

    day: date
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def day_of(name: str, stack: Solved, context: Context) -> date | None:
    """Return the day of a locked release. uv gives none for what conda supplies, so then the index is asked."""
    if (found := stack.wheels.get(name)) and found.entry:
        return None if found.day == date.min else found.day
    version = as_version(version_in(stack, name) or "")
    release = version and context.histories.of(name).get(version.base_version)
    return release.date if release else None


def pins_of(stack: Solved, context: Context) -> list[Pin]:
    """Return the pins whose days the index gives, the oldest first."""
    request = stack.attempt.request
    capped = {name_of(r) for r in (*request.requirements, *request.constraints) if has_upper_bound(r.specifier)}
    versions = {name: version for name in capped if (version := version_in(stack, name))}
    return sorted(Pin(day, name, versions[name]) for name in versions if (day := day_of(name, stack, context)))


def pins_above(names: Iterable[str], pins: list[Pin], stack: Solved) -> dict[str, list[Pin]]:
    """Return, for each of a few packages, those of the pins that depend on it, however indirectly."""
    users = defaultdict[str, list[str]](list)
    for user, name in _edges(stack):
        users[name].append(user)
    above = {name: reachable(users[name], users.__getitem__) for name in names}
    return {name: [pin for pin in pins if pin.name in found] for name, found in above.items()}


def newest_pins_above(stack: Solved, context: Context) -> dict[str, Pin]:
    """Return the newest pin that depends on each package, however indirectly."""
    needs = defaultdict[str, list[str]](list)
    for user, name in _edges(stack):
        needs[user].append(name)
    newest: dict[str, Pin] = {}

    def unclaimed(user: str) -> list[str]:
        return [name for name in needs[user] if name not in newest]

    for pin in reversed(pins_of(stack, context)):
        newest |= dict.fromkeys(reachable(unclaimed(pin.name), unclaimed), pin)
    return newest


def _edges(stack: Solved) -> Iterator[tuple[str, str]]:
    """Yield each Python package with each one that it needs."""
    for user, package in python_packages(stack.conda).items():
        yield from ((user, pypi_name(name)) for name in package.dependencies)
    for name, found in stack.wheels.items():
        yield from ((user, name) for user in found.needed_by)


def is_kept(name: str, version: str, context: Context) -> bool:
    """Return whether an earlier lock has this release."""
    on_conda = (package.version for package in context.previous.conda if pypi_name(package.name) == name)
    return version in (context.previous.wheels.get(name), *on_conda)
