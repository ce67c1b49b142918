"""What a refusal says of `--forward-compat`: that it would help, or why it did not."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.model.machine.cuda_compat import PACKAGE
from gpuenv.resolve.refusals.alternatives import MOST_OFFERS, what_runs
from gpuenv.resolve.refusals.refusal import Alternative, Refusal
from gpuenv.resolve.repair.loop import solve_and_repair
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.cuda_compat import why_no_newer_release, why_not_served


def with_forward_compat(refusal: Refusal, search: Search, *, has_all_pins: bool = False) -> Refusal:
    """Return the refusal with the flag as its first offer, or with the reasons why the flag was of no use.

    `has_all_pins` says that the search is for a project as it stands, so that the offer needs no `--relax`.
    """
    if search.context.cpu:
        return refusal
    offers = list(refusal.alternatives)
    if found := _offer(search, relax=not has_all_pins):
        offers = [found, *(offers if refusal.groups else offers[: MOST_OFFERS - 1])]
    too_old = why_no_newer_release(search.context) if PACKAGE in refusal.reason else ()
    return Refusal("\n".join([refusal.reason, *too_old, *why_not_served(search.context)]), offers, refusal.groups)


def _offer(search: Search, *, relax: bool) -> Alternative | None:
    """Return the request just as it is but for the flag, if that solves."""
    request = replace(search.asked, forward_compat=True)
    context = search.context.for_request(request)
    if context.targets == search.context.targets or not (lock := solve_and_repair(request, context).lock):
        return None
    brief = context.project.brief if context.project else None
    args = (replace(brief, given=replace(brief.given, forward_compat=True), relax=relax) if brief else request).args()
    what = f"With NVIDIA's cuda-compat in place of the driver's libcuda: {what_runs(lock, request)}"
    return Alternative(what, (*args, *context.fleet.args()), solved=True)
