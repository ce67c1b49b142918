"""The least change that runs: another CUDA build, then the nearest release, then Python, then the other pins."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from packaging.version import Version

from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict, Needs
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import lower_bounds, steps_from, versions_named
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.relax.pins import Fitting, built_for, limited_names, unpinned
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Attempt, Solved
from gpuenv.rules.ranking import cuda_distance, suits_gpus


@dataclass(frozen=True)
class Relaxed:
    stack: Solved
    reasons: dict[str, str]
    """Why each package had to move or go, the frameworks aside."""
    search: Search
    """The search for the request before the change, with all that had to be added to it."""


def loosened(request: Request, firm: set[str]) -> Request:
    """Return the request with no pin but the firm ones. Its lower bounds stay."""
    return replace(
        unpinned(request, set(limited_names(request)) - firm),
        python=request.python if "python" in firm else str(lower_bounds(request.python_specifier)) or None,
        cuda=request.cuda if "cuda" in firm else None,
    )


def relax(search: Search, firm: set[str]) -> Relaxed | None:
    """Return the least change to a search's request that solves, or None if it fails whatever its versions."""
    outcome = _LeastChange(search, firm).find()
    if isinstance(outcome, Needs):
        choice = search.choice.adding(outcome.addition, search.asked)
        return relax(Search(search.asked, search.context, choice=choice), firm)
    return outcome


class _LeastChange:
    def __init__(self, search: Search, firm: set[str]) -> None:
        self._search, self._request, self._context, self._firm = search, search.request, search.context, firm
        self._loose = Search(loosened(search.request, firm), search.context)
        self._steps = cache(self._count_steps)

    def find(self) -> Relaxed | Needs | None:
        for number, attempt in enumerate(self._attempts()):
            # The first nearly always fits, and then one solve is enough.
            if number == 0 and not isinstance(outcome := self._fit(attempt, solvable=False), Conflict):
                return outcome
            # The search remembers what fails whatever the pins, and then refuses its like at once.
            loose = self._loose.solve(attempt)
            outcome = self._fit(attempt, solvable=True) if isinstance(loose, Solved) else loose
            if not isinstance(outcome, Conflict):
                return outcome
        return None

    def _fit(self, attempt: Attempt, *, solvable: bool) -> Relaxed | Needs | Conflict:
        self._context.progress.step(f"Fitting the pins: solving {attempt}")
        request, reasons = self._request_for(attempt)
        fitting = Fitting(replace(attempt, request=request), {*request.frameworks(), *self._firm}, self._context)
        outcome = fitting.run(solvable=solvable)
        return Relaxed(outcome, reasons | fitting.reasons, self._search) if isinstance(outcome, Solved) else outcome

    def _attempts(self) -> Iterator[Attempt]:
        every = [attempt for _, attempt in self._loose.attempts()]
        costs = {builds: self._cost(builds) for builds in {attempt.builds for attempt in every}}
        python_cost = cache(self._python_cost)
        every.sort(key=lambda attempt: costs[attempt.builds])
        for _, tier in groupby(every, lambda attempt: costs[attempt.builds]):
            by_python = sorted(tier, key=lambda attempt: python_cost(attempt.python))
            yield from (attempt for attempt in by_python if not self._search.wheels.rules_out(attempt.python))

    def _cost(self, builds: tuple[Build, ...]) -> tuple[bool, int, bool, int]:
        request, suits = self._request, all(suits_gpus(build, self._context.targets) for build in builds)
        steps = sum(self._steps(build.framework)[build.version] for build in builds)
        cuda = max((build.cuda for build in builds), default=None)
        if steps or not cuda or request.allows_cuda(cuda):
            return bool(steps) and not suits, steps, False, 0
        return False, 0, not suits, 1 + cuda_distance(cuda, Release.parse(f"{request.cuda}.0"))

    def _count_steps(self, name: str) -> dict[Version, int]:
        """Return how far each release of a framework is from one that was meant. Going back is a little further."""
        request = self._request
        published = self._context.published(name, request)
        for_any_cuda = replace(request, cuda=None)
        anchors = {build.version for build in published if BY_NAME[name].admits(build, for_any_cuda)}
        anchors = anchors or {b.version for b in published if request.specifier(name).contains(b.version, True)}
        anchors = anchors or versions_named(request.specifier(name))
        steps = steps_from(anchors, (build.version for build in published))
        return {build.version: 2 * steps(build.version)[0] + steps(build.version)[1] for build in published}

    def _python_cost(self, python: Release) -> tuple[int, int, int]:
        """Return how many pins lack a wheel, how far the Python has to move, and how much would come too late."""
        wheels, day = self._search.wheels, self._context.last_day(self._request)
        allowed = [minor for minor in range(30) if self._request.allows_python(Release(3, minor))] or [0]
        distance = min(abs(python.minor - minor) for minor in allowed)
        return len(wheels.lacking(python)), distance, len(wheels.late(python, day)) if day else 0

    def _request_for(self, attempt: Attempt) -> tuple[Request, dict[str, str]]:
        """Return the request as it must be for the attempt's builds and Python, and why each companion has moved."""
        request, reasons = self._request.on(attempt.python, self._context.platform), {}
        for build in attempt.builds:
            framework = BY_NAME[build.framework]
            if not request.specifier(build.framework).contains(build.version, True):
                request = request.with_specifier(build.framework, f"=={build.version}")
            if not request.allows_cuda(build.cuda):
                request = replace(request, cuda=None)
            for name in filter(request.specifier, framework.companions):
                alone = request.with_specifiers({other: "" for other in framework.companions if other != name})
                if not framework.admits(build, alone):
                    request = unpinned(request, [name])
                    reasons[name] = built_for(build)
        python = request.python if request.allows_python(attempt.python) else str(attempt.python)
        return replace(request, python=python), reasons
