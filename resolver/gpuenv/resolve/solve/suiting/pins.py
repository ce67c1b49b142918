"""The pins of a solved stack, their days, and what depends on what."""

from __future__ import annotations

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


def pins_above(stack: Solved, context: Context) -> dict[str, list[Pin]]:
    """Return the pins that depend on each package, however indirectly, the oldest first."""
    needs = {name: list(map(pypi_name, package.dependencies)) for name, package in python_packages(stack.conda).items()}
    for name, found in stack.wheels.items():
        for user in found.needed_by:
            needs.setdefault(user, []).append(name)
    above: dict[str, list[Pin]] = {}
    for pin in pins_of(stack, context):
        for name in reachable(needs.get(pin.name, ()), lambda name: needs.get(name, ())):
            above.setdefault(name, []).append(pin)
    return above


def is_kept(name: str, version: str, context: Context) -> bool:
    """Return whether an earlier lock has this release."""
    on_conda = (package.version for package in context.previous.conda if pypi_name(package.name) == name)
    return version in (context.previous.wheels.get(name), *on_conda)
