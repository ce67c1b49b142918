"""Narrowing a request from one solve to the next: which releases are excluded, and which are expected."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.uv.families import families, has_other_members
from gpuenv.binaries.catalog import is_catalogued
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.build import PYPI
from gpuenv.model.gpu_facts import Evidence, GpuFacts
from gpuenv.model.names import pypi_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.resolve.choose.questions import chosen_by_uv
from gpuenv.resolve.context import Context
from gpuenv.resolve.locking import cpu_will_do
from gpuenv.resolve.repair.outcome import Unfit
from gpuenv.resolve.repair.releases import Judge, Releases
from gpuenv.resolve.repair.state import Repairs
from gpuenv.rules.eligibility import Cause
from gpuenv.rules.verdict import GpuPackage


class Narrowing:
    """The context of the next solve, and the ways to add to what it knows."""

    def __init__(self, request: Request, context: Context) -> None:
        self.request, self.context = request, context
        self.targets, self.policy = context.targets, request.policy
        self.unfit: Unfit | None = None
        """The package for whose sake the request was last narrowed."""
        self.is_hopeless = False
        """True once another solve cannot help that package."""

    def go_back_to(self, repairs: Repairs) -> None:
        """Forget whatever was learnt after some repairs."""
        self.context, self.is_hopeless = self.context.with_repairs(repairs), False

    @property
    def repairs(self) -> Repairs:
        return self.context.repairs

    def learn(self, **changes: object) -> None:
        self.context = self.context.with_repairs(replace(self.repairs, **changes))  # type: ignore[arg-type]

    def look_ahead(self) -> None:
        """Learn what an earlier lock and the catalog say of the named packages, so that most need one solve."""
        request, context = self.request, self.context
        expected = {package.name: package for package in context.previous.gpu_packages}
        for name in filter(is_catalogued, chosen_by_uv(request)):
            if cpu_will_do(name, request):
                continue
            model = GpuPackage(name, "0", GpuFacts(libraries=(), source=PYPI))
            releases = Releases(model, None, self.why_not_on_targets, request, context)
            releases.judge_the_catalogued()
            if releases.exclusion.reasons:
                self.learn(exclusions=self.repairs.exclusions | {name: releases.exclusion})
            wanted = [each for each in releases.fitting if each.version in request.specifier(name)]
            if wanted and not context.last_day(request, name):
                expected.setdefault(name, wanted[0])
            elif not wanted and (refused := releases.newest_refused(request.specifier(name))):
                self.exclude_for_targets(refused, None, ())
        self.learn(expected=self.by_importance(list(expected.values())))

    def by_importance(self, packages: Sequence[GpuPackage]) -> tuple[GpuPackage, ...]:
        """Return the packages with those that were named first, in their order."""
        names = self.request.names()
        return tuple(sorted(packages, key=lambda each: ([*names, each.name].index(each.name), each.name)))

    def why_not_on_targets(self, package: GpuPackage) -> str | None:
        obstacle = package.obstacle_beside_any_stack(self.targets, self.policy)
        return obstacle.text if obstacle else None

    def exclude_for_targets(self, package: GpuPackage, lock: Lock | None, users: tuple[str, ...]) -> None:
        obstacle = package.obstacle_beside_any_stack(self.targets, self.policy)
        assert obstacle
        unfit = Unfit(package, obstacle, users)
        if lock and not package.is_wheel:
            self._exclude_from_conda(unfit, lock)
            return
        # A release before the one whose CUDA predates the card has nothing for it either, nor does a later need less.
        older = not (obstacle.cause == Cause.GPU_TOO_NEW and package.predates(self.targets))
        self.step(unfit, self.why_not_on_targets, lock.python if lock else None, older=older, newer=True)

    def _exclude_from_conda(self, unfit: Unfit, lock: Lock) -> None:
        """Exclude the one release. A build for the CPU must not take its place."""
        locked = next(p for p in lock.managed_by("conda") if pypi_name(p.name) == unfit.package.name)
        constraint = f"{locked.name} !={locked.version}" + " *cuda*" * ("cuda" in locked.build)
        self.learn(conda_exclusions=(*self.repairs.conda_exclusions, constraint))
        self.unfit = unfit

    def step(self, unfit: Unfit, judge: Judge, python: Release | None, *, older: bool, newer: bool) -> None:
        """Exclude a package's release and its like, and expect the best that is left."""
        package, wanted = unfit.package, self.request.specifier(unfit.package.name)
        releases = Releases(package, python, judge, self.request, self.context)
        if not self.request.url(package.name):
            releases.step_from(Version(package.version), unfit.obstacle.text, older=older, newer=newer)
            self.learn(exclusions=self.repairs.exclusions | {package.name: releases.exclusion})
        left = [each for each in releases.fitting if wanted.contains(each.version, prereleases=True)]
        others = (each for each in self.repairs.expected if each.name != package.name)
        self.learn(expected=self.by_importance([*others, *left[:1]]))
        if not self.is_hopeless:
            self.unfit = replace(unfit, others=len(releases.fitting), unread=releases.passed_over)
            # Where a family is asked for by its plain name, the next solve turns to another member.
            may_be_replaced = has_other_members(package.name) and (
                package.name in families() or package.name not in self.request.names()
            )
            # NVIDIA's wheels have one name for each CUDA too, and an earlier release of their user may take another.
            may_be_replaced |= package.evidence == Evidence.DECLARED and package.name not in self.request.names()
            is_exhausted = releases.exclusion.leaves_none_of(wanted) and not may_be_replaced
            self.is_hopeless = bool(self.request.url(package.name)) or is_exhausted

    def need_torch(self, user: str) -> None:
        self.learn(frameworks=(Addition(Requirement("torch"), f"{user} links it"),))
