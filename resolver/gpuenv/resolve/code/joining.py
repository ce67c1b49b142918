"""Adding what the code needs to a request that has solved, so that an import never moves a pin or costs the lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.threads import side_by_side
from gpuenv.lock.lock import Lock
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.model.versions import versions_named
from gpuenv.project.code.modules import is_known
from gpuenv.project.code.values import Code, CodeReport, Need, Use, Wanted
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.remarks import Change
from gpuenv.resolve.code.bounds import broken_by, gpu_is_to_blame, is_left_over, live, with_bound
from gpuenv.resolve.code.contents import Contents
from gpuenv.resolve.code.wanted import (
    SECOND_FRAMEWORK,
    lacking,
    second_frameworks,
    why_not_tried,
    why_too_costly,
)
from gpuenv.resolve.refusals.reasons import why_none_eligible
from gpuenv.resolve.repair.loop import solve_and_repair
from gpuenv.resolve.repair.outcome import Outcome
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.wording import listing

Step = Use | Wanted
"""One thing to add to a request: the bound that a use needs, or a package."""


@dataclass(frozen=True)
class Joined:
    search: Search
    solved: Solved
    lock: Lock
    changes: list[Change]
    """The changes to the project's pins, with the versions that they have ended at."""
    report: CodeReport
    fatal: list[Use]
    """The uses of what was removed on the way to the releases that run on the GPU."""


def join_code(code: Code, draft: Draft, first: tuple[Search, Solved, Lock], changes: Sequence[Change]) -> Joined:
    """Return the lock that suits the code best. `first` is the solution for the draft, after those changes to it."""
    return _Joiner(code, draft, first, changes).run(draft.imported)


