"""The machines, sources and solvers of one run. Each question is put to the sources and solvers once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.rattler_solver import RattlerSolver
from gpuenv.backends.conda.tools import tool_python
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.problems import AlsoNeeded, CondaProblem, CondaSolver, Unsatisfiable, WheelProblem
from gpuenv.backends.threads import SharedExitStack, in_background
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.backends.uv.sdists import SourceReader
from gpuenv.backends.uv.wheel_solver import WheelSolver
from gpuenv.binaries.examiner import Examiner
from gpuenv.errors import InputError
from gpuenv.host.fleet import Fleet
from gpuenv.model.brief import Brief
from gpuenv.model.build import CONDA_FORGE, Build
from gpuenv.model.machine.cuda_compat import CudaCompat
from gpuenv.model.machine.target import AnyTarget, CpuTarget, Target
from gpuenv.model.names import EVERYTHING
from gpuenv.model.outcome import Conflict
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.framework import Framework
from gpuenv.packages.registry import BY_NAME
from gpuenv.progress import Progress
from gpuenv.project.code.modules import confirmed_package_of
from gpuenv.resolve.effort.budget import Budget
from gpuenv.resolve.effort.failures import Failures
from gpuenv.resolve.parts.same_versions import with_same_versions
from gpuenv.resolve.previous import PreviousLock
from gpuenv.resolve.repair.state import Repairs
from gpuenv.resolve.solve.cuda_compat import at_best, may_help, published
from gpuenv.runtime.toolkits import machine_nvccs

SolverName = Literal["rattler", "libmamba"]
T = TypeVar("T")


@dataclass(frozen=True)
class ProjectHints:
    """What a project suggests without asking for it."""

    brief: Brief
    """The command that was given, which an offer has to keep to."""
    last_change: date | None = None
    """The day on which it last changed. It stands in for `--exclude-newer`."""
    cuda: Release | None = None
    """Builds for this CUDA, or near it, come first."""


class Context:
    def __init__(
        self,
        request: Request,
        fleet: Fleet,
        solver: SolverName,
        offline: bool,
        progress: Progress,
        kept: PreviousLock,
        cpu: CpuTarget | None = None,
        *,
        old_listings: bool = False,
    ) -> None:
        """Only the sources that the request names matter here, so other requests on them can share a context.

        It is for the fleet's GPUs, or with `cpu`, for those of its machines without one.
        """
        if solver not in get_args(SolverName):
            raise InputError(f"--solver must be rattler or libmamba, not {solver!r}.")
        self.fleet, self.offline, self.progress, self.previous = fleet, offline, progress, kept
        self.cpu = cpu
        config, refresh = CondaConfig.load(), bool(kept.upgraded)
        channels = [config.channel(name) for name in (CONDA_FORGE, *request.channels)]
        self.channels = Channels(channels, config, offline=offline, refresh=refresh, old_listings=old_listings)
        self.http = Http(PipConfig.load(), offline=offline, refresh=refresh, logins=request.urls())
        self.histories = Histories(self.http)
        self.wheels = WheelSolver(
            self.http,
            self.histories,
            SourceReader(self.http, self._python, partial(confirmed_package_of, http=self.http), progress),
        )
        self.project: ProjectHints | None = None
        """The project's hints, in a run for `--from` or `--relax`."""
        self.examiner = Examiner(self.http, self.histories, progress, kept.facts)
        self.repairs = Repairs()
        self.forward_compat = request.forward_compat
        self.budget = Budget()
        self.head_start = SharedExitStack()
        """The runs of uv that only fill the cache. Closing it ends them."""
        self._failures = Failures()
        self._solver_name = solver
        self._answers: dict[Hashable, Any] = {}

    def for_fleet(self, fleet: Fleet) -> Context:
        """Return a context for other machines, which shares this one's sources and answers."""
        other = copy(self)
        other.fleet, other.repairs = fleet, Repairs()
        return other

    def for_request(self, request: Request) -> Context:
        """Return a context for a request that may differ in `--forward-compat`, which changes the targets."""
        other = self.for_fleet(self.fleet)
        other.forward_compat = request.forward_compat
        return other

    def with_repairs(self, repairs: Repairs) -> Context:
        """Return a context in which every question keeps to what the Repair stage has learnt."""
        other = copy(self)
        other.repairs = repairs
        return other

    @property
    def targets(self) -> tuple[Target, ...]:
        """The fleet's GPUs. With `--forward-compat`, each has the newest libcuda that one lock can give them all."""
        targets = () if self.cpu else self.fleet.targets
        if not (self.forward_compat and targets):
            return targets
        return self.once(("targets", targets), lambda: at_best(targets, self.cuda_compats))

    @property
    def cuda_compats(self) -> list[CudaCompat]:
        """The releases of cuda-compat to choose from. The channels are not asked if none could help."""
        return published(self.channels, self.fleet.targets) if may_help(self.fleet.targets) else []

    @property
    def machines(self) -> tuple[AnyTarget, ...]:
        return (self.cpu,) if self.cpu else self.targets

    @property
    def platform(self) -> str:
        return self.machines[0].platform

    @property
    def glibc(self) -> Release:
        return min(target.glibc for target in self.machines)

    @cached_property
    def machine_nvccs(self) -> dict[str, str]:
        """The path of each nvcc on this machine, by release."""
        return machine_nvccs()

    @cached_property
    def _conda(self) -> CondaSolver:
        if self._solver_name == "libmamba":
            from gpuenv.backends.conda.libmamba_solver import LibmambaSolver

            return LibmambaSolver(self.channels, self.progress)
        return RattlerSolver(self.channels)

    def last_day(self, request: Request, name: str | None = None) -> date | None:
        """Return the day up to which releases are preferred, for one package or for packages in general."""
        is_upgraded = not self.previous.upgraded.isdisjoint((name, EVERYTHING))
        return request.exclude_newer or (self.project.last_change if self.project and not is_upgraded else None)

    def _python(self, python: Release) -> Path:
        return tool_python(f"python-{python}", [f"python {python}.*"], self.channels, self.progress)

    def once(self, key: Hashable, ask: Callable[[], T]) -> T:
        """Return what `ask` gives, or what it gave earlier in this run for the same key."""
        if key not in self._answers:
            try:
                self._answers[key] = ask()
            except Unsatisfiable as refusal:
                self.progress.detail(str(refusal))
                self.progress.setback()
                if isinstance(key, WheelProblem):
                    self._failures.add(key, refusal.conflict)
                self._answers[key] = refusal
        answer: T = self._answers[key]
        if isinstance(answer, Unsatisfiable):
            raise answer
        return answer

    def solve_conda(self, problem: CondaProblem) -> list[Package]:
        problem = replace(problem, constraints=(*problem.constraints, *self.repairs.conda_exclusions))
        return with_same_versions(problem, self.previous.shared, self._solve_conda, self.channels)

    def _solve_conda(self, problem: CondaProblem) -> list[Package]:
        if problem.kept and self._solver_name == "libmamba":
            # libmamba cannot be given preferences, so it is held to what rattler is able to keep.
            same = set(self.once(problem, lambda: RattlerSolver(self.channels).solve(problem))) & set(problem.kept)
            pins = sorted(f"{package.name} =={package.version} {package.build}" for package in same)
            problem = replace(problem, constraints=(*problem.constraints, *pins), kept=())
        return self.once(problem, lambda: self._conda.solve(problem))

    def _with_repairs(self, problem: WheelProblem) -> WheelProblem:
        problem = replace(problem, exclusions=self.repairs.constraints)
        if self.cpu:
            excluded = tuple(sorted({*problem.excluded, *self.repairs.only_for_cuda}))
            problem = replace(problem, excluded=excluded, stand_ins=tuple(sorted(self.repairs.for_cpu.items())))
        return problem

    def solve_wheels(self, problem: WheelProblem) -> dict[str, Resolved]:
        problem = self._with_repairs(problem)
        return self.once(problem, lambda: self.wheels.solve(problem))

    def known_conflict(self, problem: WheelProblem) -> Conflict | None:
        """Return a conflict that uv has found before and that a problem has too. Asked, uv might name another."""
        return self._failures.recurring_in(self._with_repairs(problem))

    def wheels_or_conflict(self, problem: WheelProblem) -> dict[str, Resolved] | Conflict:
        """Return uv's answer, or any one of the reasons why there is none."""
        try:
            return self.known_conflict(problem) or self.solve_wheels(problem)
        except Unsatisfiable as failure:
            return failure.conflict

    def wheels_or_none(self, problem: WheelProblem) -> dict[str, Resolved] | None:
        """Return uv's answer, for a caller that does not ask why there is none."""
        with suppress(AlsoNeeded):
            outcome = self.wheels_or_conflict(problem)
            return None if isinstance(outcome, Conflict) else outcome
        return None

    def published(self, name: str, request: Request) -> list[Build]:
        """Return a framework's builds for this kind of machine on the request's sources, whatever their version."""
        key = (name, self.platform, request.source, request.torch_index)
        return self.once(key, lambda: self._read_published(BY_NAME[name], request))

    def _read_published(self, framework: Framework, request: Request) -> list[Build]:
        # rattler lets go of the interpreter while it loads the channels, which even the pip route needs for nvcc.
        wheels = self.wheel_builds(framework.name, request)
        self.releases("cuda-nvcc")
        conda = framework.conda_builds(self.channels, self.platform, for_gpu=not self.cpu)
        on_conda = [] if request.source == "pip" else list(conda)
        return [*wheels(), *on_conda]

    def wheel_builds(self, name: str, request: Request) -> Callable[[], list[Build]]:
        """Start to read those of a framework's builds that are wheels, and return a function that waits for them."""
        read = BY_NAME[name].cpu_wheel_builds if self.cpu else BY_NAME[name].wheel_builds

        def listed() -> list[Build]:
            return [] if request.source == "conda" else list(read(request, self.platform, self.http))

        key = ("wheels", name, self.platform, request.source, request.torch_index)
        return self.once(key, lambda: in_background(listed))

    def has_python(self, python: Release) -> bool:
        """Return whether the channels have a Python. They are not asked about that of the earlier lock."""
        return python == self.previous.python or python in self.releases("python")

    def releases(self, name: str) -> set[Release]:
        """Return the minor releases of a conda package that the channels have."""
        return self.once(("releases", name, self.platform), lambda: self.channels.minor_releases(name, self.platform))
