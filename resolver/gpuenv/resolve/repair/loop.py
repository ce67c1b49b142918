"""Choose, solve and examine, until every package of the lock can run or one is known not to."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.lock.lock import Lock
from gpuenv.model.request import Request
from gpuenv.resolve.choose.choices import choose_and_solve
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.budget import GaveUp
from gpuenv.resolve.effort.head_start import load_channels
from gpuenv.resolve.locking import make_lock
from gpuenv.resolve.parts.without_cuda import solve_without_cuda
from gpuenv.resolve.repair.clashes import Clashes
from gpuenv.resolve.repair.last_resorts import last_resorts
from gpuenv.resolve.repair.libraries import is_ruled_out, needs_of, unmet_needs
from gpuenv.resolve.repair.narrowing import Narrowing
from gpuenv.resolve.repair.outcome import Outcome, Unfit, users_of
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.eligibility import Cause, Obstacle

_ROUNDS = 8


def solve_and_repair(request: Request, context: Context, first: tuple[Search, Solved] | None = None) -> Outcome:
    """Return a lock whose packages all run, or why there is none. `first` is a solution to start from."""
    try:
        with context.budget.afresh():
            return (solve_without_cuda if context.cpu else _solve_for_gpus)(request, context, first)
    except GaveUp as refusal:
        return Outcome(Search(request, context), gave_up=refusal)


def _solve_for_gpus(request: Request, context: Context, first: tuple[Search, Solved] | None) -> Outcome:
    outcome = _repair(request, context, first)
    for resort in last_resorts(outcome.unfit, request, outcome.search.context) if outcome.unfit else ():
        again = _repair(request, context.with_repairs(resort.repairs), None)
        if again.lock and resort.accepts(again.lock):
            return again
    return outcome


def _repair(request: Request, context: Context, first: tuple[Search, Solved] | None) -> Outcome:
    narrowing = Narrowing(request, context)
    clashes = Clashes(narrowing)
    if not first:
        narrowing.look_ahead()
    if not (first or narrowing.is_hopeless):
        load_channels(request, narrowing.context)
    for _ in range(_ROUNDS):
        if narrowing.is_hopeless:
            break
        search, solved = first or choose_and_solve(request, narrowing.context)
        first = None
        lock = make_lock(solved, request, search.choice.additions, search.context) if solved else None
        if clashes.undo_failed_trial(lock):
            continue
        if solved and lock:
            if _is_sound(lock, solved, search, narrowing, clashes):
                return Outcome(search, solved, lock)
        elif narrowing.unfit or narrowing.repairs == context.repairs or not search.fits_the_machines:
            return Outcome(search, unfit=narrowing.unfit)
        else:
            # Only a solve without what was learnt beforehand shows whether that is to blame.
            narrowing.go_back_to(context.repairs)
    assert narrowing.unfit
    unfit = replace(narrowing.unfit, out_of_rounds=not narrowing.is_hopeless)
    return Outcome(Search(request, narrowing.context), unfit=unfit)


def _is_sound(lock: Lock, solved: Solved, search: Search, narrowing: Narrowing, clashes: Clashes) -> bool:
    """Return whether all is well with a lock. If not, learn what to do differently, the deepest faults first."""
    packages, were_expected = narrowing.by_importance(lock.gpu_packages), narrowing.repairs.expected
    narrowing.learn(expected=packages)
    if cannot_run := [package for package in packages if narrowing.why_not_on_targets(package)]:
        users_by_name = {package.name: users_of(package, lock) for package in cannot_run}
        # Once a named package has stepped back, it may need other packages than it does now.
        first = [each for each in cannot_run if users_by_name.keys().isdisjoint(users_by_name[each.name])]
        for package in first or cannot_run:
            narrowing.exclude_for_targets(package, lock, users_by_name[package.name])
        return False
    if users := [package for package in packages if package.needs_torch and not lock.build_of("torch")]:
        obstacle = Obstacle(Cause.OTHER_TORCH, "links torch, and no torch that runs on the GPU goes with the rest")
        narrowing.unfit = Unfit(users[0], obstacle, users_of(users[0], lock))
        narrowing.need_torch(users[0].name)
    if users or clashes.resolve(packages, set(map(str, were_expected)), lock, search):
        return False
    for need, package in unmet_needs(lock.platforms[0]).items():
        obstacle = Obstacle(Cause.OTHER_CUDA, f"needs {need}, which cannot be installed beside the rest")
        narrowing.unfit = Unfit(package, obstacle, users_of(package, lock))
        was_tried = set(map(str, packages)) == set(map(str, were_expected))
        narrowing.is_hopeless = was_tried or is_ruled_out(need, package, narrowing.repairs)
        return False
    # What was added for a release that is no longer there has to go.
    needed = {need for package in packages for need in needs_of(package)}
    added = {addition.name for addition in lock.additions if addition.kind == "library"}
    return all(each.need in needed or each.addition.name not in added for each in solved.plan.suppliers)
