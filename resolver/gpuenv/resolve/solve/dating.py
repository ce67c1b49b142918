"""Taking what is not pinned from the project's own time, since today's releases rarely work with old code."""

from __future__ import annotations

from dataclasses import replace
from datetime import date, timedelta

from packaging.version import Version

from gpuenv.backends.problems import Dates
from gpuenv.model.outcome import Conflict, Needs
from gpuenv.model.request import name_of, read_requirement
from gpuenv.model.versions import pin_of
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.cutoff import cutoff
from gpuenv.resolve.solve.stack import Solved, python_packages, solve_stack
from gpuenv.rules.nvidia import is_part_of_cuda

_STEP = timedelta(days=365)
_TRIES = 8

Limits = dict[str, date | None]
"""The packages that have a last day of their own. None is any day."""


def with_date_limit(stack: Solved, context: Context) -> Solved:
    """Solve the same stack with a limit on dates. What cannot keep the limit gets a later one."""
    day = cutoff(stack.attempt.request, context)
    if not day:
        return stack
    limits = _limits(stack, day, context)
    if not any(stack.wheels[name].day > limit for name in stack.wheels if (limit := limits.get(name, day))):
        return stack
    for _ in range(_TRIES):
        outcome = _solve(stack, day, limits, context)
        if isinstance(outcome, Solved):
            return _with_none_dragged_back(outcome, stack, day, limits, context)
        # The packages that the limit hid get more time. Failing that, all in the conflict do, and then all there are.
        limited = [name for name in stack.wheels if limits.get(name, day)]
        late = []
        if isinstance(outcome, Conflict):
            late = [name for name in limited if name in outcome.hidden_by_date] or outcome.mentioned(limited)
        limits |= {name: (limits.get(name) or day) + _STEP for name in late}
        day += timedelta() if late else _STEP
    return stack


def _solve(stack: Solved, day: date, limits: Limits, context: Context) -> Solved | Needs | Conflict:
    return solve_stack(replace(stack.attempt, dates=Dates(day, tuple(sorted(limits.items())))), context)


def _with_none_dragged_back(dated: Solved, undated: Solved, day: date, limits: Limits, context: Context) -> Solved:
    """Give more time to the packages that fell back for the sake of a requirement that is later than the day.

    A package's releases of the day often exclude a later dependency, and uv then finds one that is too old to object.
    """
    request = undated.attempt.request
    wheels = Availability(request, context)
    asked = [r for r in wheels.ordinary if name_of(r) in dated.wheels and name_of(r) in undated.wheels]
    latest = max((dated.wheels[name_of(requirement)].day for requirement in asked), default=day)

    def behind(stack: Solved) -> set[str]:
        """Return the packages that have a later release than the stack's, both within the day and undated."""
        return {
            name
            for requirement in asked
            if (name := name_of(requirement)) in stack.wheels
            and Version(stack.wheels[name].version) < Version(undated.wheels[name].version)
            and any(
                Version(release.version) > Version(stack.wheels[name].version) and (release.date or day) <= day
                for release in wheels.installable(requirement, stack.attempt.python)
            )
        }

    if latest <= day or not (dragged := behind(dated)):
        return dated
    days = _inherited(dict.fromkeys(dragged, latest + _STEP), undated, day)
    lifted = {name: max(limit, days[name]) for name in days if (limit := limits.get(name, day))}
    again = _solve(undated, day, limits | lifted, context)
    return again if isinstance(again, Solved) and behind(again) < dragged else dated


def _limits(stack: Solved, day: date, context: Context) -> Limits:
    """Return the packages that the day does not hold for.

    What is pinned, upgraded or kept from a lock has no limit. What a later requirement needs may be as late.
    """
    request, problem = stack.attempt.request, stack.problem
    asked = [read_requirement(text) for text in (*problem.requirements, *problem.constraints)]
    fixed = {name_of(r) for r in asked if r.url or pin_of(r.specifier) or is_framework_part(name_of(r))}
    # The installers are conda's, and NVIDIA's libraries are chosen for the GPU.
    fixed |= {"pip", "setuptools", "wheel"} & set(python_packages(stack.conda))
    fixed |= {name for name in stack.wheels if is_part_of_cuda(name) or not stack.wheels[name].entry}
    fixed |= set(stack.plan.compiled)
    if not request.exclude_newer:
        kept = {name for name, found in stack.wheels.items() if context.previous.wheels.get(name) == found.version}
        fixed |= context.previous.upgraded | kept
    days = {name: stack.wheels[name].day for name in fixed & set(stack.wheels)}
    wheels = Availability(request, context)
    for requirement in wheels.ordinary:
        if name_of(requirement) not in fixed:
            fitting = [r for r in wheels.installable(requirement, stack.attempt.python) if r.date]
            dates = [r.date for r in [r for r in fitting if r.tags] or fitting if r.date]
            days[name_of(requirement)] = min(dates, default=day) + timedelta(days=1)
    return {**_inherited(days, stack, day), **dict.fromkeys(fixed & set(stack.wheels))}


def _inherited(days: dict[str, date], stack: Solved, day: date) -> dict[str, date]:
    """Return the days that are later than `day`, each also given to all that its package needs."""
    limits = {name: late for name, late in days.items() if late > day}
    while inherited := {
        name: late
        for name, found in stack.wheels.items()
        if (late := max((limits.get(parent, day) for parent in found.needed_by), default=day)) > limits.get(name, day)
    }:
        limits |= inherited
    return limits
