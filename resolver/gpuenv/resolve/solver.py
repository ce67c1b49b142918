"""The way in: a request and a fleet give a solution or a refusal."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import CpuTarget
from gpuenv.model.request import Request
from gpuenv.progress import SILENT, Progress
from gpuenv.project.specs.markers import about_markers, cases
from gpuenv.resolve.context import Context, SolverName
from gpuenv.resolve.held_back import held_back
from gpuenv.resolve.notes import warnings, why_not_newer
from gpuenv.resolve.parts.each_part import solve_each_part
from gpuenv.resolve.parts.refusals import refusal_without_gpu
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.previous import PreviousLock
from gpuenv.resolve.refusals.alternatives import alternatives, nvcc_alternatives
from gpuenv.resolve.refusals.clash import find_clash, project_of
from gpuenv.resolve.refusals.explaining import within_budget
from gpuenv.resolve.refusals.groups import kinds_of, split_fleet
from gpuenv.resolve.refusals.packages import refusal_for_package
from gpuenv.resolve.refusals.reasons import mismatches, why_none_eligible
from gpuenv.resolve.refusals.refusal import Refusal
from gpuenv.resolve.repair.loop import solve_and_repair
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.cuda_compat import with_needed_compat
from gpuenv.resolve.solve.cutoff import about_dates, cutoff
from gpuenv.resolve.solve.stack import Solved


def solve(
    request: Request,
    fleet: Fleet,
    *,
    solver: SolverName = "rattler",
    offline: bool = False,
    previous: Lock | None = None,
    upgrade: Iterable[str] = (),
    progress: Progress = SILENT,
    old_listings: bool = False,
) -> Solution:
    """Find the best environment that runs on every machine of the fleet, or raise Refusal.

    What `previous` has is kept where it can be, but for the packages named in `upgrade`. With `old_listings`, the
    conda builds to choose from are those that the cache lists, however long ago they were read.
    """

    def solve_part(brief: Brief, cpu: CpuTarget | None, kept: PreviousLock, _: Solution | None) -> Solution:
        context = Context(brief.given, fleet, solver, offline, progress, kept, cpu, old_listings=old_listings)
        with closing(context.head_start):
            return solve_in(context, brief.given)

    return solve_each_part(solve_part, Brief(given=request), fleet, previous, upgrade)


def solve_in(context: Context, request: Request) -> Solution:
    """Solve in a context that several requests can share, with the answers in it."""
    context.progress.step("Reading the package indexes")
    failed = []
    for case in cases(request, context.platform, context.previous.python):
        outcome = solve_and_repair(case, context)
        if outcome.solved and outcome.lock:
            lock = replace(outcome.lock, request=request)
            notes = about_markers(request, case, lock.python, lock.platform, context.fleet.platforms)
            return solution_of(lock, outcome.solved, outcome.search, notes)
        failed.append(outcome)
    for gave_up in filter(None, (each.gave_up for each in failed)):
        raise gave_up
    raise refusal_for_package(failed[0].unfit, failed[0].search) if failed[0].unfit else refusal_of(failed[0].search)


def solution_of(lock: Lock, solved: Solved, search: Search, notes: Iterable[str]) -> Solution:
    day = cutoff(search.request, search.context)
    if not lock.for_gpu:
        notes = (*about_dates(lock, day, search.context), *notes)
        return Solution(lock, None, notes, day)
    lock = with_needed_compat(lock, search.context)
    notes = (*warnings(lock, search), *about_dates(lock, day, search.context), *notes)
    return Solution(lock, why_not_newer(lock, search), notes, day, held_back=tuple(held_back(solved, search)))


def refusal_of(search: Search) -> Refusal:
    """Explain a search that has run and found nothing."""
    return within_budget(lambda: _refusal_of(search), search)


def _refusal_of(search: Search) -> Refusal:
    context = search.context
    if context.cpu:
        return refusal_without_gpu(search)
    if search.framework and len(kinds_of(context.fleet)) > 1 and (split := split_fleet(search)):
        return Refusal(split.reason, [*split.alternatives, *nvcc_alternatives(search)], groups=split.groups)
    # A framework that cannot run on its own is a deeper cause than its not fitting the others.
    others = (Search(search.asked, context, name, search.choice) for name in search.request.frameworks()[1:])
    search = next((other for other in others if search.builds.runnable and not other.builds.runnable), search)
    if search.builds.eligible if search.framework else search.fits_the_machines:
        reason, specs = find_clash(search)
        return Refusal(reason, alternatives(search, specs))
    mismatch = search.builds.addons.beyond_the_gpu() or next((each for _, each in mismatches(search)), None)
    specs = [spec for spec in search.request.specs if mismatch and project_of(spec) == mismatch.name]
    return Refusal(why_none_eligible(search), alternatives(search, specs))
