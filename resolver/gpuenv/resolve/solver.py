"""The way in: a request and a fleet give a solution or a refusal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date

from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.remarks import ProjectReport
from gpuenv.project.specs.markers import about_markers, as_asked, cases
from gpuenv.resolve.context import Context, SolverName
from gpuenv.resolve.notes import warnings, why_not_newer
from gpuenv.resolve.previous import PreviousLock
from gpuenv.resolve.refusals.alternatives import alternatives, nvcc_alternatives
from gpuenv.resolve.refusals.clash import find_clash, project_of
from gpuenv.resolve.refusals.groups import kinds_of, split_fleet
from gpuenv.resolve.refusals.reasons import closest_mismatch, why_none_eligible
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.cutoff import about_dates, cutoff


@dataclass(frozen=True)
class Solution:
    lock: Lock
    why_not_newer: str | None
    """None if the build is of the newest release."""
    warnings: tuple[str, ...]
    cutoff: date | None = None
    """The day up to which releases were preferred for what is not pinned."""
    account: ProjectReport | None = None
    """For a project."""


def solve(
    request: Request,
    fleet: Fleet,
    *,
    solver: SolverName = "rattler",
    offline: bool = False,
    previous: Lock | None = None,
    upgrade: Iterable[str] = (),
    progress: Progress = SILENT,
) -> Solution:
    """Find the best environment that runs on every machine of the fleet, or raise Refusal.

    What `previous` has is kept where it can be, but for the packages named in `upgrade`.
    """
    return solve_in(Context(request, solver, offline, progress, PreviousLock.of(previous, upgrade)), request, fleet)


def solve_in(context: Context, request: Request, fleet: Fleet) -> Solution:
    context.progress.step("Reading the package indexes")
    failed = []
    for case in cases(request, fleet.targets[0].platform, context.previous.python):
        search = Search(case, fleet.targets, context)
        if lock := search.run():
            solution = solution_of(lock, search)
            notes = (*solution.warnings, *about_markers(request, case, lock.python, lock.platform))
            return replace(solution, lock=replace(lock, request=as_asked(request, case, lock.request)), warnings=notes)
        failed.append(search)
    raise refusal_of(failed[0], fleet)


def solution_of(lock: Lock, search: Search) -> Solution:
    day = cutoff(lock.builds, lock.request, search.context)
    notes = (*warnings(lock), *about_dates(lock, day, search.context))
    return Solution(lock, why_not_newer(lock, search), notes, day)


def refusal_of(search: Search, fleet: Fleet) -> Refusal:
    """For a search that has run and found nothing."""
    context = search.context
    context.progress.step("Looking for the nearest request that works")
    if len(kinds_of(fleet)) > 1 and (split := split_fleet(search.request, fleet, context)):
        return Refusal(split.reason, [*split.alternatives, *nvcc_alternatives(search, fleet)], groups=split.groups)
    # A framework that cannot run on its own is a deeper cause than its not fitting the others.
    searches = (Search(search.request, fleet.targets, context, name) for name in search.request.frameworks()[1:])
    search = next((other for other in searches if search.runnable and not other.runnable), search)
    if not search.eligible:
        return Refusal(why_none_eligible(search), alternatives(search, fleet, _addons_at_fault(search)))
    clash = find_clash(search)
    return Refusal(clash.reason, alternatives(search, fleet, clash.specs))


def _addons_at_fault(search: Search) -> list[str]:
    beyond, mismatch = search.addons.beyond_the_gpu(), closest_mismatch(search)
    name = beyond[0] if beyond else mismatch[1].name if mismatch else None
    return [spec for spec in search.request.specs if project_of(spec) == name]
