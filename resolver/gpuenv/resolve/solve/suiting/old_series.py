"""Preferring, for what only old releases depend on, the major release that was current in their day."""

from __future__ import annotations

from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.index.history import Published
from gpuenv.model.names import EVERYTHING
from gpuenv.model.versions import pin_of, series_of
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.stack import Solved, python_packages, solve_stack
from gpuenv.resolve.solve.suiting.known_breaks import first_day
from gpuenv.resolve.solve.suiting.pins import day_of, is_kept, newest_pins_above
from gpuenv.rules.nvidia import is_part_of_cuda
from gpuenv.tables import settings

_FIRST_YEAR = 2000
"""A major number from here up is a year, as certifi's is, and says nothing of what was broken."""


def in_old_series(stack: Solved, context: Context) -> Solved:
    """Solve again with those releases preferred. No package that the project names falls back for them."""
    if EVERYTHING in context.previous.upgraded or not (older := _OlderReleases(stack, context).find()):
        return stack
    attempt, named = stack.attempt, set(stack.attempt.request.names())
    staying = (name for name in stack.wheels if name in named and name not in older and stack.wheels[name].entry)
    floors = tuple((name, Version(Version(stack.wheels[name].version).public)) for name in staying)
    preferred = (*attempt.preferred, *((name, release.version) for name, release in older.items()))
    outcome = solve_stack(replace(attempt, preferred=preferred, floors=floors), context)
    if not isinstance(outcome, Solved):
        return stack
    above = newest_pins_above(stack, context)
    taken = [name for name in older if name in outcome.wheels and outcome.wheels[name].version == older[name].version]
    return replace(outcome, held={name: f"{above[name]} needs it, and is older than its next series" for name in taken})


class _OlderReleases:
    def __init__(self, stack: Solved, context: Context) -> None:
        self._stack, self._context, self._request = stack, context, stack.attempt.request
        self._above = newest_pins_above(stack, context)
        self._wheels = Availability(self._request, context)
        self._fixed = {name for name in self._request.names() if pin_of(self._request.specifier(name))}
        self._fixed |= {*python_packages(stack.conda), *stack.plan.compiled, *context.previous.upgraded}
        self._found: dict[str, Published | None] = {}

    def find(self) -> dict[str, Published]:
        """Return a release for each package whose locked one is of a later series than all its users knew."""
        names = sorted(filter(self._may_move, self._stack.wheels))
        self._context.histories.fetch(names)
        return {name: release for name in names if (release := self._older(name))}

    def _may_move(self, name: str) -> bool:
        found = self._stack.wheels[name]
        if name in self._fixed or name not in self._above or found.day <= self._above[name].day:
            return False
        is_for_gpu = is_framework_part(name) or is_part_of_cuda(name) or name.startswith("cuda-")
        is_dated = Version(found.version).major >= _FIRST_YEAR
        return not (is_for_gpu or is_dated or found.replaced_by or is_kept(name, found.version, self._context))

    def _older(self, name: str) -> Published | None:
        if name not in self._found:
            # Packages may depend on each other in a circle.
            self._found[name] = None
            self._found[name] = self._last_of_series(name, self._last_use(name)) if self._may_move(name) else None
        return self._found[name]

    def _last_use(self, name: str) -> date:
        """Return the day of a package's newest user. A project that names it, and has a day, is one."""
        days = [self._above[name].day]
        for user in self._stack.wheels[name].needed_by:
            if user in self._stack.wheels:
                older = self._older(user)
                days.append((older and older.date) or day_of(user, self._stack, self._context) or date.max)
        own = self._context.last_day(self._request) if name in self._request.names() else None
        return max([*days, own or date.min])

    def _last_of_series(self, name: str, day: date) -> Published | None:
        locked, attempt = Version(self._stack.wheels[name].version), self._stack.attempt
        # Up to its last entry, the table has said which releases break.
        listed = [first_day(name, Version(version), self._context) for version in settings("breaking").get(name, ())]
        if day >= self._stack.wheels[name].day or any(first and day < first for first in listed):
            return None
        releases = [r for r in self._wheels.matching(Requirement(name + str(self._request.specifier(name)))) if r.date]
        current = next((series_of(Version(r.version)) for r in releases if (r.date or day) <= day), None)
        if not current or current >= series_of(locked):
            return None
        last = max(day, attempt.dates.default) if attempt.dates else date.max
        same = (r for r in releases if series_of(Version(r.version)) == current and (r.date or day) <= last)
        # Wheels for a platform may bring a library along that an older one for any platform expects of the machine.
        is_compiled = not all(place.endswith("-any.whl") for place in self._stack.wheels[name].wheel_locations)
        alike = (r for r in same if any(not (is_compiled and tag.endswith("-any")) for tag in r.tags))
        return next((release for release in alike if self._wheels.fits(release, attempt.python)), None)
