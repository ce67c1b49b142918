"""What the Repair stage has learnt, and the Choose and Solve stages keep to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.model.addition import Addition
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.rules.verdict import GpuPackage, Stack


@dataclass(frozen=True)
class Exclusion:
    """The releases of one package that will not do."""

    releases: frozenset[Version]
    """All that the sources have."""
    reasons: dict[Version, str | None] = field(default_factory=dict, hash=False)
    """For each excluded release a clause on why, to follow its name. None if it lies between two that were examined."""

    @property
    def allowed(self) -> SpecifierSet:
        """The other releases as a range, which is open at an end where nothing is excluded."""
        if not (left := self.releases - self.reasons.keys()):
            return SpecifierSet("<0")
        low, high = min(left), max(left)
        # `!=2.0` would take 2.0+cu121 with it, and uv prefers that one anyway.
        local = {version.public for version in left if version.local}
        parts = [
            f"!={version}" for version in sorted(self.reasons) if low < version < high and str(version) not in local
        ]
        parts += [f">={low.public}"] * any(version < low for version in self.reasons)
        parts += [f"<={high.public}"] * any(version > high for version in self.reasons)
        return SpecifierSet(",".join(parts))

    def leaves_none_of(self, wanted: SpecifierSet) -> bool:
        """Return whether a range has releases, and all of them are excluded."""
        matching = set(wanted.filter(self.releases))
        return bool(matching) and matching <= self.reasons.keys()

    def why_not_after(self, version: Version) -> str | None:
        """Return a clause on the first examined release after a version, if the next one is excluded."""
        later = sorted(each for each in self.releases if each > version and not each.is_prerelease)
        if later and later[0] in self.reasons:
            return next((f"{each} {self.reasons[each]}" for each in later if self.reasons.get(each)), None)
        return None

    def why_not(self, wanted: SpecifierSet) -> str | None:
        """Return a clause on the newest examined release in a range, or None if none of them is excluded."""
        versions = sorted((each for each in self.reasons if wanted.contains(each, prereleases=True)), reverse=True)
        return next((f"{each} {self.reasons[each]}" for each in versions if self.reasons[each]), None)


@dataclass(frozen=True)
class Repairs:
    exclusions: dict[str, Exclusion] = field(default_factory=dict, hash=False)
    """By the name of a wheel. They only grow."""
    conda_exclusions: tuple[str, ...] = ()
    """The same for conda's packages, as constraints."""
    expected: tuple[GpuPackage, ...] = ()
    """The GPU packages that the solution is likely to have, the most important first.

    The framework builds that suit them are tried first, and the libraries that they need are added.
    """
    must_suit: tuple[GpuPackage, ...] = ()
    """The GPU packages that rule out every framework build which they do not go with."""
    frameworks: tuple[Addition, ...] = ()
    """The frameworks that some package links without requiring them."""
    default_torch: bool = True
    """False if a torch that nobody asked for would be in the way."""
    only_for_cuda: dict[str, str] = field(default_factory=dict, hash=False)
    """For machines without a GPU, the packages that are passed over, each with a clause on why."""
    for_cpu: dict[str, str] = field(default_factory=dict, hash=False)
    """For the same machines, the packages that give way to another."""
    _suits: dict[Build, tuple[bool, ...]] = field(default_factory=dict, init=False, compare=False)

    @property
    def constraints(self) -> tuple[str, ...]:
        return tuple(f"{name}{exclusion.allowed}" for name, exclusion in sorted(self.exclusions.items()))

    def allowed(self, name: str) -> SpecifierSet:
        return self.exclusions[name].allowed if name in self.exclusions else SpecifierSet()

    def permits(self, build: Build, targets: Sequence[Target], policy: Policy) -> bool:
        return not any(each.beside(Stack.of([build])).fault(targets, policy) for each in self.must_suit)

    def suited_by(self, build: Build, targets: Sequence[Target], policy: Policy) -> tuple[bool, ...]:
        """Return for each expected package whether it goes with a framework's build."""
        if build not in self._suits:
            stack = Stack.of([build]) if self.expected else None
            self._suits[build] = tuple(not each.beside(stack).fault(targets, policy) for each in self.expected)
        return self._suits[build]
