"""The pins of a solved stack, their days, and what depends on what."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from gpuenv.graphs import reachable
from gpuenv.model.names import pypi_name
from gpuenv.model.request import name_of
from gpuenv.model.versions import has_upper_bound
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.stack import Solved


@dataclass(frozen=True, order=True)
class Pin:
    """A release that the request allows nothing much later than."""

    day: date
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def pins_of(stack: Solved) -> list[Pin]:
    """Return the pins whose days the index gives, the oldest first."""
    request = stack.attempt.request
    capped = {name_of(r) for r in (*request.requirements, *request.constraints) if has_upper_bound(r.specifier)}
    pins = (Pin(found.day, name, found.version) for name, found in stack.wheels.items() if name in capped)
    return sorted(pin for pin in pins if pin.day != date.min)


def pins_above(stack: Solved) -> dict[str, list[Pin]]:
    """Return the pins that depend on each package, however indirectly, the oldest first."""
    needs: dict[str, list[str]] = {}
    for name, found in stack.wheels.items():
        for user in found.needed_by:
            needs.setdefault(user, []).append(name)
    above: dict[str, list[Pin]] = {}
    for pin in pins_of(stack):
        for name in reachable(needs.get(pin.name, ()), lambda name: needs.get(name, ())):
            above.setdefault(name, []).append(pin)
    return above


def is_kept(name: str, version: str, context: Context) -> bool:
    """Return whether an earlier lock has this release."""
    on_conda = (package.version for package in context.previous.conda if pypi_name(package.name) == name)
    return version in (context.previous.wheels.get(name), *on_conda)
