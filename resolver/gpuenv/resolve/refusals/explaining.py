"""The search for a refusal's cause and offers, all of which has the budget of one solve."""

from __future__ import annotations

from collections.abc import Callable

from gpuenv.resolve.effort.budget import VARIABLE, GaveUp
from gpuenv.resolve.refusals.forward_compat import with_forward_compat
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.search import Search


def within_budget(explain: Callable[[], Refusal], search: Search) -> Refusal:
    """Return the refusal for a search that has ended without a lock. It says so if its own search was cut short."""
    budget = search.context.budget
    search.context.progress.step("Looking for the nearest request that works")
    with budget.afresh(shared=True):
        try:
            refusal, sought = with_forward_compat(explain(), search), "further requests that work"
        except GaveUp:
            refusal, sought = Refusal("No build that runs goes with all the requirements."), "those at fault"
        if not budget.ran_out:
            return refusal
    note = f"gpuenv gave up looking for {sought} after {budget.attempts} ({VARIABLE})."
    return Refusal(f"{refusal.reason}\n{note}", refusal.alternatives, refusal.groups)
