"""Choose, solve and examine, until every package of the lock can run or one is known not to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.uv.families import families, has_other_members
from gpuenv.binaries.catalog import is_catalogued
from gpuenv.graphs import reachable
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.build import FRAMEWORKS, PYPI
from gpuenv.model.gpu_facts import Evidence, GpuFacts
from gpuenv.model.names import conda_name, pypi_name, spec_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.model.versions import as_version, pin_of
from gpuenv.resolve.choose.choices import DEFAULT_TORCH, choose_and_solve
from gpuenv.resolve.choose.questions import chosen_by_uv
from gpuenv.resolve.context import Context
from gpuenv.resolve.locking import cpu_will_do, make_lock
from gpuenv.resolve.repair.libraries import needs_of, unmet_needs
from gpuenv.resolve.repair.releases import Judge, Releases
from gpuenv.resolve.repair.state import Repairs
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.eligibility import Cause, Obstacle
from gpuenv.rules.verdict import GpuPackage, Stack

_ROUNDS = 8


@dataclass(frozen=True)
class Unfit:
    """A package that stands in the way of a lock."""

    package: GpuPackage
    obstacle: Obstacle
    users: tuple[str, ...] = ()
    """The named packages that need it."""
    others: int = 0
    """How many of its other releases will do. The rest of the request accepts none of them."""
    unread: int = 0
    """How many of its releases were given up on without being examined."""
    out_of_rounds: bool = False


@dataclass(frozen=True)
class Outcome:
    search: Search
    """The last search. Its context has all that was learnt."""
    solved: Solved | None = None
    lock: Lock | None = None
    """These two are there if the request has a lock in which every package runs."""
    unfit: Unfit | None = None
    """It is there if the request has no lock for the sake of a GPU package."""


def solve_and_repair(request: Request, context: Context, first: tuple[Search, Solved] | None = None) -> Outcome:
    """Return a lock whose packages all run, or why there is none. `first` is a solution to start from."""
    return _Repair(request, context).run(first)


class _Repair:
    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context
        self._targets, self._policy = context.targets, request.policy
        self._unfit: Unfit | None = None
        """The package for whose sake the request was last narrowed."""
        self._is_hopeless = False
        self._two_cudas: set[str] = set()
        """The packages that get their own CUDA's libraries beside the stack's, as no other way was found."""
        self._trial: tuple[str, Repairs, Lock] | None = None
        """A package that has just stepped back to spare a second CUDA, with the repairs and the lock from before."""

    @property
    def _repairs(self) -> Repairs:
        return self._context.repairs

    def _learn(self, **changes: object) -> None:
        self._context = self._context.with_repairs(replace(self._repairs, **changes))  # type: ignore[arg-type]

    def run(self, first: tuple[Search, Solved | None] | None) -> Outcome:
        if not first:
            self._look_ahead()
        for _ in range(_ROUNDS):
            if self._is_hopeless:
                break
            search, solved = first or choose_and_solve(self._request, self._context)
            first = None
            lock = make_lock(solved, self._request, search.choice.additions, search.context) if solved else None
            if self._undo_failed_trial(lock):
                continue
            if solved and lock:
                if self._is_sound(lock, solved, search):
                    return Outcome(search, solved, lock)
            elif self._unfit or self._repairs == Repairs():
                return Outcome(search, unfit=self._unfit)
            else:
                # Only a solve without what was learnt beforehand shows whether that is to blame.
                self._context = self._context.with_repairs(Repairs())
        assert self._unfit
        unfit = replace(self._unfit, out_of_rounds=not self._is_hopeless)
        return Outcome(Search(self._request, self._context), unfit=unfit)

    def _look_ahead(self) -> None:
        """Learn what an earlier lock and the catalog say of the named packages, so that most need one solve."""
        request, context = self._request, self._context
        expected = {package.name: package for package in context.previous.gpu_packages}
        for name in filter(is_catalogued, chosen_by_uv(request)):
            if cpu_will_do(name, request):
                continue
            model = GpuPackage(name, "0", GpuFacts(libraries=(), source=PYPI))
            releases = Releases(model, None, self._why_not_on_targets, request, context)
            releases.judge_the_catalogued()
            if releases.exclusion.reasons:
                self._learn(exclusions=self._repairs.exclusions | {name: releases.exclusion})
            wanted = [each for each in releases.fitting if each.version in request.specifier(name)]
            if wanted and not context.last_day(request, name):
                expected.setdefault(name, wanted[0])
            elif not wanted and (refused := releases.newest_refused(request.specifier(name))):
                self._exclude_for_targets(refused, None, ())
        self._learn(expected=self._by_importance(list(expected.values())))

    def _by_importance(self, packages: Sequence[GpuPackage]) -> tuple[GpuPackage, ...]:
        """Return the packages with those that were named first, in their order."""
        names = self._request.names()
        return tuple(sorted(packages, key=lambda each: ([*names, each.name].index(each.name), each.name)))

    def _is_sound(self, lock: Lock, solved: Solved, search: Search) -> bool:
        """Return whether all is well with a lock. If not, learn what to do differently, the deepest faults first."""
        packages, were_expected = self._by_importance(lock.gpu_packages), self._repairs.expected
        self._learn(expected=packages)
        if cannot_run := [package for package in packages if self._why_not_on_targets(package)]:
            for package in cannot_run:
                self._exclude_for_targets(package, lock, _users(package, lock))
            return False
        if users := [package for package in packages if package.needs_torch and not lock.build_of("torch")]:
            obstacle = Obstacle(Cause.OTHER_TORCH, "links torch, and no torch that runs on the GPU goes with the rest")
            self._unfit = Unfit(users[0], obstacle, _users(users[0], lock))
            self._need_torch(users[0].name)
        if users or self._settle_clashes(packages, set(map(str, were_expected)), lock, search):
            return False
        for need, package in unmet_needs(lock.platforms[0]).items():
            obstacle = Obstacle(Cause.OTHER_CUDA, f"needs {need}, which cannot be installed beside the rest")
            self._unfit = Unfit(package, obstacle, _users(package, lock))
            self._is_hopeless = set(map(str, packages)) == set(map(str, were_expected))
            return False
        # What was added for a release that is no longer there has to go.
        needed = {need for package in packages for need in needs_of(package)}
        added = {addition.name for addition in lock.additions if addition.kind == "library"}
        return all(each.need in needed or each.addition.name not in added for each in solved.plan.suppliers)

    def _why_not_on_targets(self, package: GpuPackage) -> str | None:
        obstacle = package.obstacle_beside_any_stack(self._targets, self._policy)
        return obstacle.text if obstacle else None

    def _exclude_for_targets(self, package: GpuPackage, lock: Lock | None, users: tuple[str, ...]) -> None:
        obstacle = package.obstacle_beside_any_stack(self._targets, self._policy)
        assert obstacle
        unfit = Unfit(package, obstacle, users)
        if lock and not package.is_wheel:
            self._exclude_from_conda(unfit, lock)
            return
        # A release before the one whose CUDA predates the card has nothing for it either, nor does a later need less.
        older = not (obstacle.cause == Cause.GPU_TOO_NEW and package.predates(self._targets))
        self._step(unfit, self._why_not_on_targets, lock.python if lock else None, older=older, newer=True)

    def _exclude_from_conda(self, unfit: Unfit, lock: Lock) -> None:
        """Exclude the one release. A build for the CPU must not take its place."""
        locked = next(p for p in lock.managed_by("conda") if pypi_name(p.name) == unfit.package.name)
        constraint = f"{locked.name} !={locked.version}" + " *cuda*" * ("cuda" in locked.build)
        self._learn(conda_exclusions=(*self._repairs.conda_exclusions, constraint))
        self._unfit = unfit

    def _step(self, unfit: Unfit, judge: Judge, python: Release | None, *, older: bool, newer: bool) -> None:
        """Exclude a package's release and its like, and expect the best that is left."""
        package, wanted = unfit.package, self._request.specifier(unfit.package.name)
        releases = Releases(package, python, judge, self._request, self._context)
        if not self._request.url(package.name):
            releases.step_from(Version(package.version), unfit.obstacle.text, older=older, newer=newer)
            self._learn(exclusions=self._repairs.exclusions | {package.name: releases.exclusion})
        left = [each for each in releases.fitting if wanted.contains(each.version, prereleases=True)]
        others = (each for each in self._repairs.expected if each.name != package.name)
        self._learn(expected=self._by_importance([*others, *left[:1]]))
        if not self._is_hopeless:
            self._unfit = replace(unfit, others=len(releases.fitting), unread=releases.passed_over)
            # Where a family is asked for by its plain name, the next solve turns to another member.
            may_be_replaced = has_other_members(package.name) and (
                package.name in families() or package.name not in self._request.names()
            )
            # NVIDIA's wheels have one name for each CUDA too, and an earlier release of their user may take another.
            may_be_replaced |= package.evidence == Evidence.DECLARED and package.name not in self._request.names()
            is_exhausted = releases.exclusion.leaves_none_of(wanted) and not may_be_replaced
            self._is_hopeless = bool(self._request.url(package.name)) or is_exhausted

    def _need_torch(self, user: str) -> None:
        self._learn(frameworks=(Addition(Requirement("torch"), f"{user} links it"),))

    def _settle_clashes(self, packages: Sequence[GpuPackage], expected: set[str], lock: Lock, search: Search) -> bool:
        """Deal with the packages that do not go with the stack, and return whether there were any.

        The first choice is another build of the framework, the second another release of the package, and the last
        the libraries of two CUDA releases side by side. `expected` are the releases that the builds were ranked for.
        """
        clashes = {
            package.name: (package, fault)
            for package in packages
            if (fault := package.fault(self._targets, self._policy))
            and not (fault.cause == Cause.SECOND_CUDA and package.name in self._two_cudas)
        }
        if not clashes:
            return False
        package, fault = next(iter(clashes.values()))
        self._unfit = Unfit(package, fault, _users(package, lock))
        attempts = [(build, attempt) for build, attempt in search.attempts() if build]
        is_suited = any(self._suits(package, Stack.of(attempt.builds)) for _, attempt in attempts)
        if is_suited and str(package) not in expected:
            return True
        if not is_suited and DEFAULT_TORCH in search.choice.additions:
            if package.needs_torch:
                self._need_torch(package.name)
            else:
                self._learn(default_torch=False)
            return True
        # The builds that are left: those that have not failed, and that keep the more important packages.
        before = [each for each in packages[: packages.index(package)] if each.name not in clashes]
        stacks = dict.fromkeys(Stack.of(attempt.builds) for build, attempt in attempts if build not in search.conflicts)
        left = [package.stack, *(stack for stack in stacks if all(self._suits(each, stack) for each in before))]
        self._step_to_suit(self._unfit, left, lock)
        return True

    def _step_to_suit(self, unfit: Unfit, stacks: Sequence[Stack | None], lock: Lock) -> None:
        package, repairs = unfit.package, self._repairs
        can_stay = unfit.obstacle.cause == Cause.SECOND_CUDA
        if not (can_stay and pin_of(self._request.specifier(package.name))):

            def judge(release: GpuPackage) -> str | None:
                if any(self._suits(release, stack) for stack in stacks):
                    return None
                fault = release.fault(self._targets, self._policy)
                return fault.text if fault else None

            is_behind = package.is_older_than_its_stack
            self._step(unfit, judge, lock.python, older=not is_behind, newer=is_behind)
            self._trial = (package.name, repairs, lock) if can_stay else None
        if can_stay and (self._is_hopeless or not self._trial):
            self._keep_two_cudas(package.name, repairs)

    def _suits(self, package: GpuPackage, stack: Stack | None) -> bool:
        return not package.beside(stack).fault(self._targets, self._policy)

    def _undo_failed_trial(self, lock: Lock | None) -> bool:
        """Take back a step that was to spare a second CUDA, if it cost the lock or another named package's release."""
        if not (trial := self._trial):
            return False
        self._trial = None
        name, repairs, before = trial
        others = [other for other in self._request.names() if other != name]
        if lock and not any(
            _version(other, lock) < _version(other, before) for other in others if other not in FRAMEWORKS
        ):
            return False
        self._keep_two_cudas(name, repairs)
        return True

    def _keep_two_cudas(self, name: str, repairs: Repairs) -> None:
        self._two_cudas.add(name)
        self._context, self._is_hopeless, self._trial = self._context.with_repairs(repairs), False, None


def _users(package: GpuPackage, lock: Lock) -> tuple[str, ...]:
    """Return the named packages that need a package, however indirectly."""

    def direct(name: str) -> list[str]:
        return [pypi_name(each.name) for each in lock.packages if name in map(pypi_name, each.dependencies)]

    users = reachable(direct(package.name), direct)
    return tuple(
        name for name in (*lock.request.names(), *map(spec_name, lock.request.conda)) if pypi_name(name) in users
    )


def _version(name: str, lock: Lock) -> Version:
    package = lock.find(name, conda_name(name))
    return (as_version(package.version) if package else None) or Version("0")
