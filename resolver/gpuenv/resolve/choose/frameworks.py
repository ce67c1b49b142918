"""Which frameworks a request needs, and which of their builds to offer uv. Each answer may show more."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement

from gpuenv.backends.problems import WheelProblem
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.model.addition import Addition, needed_by, with_additions
from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.registry import implied_frameworks
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.choose.questions import Answer, chosen_by_uv, limits_of, question
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.failures import DeadEnd, is_proof, narrowed
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings


class OpenFrameworks:
    def __init__(self, request: Request, context: Context) -> None:
        self._asked, self._context = request, context
        self._names = chosen_by_uv(request)
        self.dependents: set[str] = set()
        """The named packages that need a framework."""
        self.wheels_first = False
        """Whether one of them is compiled against a framework's wheel."""
        self.no_newer_than_locked = bool(context.previous.builds) and context.previous.upgraded.isdisjoint(self._names)
        """Only `--upgrade` asks for a newer framework than an earlier lock's. An older one stays allowed, because a
        package whose recent releases want that has only an ancient release that accepts the locked one."""
        self.additions: tuple[Addition, ...] = ()
        """The frameworks that are needed and not named."""
        self.dead_ends: list[DeadEnd] = []
        """The Pythons on which no releases of the named packages solve."""
        self._failed: dict[tuple[str, ...], Conflict] = {}
        """For some constraints, the conflict on the Python that was last asked in full."""
        known = context.previous.needed_frameworks.get(request) or implied_frameworks(request)
        self._add(list({each.name: each for each in (*context.repairs.frameworks, *known)}.values()))

    def _add(self, additions: Sequence[Addition]) -> None:
        self.additions += tuple(additions)
        request, context = with_additions(self._asked, self.additions), self._context
        self.candidates = {name: Candidates(request, context, name) for name in request.frameworks()}
        # Most packages that bring a framework bring torch, and then it saves a question to have offered its builds.
        self.likeliest = next(iter(self.candidates.values()), None) or Candidates(request, context, "torch")

    def allowed(self, python: Release) -> dict[str, list[Build]]:
        """Return the eligible builds for a Python of each framework that is known to be needed, best first."""
        allowed = {}
        for name, candidates in self.candidates.items():
            builds = [build for build in candidates.eligible if python in build.pythons]
            if self.wheels_first and any(build.is_wheel for build in candidates.eligible):
                builds = [build for build in builds if build.is_wheel]
            locked = self._context.previous.version_of(name) if self.no_newer_than_locked else None
            allowed[name] = [build for build in builds if locked and build.version <= locked] or builds
        return allowed

    def ask(self, python: Release, constraints: Sequence[str]) -> Answer | Conflict | None:
        """Ask until an answer keeps to what it shows to be allowed. None means that a framework has no build."""
        asked = None
        while (allowed := self.allowed(python)) != asked and all(allowed.values()):
            self._context.progress.step(f"Choosing the releases for Python {python}")
            offered = allowed or {"torch": [build for build in self.likeliest.eligible if python in build.pythons]}
            problem = question(self.likeliest, python, offered, constraints)
            if isinstance(wheels := self._solve(problem), Conflict):
                if not (constraints or problem.dates):
                    self.dead_ends.append(DeadEnd(python, wheels, self._as_uv_saw_them(offered)))
                return wheels
            answer, asked = Answer(python, wheels), allowed
            self._learn(answer)
            if all(
                name in offered and answer.version(name) in [build.version for build in builds]
                for name, builds in self.allowed(python).items()
            ):
                return answer
        return None

    def _solve(self, problem: WheelProblem) -> dict[str, Resolved] | Conflict:
        """What has failed on one Python mostly fails on the next for the same reason, which is quick to check."""
        context, earlier = self._context, self._failed.pop(problem.constraints, None)
        part = narrowed(problem, earlier) if earlier else None
        if earlier and part and isinstance(found := context.wheels_or_conflict(part), Conflict) and is_proof(found):
            self._failed[problem.constraints] = earlier
            return found
        outcome = context.wheels_or_conflict(problem)
        if isinstance(outcome, Conflict) and is_proof(outcome):
            self._failed[problem.constraints] = outcome
        return outcome

    def _as_uv_saw_them(self, offered: dict[str, list[Build]]) -> list[Build]:
        """Return the builds that an offer stands for. Each release has the limits of its best build."""
        builds = [build for each in offered.values() for build in each]
        best = {(build.framework, build.version): limits_of(build, self.likeliest) for build in reversed(builds)}
        return [build for build in builds if limits_of(build, self.likeliest) == best[build.framework, build.version]]

    def _learn(self, answer: Answer) -> None:
        users = answer.dependents().intersection(self._names)
        self.dependents |= users
        self.wheels_first |= any(answer.is_compiled(name) and not is_addon(name) for name in users)
        if brought := {name: users for name, users in answer.frameworks().items() if name not in self.candidates}:
            self._add([needed_by(users, name, named=self._names) for name, users in brought.items()])
        self.presume_torch()

    def presume_torch(self) -> None:
        """Add torch beside the flags and packages that are of no use without a framework, if there is none."""
        request = self._asked
        flags = {"--cuda": request.cuda, "--nvcc": request.nvcc, "--torch-index": request.torch_index}
        users = [name for name in request.names() if name in settings("torch")["implied_extras"]]
        users += [flag for flag, value in (flags | {"--source": request.source != "auto"}).items() if value]
        if users and not (self.candidates or request.no_torch):
            self._add([Addition(Requirement("torch"), f"{users[0]} needs a framework", "presumed")])
