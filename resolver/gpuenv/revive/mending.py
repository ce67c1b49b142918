"""Trying fixes for the imports that fail, a few times at most, and keeping only those that help."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gpuenv.backends.index.http import Http
from gpuenv.errors import GpuenvError, NotBuiltError
from gpuenv.install.installer import Installation
from gpuenv.model.brief import Brief, Fix
from gpuenv.progress import Progress
from gpuenv.resolve.parts.solution import Solution
from gpuenv.revive.fixes import Fixes, holds_in, leaving_out
from gpuenv.revive.proof import ImportResult
from gpuenv.wording import listing

MOST_TRIES = 4


@dataclass(frozen=True)
class Trial:
    """A lock that was installed, and how the imports went there."""

    solution: Solution
    installation: Installation
    imports: tuple[ImportResult, ...]

    @property
    def errors(self) -> dict[str, str]:
        """The error of each module that fails."""
        return {result.module.module: result.error for result in self.imports if result.has_failed}


@dataclass(frozen=True)
class Step:
    """One try at mending."""

    fixes: tuple[Fix, ...]
    kept: bool
    outcome: str
    """What came of it, as a sentence."""


class Mender:
    def __init__(
        self,
        solve: Callable[[Brief, Solution], Solution],
        install: Callable[[Solution], Trial],
        http: Http,
        progress: Progress,
    ) -> None:
        """`solve` keeps the versions of an earlier lock. `install` also writes the lock and tries the imports."""
        self._solve, self._install, self._http, self._progress = solve, install, http, progress
        self._tried: set[str] = set()
        self._installed: Trial | None = None
        self.steps: list[Step] = []

    def install_and_mend(self, brief: Brief, first: Solution) -> Trial:
        """Return the best trial that fixes can reach from a solution, and leave it installed."""
        brief, best = self._install_what_builds(brief, first)
        self._installed = best
        while len(self.steps) < MOST_TRIES and (fixes := self._next_fixes(best)):
            for fix in fixes:
                self._progress.notice(f"Trying {fix.spec}, as {fix.reason}")
            with_fixes = replace(brief, fixes=(*brief.fixes, *fixes))
            trial, outcome = self._try(with_fixes, fixes, best)
            self.steps.append(Step(fixes, trial is not None, outcome))
            self._progress.notice(outcome)
            if trial:
                brief, best = with_fixes, trial
        return best if best is self._installed else self._install(best.solution)

    def _install_what_builds(self, brief: Brief, solution: Solution) -> tuple[Brief, Trial]:
        """Install a solution, without any package that only an import has brought and that does not build."""
        while True:
            try:
                return brief, self._install(solution)
            except NotBuiltError as error:
                if len(self.steps) == MOST_TRIES or not (fixes := leaving_out(error.package, solution)):
                    raise
                self._progress.detail(str(error))
                outcome = f"{error.package} does not build, so {listing([fix.spec for fix in fixes])} is left out."
            self._progress.notice(outcome)
            self.steps.append(Step(fixes, True, outcome))
            brief = replace(brief, fixes=(*brief.fixes, *fixes))
            solution = self._solve(brief, solution)

    def _next_fixes(self, trial: Trial) -> tuple[Fix, ...]:
        """Return the first fix that has not been tried of each failure, but one for each package.

        After a try that was no good, they are tried one at a time, so that a bad one does not take the others with it.
        """
        fixes, chosen = Fixes(trial.solution, self._http), dict[str, Fix]()
        for failure in (result for result in trial.imports if result.has_failed):
            for fix in [fix for fix in fixes.of(failure) if fix.spec not in self._tried][:1]:
                chosen.setdefault(fix.spec.replace(">", "<").partition("<")[0], fix)
        is_careful = any(not step.kept for step in self.steps)
        batch = tuple(chosen.values())[: 1 if is_careful else None]
        self._tried |= {fix.spec for fix in batch if len(batch) == 1}
        return batch

    def _try(self, brief: Brief, fixes: Iterable[Fix], best: Trial) -> tuple[Trial | None, str]:
        """Return the trial with the fixes if it is better, and a sentence on what happened."""
        try:
            solution = self._solve(brief, best.solution)
            if not all(holds_in(solution.lock, fix.spec) for fix in fixes):
                return None, "That does not solve with the other packages."
            if solution.lock.builds[: len(best.solution.lock.builds)] != best.solution.lock.builds:
                return None, "That would move the framework."
            trial = self._installed = self._install(solution)
        except GpuenvError as error:
            return None, f"That does not work: {str(error).splitlines()[0]}"
        if broken := sorted(trial.errors.keys() - best.errors.keys()):
            return None, f"That breaks {listing(broken)}, so it is taken back."
        if _without_paths(trial.errors.values()) == _without_paths(best.errors.values()):
            return None, "That changes nothing, so it is taken back."
        cured = sorted(best.errors.keys() - trial.errors.keys())
        return trial, f"That mends {listing(cured)}." if cured else "That gets further."


def _without_paths(errors: Iterable[str]) -> list[str]:
    """Return errors without the files that they name, since each environment has a folder of its own."""
    return [re.sub(r"/\S+", "", error) for error in errors]
