"""The last steps of a solve: the limit on dates, and then the releases that suit the project's pins."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.model.request import Request
from gpuenv.project.specs.markers import usable_pythons
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.dating import with_date_limit
from gpuenv.resolve.solve.stack import Solved, solve_stack
from gpuenv.resolve.solve.suiting.known_breaks import below_known_breaks, breaks_for, with_bounds_noted
from gpuenv.resolve.solve.suiting.old_series import in_old_series


def suited(stack: Solved, asked: Request, context: Context) -> Solved:
    """Return the stack with what is not pinned moved back in time. All are preferences, so this cannot fail."""
    if not context.project:
        return with_date_limit(stack, context)
    bounded = below_known_breaks(with_date_limit(_with_setuptools_of_the_day(stack, context), context), context)
    bounded = _on_an_older_python(bounded, asked, context) or bounded
    return with_bounds_noted(in_old_series(bounded, context), context)


def _with_setuptools_of_the_day(stack: Solved, context: Context) -> Solved:
    """Let the solve for the date bound conda's setuptools too, which most projects would need one more solve for."""
    day = context.last_day(stack.attempt.request)
    later = (each for each in breaks_for(stack, context) if each.name == "setuptools" and day and day < each.day)
    bounds = tuple(each.bound for each in later if each.can_be_avoided(stack.attempt.python, stack, context))
    return replace(stack, attempt=replace(stack.attempt, bounds=bounds))


def _on_an_older_python(stack: Solved, asked: Request, context: Context) -> Solved | None:
    """Return the same builds on the newest Python that has a release before a break, if this one has none."""
    attempt, wheels = stack.attempt, Availability(asked, context)
    breaks = [each for each in breaks_for(stack, context) if each.is_in(stack)]
    forced = [each for each in breaks if not each.can_be_avoided(attempt.python, stack, context)]
    if not forced or context.previous.python or not asked.allows_python(attempt.python):
        return None
    for python in usable_pythons(asked):
        if python > attempt.python or not all(python in build.pythons for build in attempt.builds):
            continue
        is_same_request = asked.on(python, context.platform) == asked.on(attempt.python, context.platform)
        avoidable = [each for each in forced if each.can_be_avoided(python, stack, context)]
        if avoidable == forced and is_same_request and not wheels.lacking(python):
            other = solve_stack(replace(attempt, python=python, floors=(), dates=None, bounds=()), context)
            if not isinstance(other, Solved):
                return None
            other = below_known_breaks(with_date_limit(other, context), context)
            return other if sum(each.is_in(other) for each in breaks) < len(breaks) else None
    return None
