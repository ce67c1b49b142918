"""Keeping what an old pin depends on below the releases that data/breaking.toml knows to break old code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.cache import Entry
from gpuenv.model.addition import Addition
from gpuenv.model.names import conda_name
from gpuenv.model.outcome import Conflict
from gpuenv.model.release import Release
from gpuenv.model.request import name_of
from gpuenv.model.versions import as_version, pin_of
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.stack import Solved, solve_stack, version_in
from gpuenv.resolve.solve.suiting.pins import Pin, is_kept, pins_above, pins_of
from gpuenv.tables import settings

_MOST_FALLBACK = timedelta(days=365)
"""How far a package that the project names may fall back, so that a bound holds."""


@dataclass(frozen=True)
class Break:
    """A release that came after something which depends on its package."""

    name: str
    version: Version
    day: date
    user: str

    @property
    def bound(self) -> Addition:
        what = settings("breaking")[self.name][str(self.version)]
        reason = f"{self.user} is older than {self.name} {self.version}, which {what}"
        return Addition(Requirement(f"{self.name}<{self.version}"), reason, "bound")

    def is_in(self, stack: Solved) -> bool:
        locked = as_version(version_in(stack, self.name) or "")
        return locked is not None and locked >= self.version

    def can_be_avoided(self, python: Release, stack: Solved, context: Context) -> bool:
        """Return whether the request allows an earlier release, and there is one for that Python."""
        request = stack.attempt.request
        below = Requirement(f"{self.name}{request.specifier(self.name) & f'<{self.version}'}")
        return any(release.tags for release in Availability(request, context).installable(below, python))


def breaks_for(stack: Solved, context: Context) -> list[Break]:
    """Return the breaking releases that matter to a stack, each package's in their order."""
    request, pins = stack.attempt.request, pins_of(stack, context)
    above = pins_above(settings("breaking"), pins, stack)
    # Code imports pkg_resources without asking for setuptools, and so may the project's own.
    own = [Pin(day, "the project's", "code")] if (day := context.last_day(request)) else []
    above["setuptools"] = sorted([*pins, *own])
    fixed = {name_of(r) for r in (*request.requirements, *request.constraints) if r.url or pin_of(r.specifier)}
    names = [
        name for name in settings("breaking") if above.get(name) and name not in {*fixed, *context.previous.upgraded}
    ]
    unknown = (
        name for name in names for each in settings("breaking")[name] if not _noted_day(name, each, context).read()
    )
    context.histories.fetch(list(dict.fromkeys(unknown)))
    return [found for name in names for found in _breaks_of(name, above[name], stack, context)]


def _breaks_of(name: str, users: list[Pin], stack: Solved, context: Context) -> Iterator[Break]:
    locked = version_in(stack, name)
    # An earlier lock that has the two together may have been upgraded on purpose.
    is_settled = locked and is_kept(name, locked, context)
    is_settled = is_settled and all(is_kept(u.name, u.version, context) for u in users if version_in(stack, u.name))
    for version in map(Version, settings("breaking")[name]):
        day = first_day(name, version, context)
        if day and users[0].day < day:
            found = Break(name, version, day, str(users[0]))
            if not (is_settled and found.is_in(stack)):
                yield found


def first_day(name: str, version: Version, context: Context) -> date | None:
    """Return the day on which a package first had a final release from that version up."""
    noted = _noted_day(name, str(version), context)
    if text := noted.read():
        return date.fromisoformat(text)
    later = (r for v, r in context.histories.of(name).releases.items() if v >= version and not v.is_prerelease)
    if day := min((release.date for release in later if release.date), default=None):
        noted.write(day.isoformat())
    return day


def _noted_day(name: str, version: str, context: Context) -> Entry:
    """Return where that day is kept. It never changes, and the pages of such packages are among the longest."""
    return Entry("metadata", f"first day of {name} {version} on {context.http.config.index_url}")


def below_known_breaks(stack: Solved, context: Context) -> Solved:
    """Solve again below as many of the breaks as the rest allows."""
    breaks = breaks_for(stack, context)
    if not any(each.is_in(stack) for each in breaks):
        return stack
    left = [each for each in breaks if each.can_be_avoided(stack.attempt.python, stack, context)]
    while taken := [each for each in left if each.is_in(stack)]:
        first = _first_of_each(left)
        bounds = tuple(each.bound for each in first)
        outcome = solve_stack(replace(stack.attempt, bounds=bounds, floors=_floors(stack, taken, context)), context)
        if isinstance(outcome, Solved):
            return outcome
        suspects = [each for each in first if each in taken]
        if isinstance(outcome, Conflict):
            blamed = [each for each in suspects if outcome.mentioned([each.name, conda_name(each.name)])]
            suspects = blamed or suspects
        # A conflict often names several, of which one is enough to give up. The oldest asks for the most.
        left.remove(min(suspects, key=lambda each: each.day))
    return stack


def with_bounds_noted(stack: Solved, context: Context) -> Solved:
    """Return the stack with a bound for each break that it is below, whether or not it had to be made to."""
    avoided = [each for each in breaks_for(stack, context) if not each.is_in(stack)]
    bounds = tuple(each.bound for each in _first_of_each(avoided))
    return replace(stack, attempt=replace(stack.attempt, bounds=bounds))


def _first_of_each(breaks: list[Break]) -> list[Break]:
    return sorted({each.name: each for each in reversed(breaks)}.values(), key=lambda each: each.name)


def _floors(stack: Solved, taken: list[Break], context: Context) -> tuple[tuple[str, Version], ...]:
    """Return the lowest release of each named package that will do. A solver would go back to one too old to object.

    That is the newest of a year before the project's day, or without such a day, of a year before the first break.
    """
    request, floors = stack.attempt.request, {}
    day = (context.last_day(request) or min(each.day for each in taken)) - _MOST_FALLBACK
    wheels = Availability(request, context)
    for requirement in wheels.ordinary:
        name = name_of(requirement)
        if name in stack.wheels and not pin_of(requirement.specifier) and all(each.name != name for each in taken):
            locked = Version(Version(stack.wheels[name].version).public)
            earlier = (Version(r.version) for r in wheels.matching(requirement) if (r.date or day) <= day)
            floors[name] = locked if name in context.previous.upgraded else min(locked, next(earlier, Version("0")))
    return tuple(floors.items())
