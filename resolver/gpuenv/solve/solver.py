"""The way in: a request and a fleet give a solution or a refusal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from gpuenv.errors import InputError
from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.progress import SILENT, Progress
from gpuenv.request.request import Request
from gpuenv.solve.alternatives import alternatives
from gpuenv.solve.clash import find_clash, project_of
from gpuenv.solve.context import Context, SolverName
from gpuenv.solve.groups import kinds_of, split_fleet
from gpuenv.solve.notes import warnings, why_not_newer
from gpuenv.solve.reasons import closest_misfit, why_none_eligible
from gpuenv.solve.refusal import Refusal
from gpuenv.solve.search import Search


@dataclass(frozen=True)
class Solution:
    lock: Lock
    why_not_newer: str | None
    """None if the build is of the newest release."""
    warnings: tuple[str, ...]


def solve(
    request: Request,
    fleet: Fleet,
    *,
    solver: SolverName = "rattler",
    offline: bool = False,
    progress: Progress = SILENT,
) -> Solution:
    """Find the best environment that runs on every machine of the fleet, or raise Refusal."""
    if solver not in get_args(SolverName):
        raise InputError(f"--solver must be rattler or libmamba, not {solver!r}.")
    return solve_in(Context(request, solver, offline, progress), request, fleet)


def solve_in(context: Context, request: Request, fleet: Fleet) -> Solution:
    context.progress.step("Reading the package indexes")
    search = Search(request, fleet.targets, context)
    if lock := search.run():
        return Solution(lock, why_not_newer(lock, search), tuple(warnings(lock)))
    context.progress.step("Looking for the nearest request that works")
    if len(kinds_of(fleet)) > 1 and (split := split_fleet(search.request, fleet, context)):
        raise split
    # A framework that cannot run on its own is a deeper cause than its not fitting the others.
    searches = (Search(search.request, fleet.targets, context, name) for name in search.request.frameworks()[1:])
    search = next((other for other in searches if search.runnable and not other.runnable), search)
    if not search.eligible:
        raise Refusal(why_none_eligible(search), alternatives(search, fleet, _addons_at_fault(search)))
    clash = find_clash(search)
    raise Refusal(clash.reason, alternatives(search, fleet, clash.specs))


def _addons_at_fault(search: Search) -> list[str]:
    beyond, misfit = search.addons.beyond_the_gpu(), closest_misfit(search)
    name = beyond[0] if beyond else misfit[1].name if misfit else None
    return [spec for spec in search.request.specs if project_of(spec) == name]