class _Joiner:
    def __init__(self, code: Code, draft: Draft, first: tuple[Search, Solved, Lock], changes: Sequence[Change]):
        self._code, self._asked, self._changes = code, draft.request, changes
        self._search, self._solved, self._lock = first
        self._first_lock, self._context = self._lock, self._search.context
        self._request = self._lock.request
        self._moved = {change.name for change in changes if change.after}
        self._uses = live(code.uses, draft.request)
        self._taken: list[Step] = []
        self._with_second_framework: set[str] = set()
        self._reasons = dict(draft.unwanted)
        """Why each step that could not be taken failed, by the spec that it adds."""

    def run(self, added_before: Sequence[Wanted]) -> Joined:
        # A step may bring a package that needs a bound, or take away one that only another had brought.
        while steps := self._next_steps():
            self._take([step for step in steps if self._may_move_the_stack(step)] or steps)
        lock, contents = self._lock, Contents(self._lock)
        absent = [each for each in self._code.imports if not contents.has_module(each.module)]
        report = CodeReport(
            self._code,
            added=tuple(step for step in (*added_before, *self._taken) if isinstance(step, Wanted)),
            missing=tuple(replace(each, reason=self._reasons.get(each.spec, "")) for each in self._still_lacking()),
            optional=tuple(each for each in absent if not each.need),
            unknown=tuple(each for each in absent if each.need and not is_known(each.module)),
            bounds=self._tightest_bounds(),
            broken=tuple(broken_by(lock, self._code.uses)),
        )
        return Joined(
            self._search,
            self._solved,
            lock,
            list(map(self._brought_up_to_date, self._changes)),
            report,
            self._fatal_uses(),
        )

    def _still_lacking(self) -> list[Wanted]:
        return [each for each in lacking(self._code, self._lock) if each.spec not in map(_spec, self._taken)]

    def _next_steps(self) -> list[Step]:
        done = {*self._reasons, *map(_spec, self._taken)}
        bounds = {_spec(use): use for use in reversed(broken_by(self._lock, self._uses)) if _spec(use) not in done}
        wanted = [each for each in lacking(self._code, self._lock) if each.spec not in done]
        reasons = side_by_side(lambda each: why_not_tried(each, self._context), wanted)
        self._reasons |= {each.spec: reason for each, reason in zip(wanted, reasons, strict=True) if reason}
        wanted = [each for each in wanted if each.spec not in self._reasons]
        required = {each.spec for each in wanted if each.need == Need.REQUIRED}
        for framework, specs in second_frameworks(wanted, self._solved, self._context).items():
            self._with_second_framework |= specs
            # A framework that the code does not itself require is too much to bring for a package's sake.
            self._reasons |= dict.fromkeys(specs - required if framework in required else specs, SECOND_FRAMEWORK)
        return [*bounds.values(), *(each for each in wanted if each.spec not in self._reasons)]

    def _may_move_the_stack(self, step: Step) -> bool:
        """Return whether another Python or another build of the framework may be taken for a step's sake."""
        return isinstance(step, Use) or (step.need == Need.REQUIRED and step.spec not in self._with_second_framework)

    def _solve_on_the_same_stack(self, request: Request) -> Outcome:
        choice = replace(self._search.choice, pythons=(self._lock.python,))
        search = Search(request, self._search.context, self._search.framework, choice)
        solved = search.run([build for build in self._solved.builds if build.framework == search.framework] or None)
        return solve_and_repair(request, search.context, (search, solved)) if solved else Outcome(search)

    def _take(self, steps: Sequence[Step]) -> None:
        """Add as many of the steps as solve. Where they do not solve together, the earlier ones win."""
        self._context.progress.step(f"Adding what the code needs: {listing(list(map(_spec, steps)))}")
        request = self._with(steps)
        is_free = self._may_move_the_stack(steps[0])
        outcome = solve_and_repair(request, self._context) if is_free else self._solve_on_the_same_stack(request)
        costly, cost = self._cost_of(steps, outcome.lock) if outcome.lock else ([], None)
        if outcome.solved and outcome.lock and not cost:
            self._request, self._search, self._solved = request, outcome.search, outcome.solved
            self._lock = outcome.lock
            self._taken += steps
            return
        if len(steps) == 1:
            self._reasons[_spec(steps[0])] = cost or _why_it_fails(steps[0], outcome)
            return
        suspects = costly if cost else [step for step in steps if _name(step) in _blamed(outcome)]
        if not 0 < len(suspects) < len(steps):
            suspects = list(steps[len(steps) // 2 :])
        self._take([step for step in steps if step not in suspects])
        self._take(suspects)

    def _with(self, steps: Sequence[Step]) -> Request:
        request = self._request
        for name in {step.package for step in steps if isinstance(step, Use)} & self._moved:
            request = request if name in map(_name, self._taken) else self._freed(name, request)
        for step in steps:
            name, spec = _name(step), _spec(step)
            request = replace(request, origins={name: step.origin} | request.origins)
            if isinstance(step, Use):
                request = with_bound(request, step)
            elif spec.startswith(CONDA_PREFIX):
                request = replace(request, conda=(*request.conda, name))
            else:
                request = replace(request, requirements=(*request.requirements, Requirement(spec)))
        return request

    def _freed(self, name: str, request: Request) -> Request:
        """Return the request with a pin that has had to move free to move elsewhere, though never below its start."""
        request = replace(request, python=None) if "python" in self._moved else request
        start = min(versions_named(self._asked.specifier(name)), default=None)
        return request.with_specifier(name, f">={start}" if start else "")

    def _fatal_uses(self) -> list[Use]:
        """Return the uses that the GPU has made the lock go past. A package that only an import brought has none."""
        declared = Contents(self._first_lock)
        broken = [use for use in broken_by(self._lock, self._uses) if use.is_removed and declared.has(use.package)]
        fatal = {
            spec
            for spec, use in {_spec(use): use for use in broken}.items()
            if not is_left_over(use, self._uses, self._asked, self._context)
            and (use.package in self._moved or gpu_is_to_blame(use, self._uses, self._asked, self._context))
        }
        return [use for use in broken if _spec(use) in fatal]

    def _cost_of(self, steps: Sequence[Step], lock: Lock) -> tuple[list[Step], str | None]:
        """Return the steps that may not be worth what they have done to the lock, and a clause on what that is."""
        if [build.version for build in lock.builds] != [build.version for build in self._lock.builds]:
            uses = (step for step in steps if isinstance(step, Use))
            if left_over := [use for use in uses if is_left_over(use, self._uses, self._asked, self._context)]:
                return [*left_over], "it would move the framework"
        deferred: list[Step] = [step for step in steps if isinstance(step, Wanted) and step.need == Need.DEFERRED]
        return deferred, why_too_costly(self._lock, lock, self._context) if deferred else None

    def _tightest_bounds(self) -> tuple[Use, ...]:
        uses = [step for step in self._taken if isinstance(step, Use)]
        uses.sort(key=lambda use: Version(use.versions.lstrip("<>=")))
        ceilings = {use.package: use for use in reversed(uses) if use.is_removed}
        return (*ceilings.values(), *{use.package: use for use in uses if not use.is_removed}.values())

    def _brought_up_to_date(self, change: Change) -> Change:
        version = Contents(self._lock).version(change.name)
        if not (change.after and version) or version == Contents(self._first_lock).version(change.name):
            return change
        is_python = change.name == "python"
        return replace(change, after=f"Python {self._lock.python}" if is_python else f"{change.name}=={version.public}")


def _spec(step: Step) -> str:
    return step.spec if isinstance(step, Wanted) else step.package + step.versions


def _name(step: Step) -> str:
    return step.spec.removeprefix(CONDA_PREFIX) if isinstance(step, Wanted) else step.package


def _blamed(outcome: Outcome) -> set[str]:
    """Return the packages that have a part in a failure."""
    if outcome.unfit:
        return {outcome.unfit.package.name, *outcome.unfit.users}
    return {name for conflict in outcome.search.conflicts.values() for name in (*conflict.names, conflict.package)}


def _why_it_fails(step: Step, outcome: Outcome) -> str:
    search = outcome.search
    if outcome.unfit:
        return f"{outcome.unfit.package} {outcome.unfit.obstacle.text}"
    if search.framework and not search.builds.eligible:
        return why_none_eligible(search).splitlines()[-1].removesuffix(".")
    others = [name for name in search.request.names() if name in _blamed(outcome) and name != _name(step)]
    return f"no release of it solves with {listing(others or ['the rest'])}"
