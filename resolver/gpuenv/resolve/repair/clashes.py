"""What to do about a package that runs on the targets, but not beside the lock's torch, CUDA or cuDNN."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.version import Version

from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import conda_name
from gpuenv.model.versions import as_version, pin_of
from gpuenv.resolve.choose.choices import DEFAULT_TORCH
from gpuenv.resolve.repair.narrowing import Narrowing
from gpuenv.resolve.repair.outcome import Unfit, users_of
from gpuenv.resolve.repair.state import Repairs
from gpuenv.resolve.search import Search
from gpuenv.rules.eligibility import Cause
from gpuenv.rules.verdict import GpuPackage, Stack


class Clashes:
    """Mends such clashes over the rounds of one request."""

    def __init__(self, narrowing: Narrowing) -> None:
        self._narrowing, self._request = narrowing, narrowing.request
        self._targets, self._policy = narrowing.targets, narrowing.policy
        self._two_cudas: set[str] = set()
        """The packages that get their own CUDA's libraries beside the stack's, as no other way was found."""
        self._trial: tuple[str, Repairs, Lock] | None = None
        """A package that has just stepped back to spare a second CUDA, with the repairs and the lock from before."""

    def resolve(self, packages: Sequence[GpuPackage], expected: set[str], lock: Lock, search: Search) -> bool:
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
        self._narrowing.unfit = Unfit(package, fault, users_of(package, lock))
        attempts = [(build, attempt) for build, attempt in search.attempts() if build]
        is_suited = any(self._suits(package, Stack.of(attempt.builds)) for _, attempt in attempts)
        if is_suited and str(package) not in expected:
            return True
        if not is_suited and DEFAULT_TORCH in search.choice.additions:
            if package.needs_torch:
                self._narrowing.need_torch(package.name)
            else:
                self._narrowing.learn(default_torch=False)
            return True
        # The builds that are left: those that have not failed, and that keep the more important packages.
        before = [each for each in packages[: packages.index(package)] if each.name not in clashes]
        stacks = dict.fromkeys(Stack.of(attempt.builds) for build, attempt in attempts if build not in search.conflicts)
        left = [package.stack, *(stack for stack in stacks if all(self._suits(each, stack) for each in before))]
        self._step_to_suit(self._narrowing.unfit, left, lock)
        return True

    def _step_to_suit(self, unfit: Unfit, stacks: Sequence[Stack | None], lock: Lock) -> None:
        package, repairs = unfit.package, self._narrowing.repairs
        can_stay = unfit.obstacle.cause == Cause.SECOND_CUDA
        if not (can_stay and pin_of(self._request.specifier(package.name))):

            def judge(release: GpuPackage) -> str | None:
                if any(self._suits(release, stack) for stack in stacks):
                    return None
                fault = release.fault(self._targets, self._policy)
                return fault.text if fault else None

            is_behind = package.is_older_than_its_stack
            self._narrowing.step(unfit, judge, lock.python, older=not is_behind, newer=is_behind)
            self._trial = (package.name, repairs, lock) if can_stay else None
        if can_stay and (self._narrowing.is_hopeless or not self._trial):
            self._keep_two_cudas(package.name, repairs)

    def _suits(self, package: GpuPackage, stack: Stack | None) -> bool:
        return not package.beside(stack).fault(self._targets, self._policy)

    def undo_failed_trial(self, lock: Lock | None) -> bool:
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
        self._narrowing.go_back_to(repairs)
        self._trial = None


def _version(name: str, lock: Lock) -> Version:
    package = lock.find(name, conda_name(name))
    return (as_version(package.version) if package else None) or Version("0")
