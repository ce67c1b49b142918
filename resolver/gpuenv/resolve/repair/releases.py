"""Stepping through a package's releases to the nearest that will do, reading as few files as possible."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends.index.files import IndexFile, linked_wheels, tagged_wheels
from gpuenv.model.build import PYPI
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.tags import platform_of, tag_ranks
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.resolve.context import Context
from gpuenv.resolve.repair.state import Exclusion
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.verdict import GpuPackage

_MOST_BYTES = 3_000_000_000
"""So much is downloaded in one direction, before the releases that are left are given up on."""
_UNKNOWN_SIZE = 250_000_000
"""What a file counts for if the index does not say."""
_LEAST_SIZE = 50_000_000
"""What a small file counts for, since each takes several requests."""
_SINGLE_STEPS = 2
"""After so many downloads the steps double."""

Judge = Callable[[GpuPackage], str | None]
"""Returns a clause on why a release will not do, or None if it will."""


class Releases:
    """The releases of one package on the request's sources, each with the wheel that stands for it."""

    def __init__(
        self, model: GpuPackage, python: Release | None, judge: Judge, request: Request, context: Context
    ) -> None:
        """`model` is any release of the package. Where a release has a wheel for `python`, that one is read."""
        self._model, self._judge, self._context = model, judge, context
        key = ("wheels by version", model.name, python, context.platform, context.glibc, request.indexes, request.links)
        self._wheels = context.once(key, partial(_wheels_by_version, model.name, python, request, context))
        self._all = frozenset((*context.histories.of(model.name).releases, *self._wheels))
        earlier = context.repairs.exclusions.get(model.name)
        self._reasons: dict[Version, str | None] = dict(earlier.reasons) if earlier else {}
        self._fitting: dict[Version, GpuPackage] = {}
        self.passed_over = 0
        """How many releases were excluded unread, with no release beyond them that will do."""

    @property
    def exclusion(self) -> Exclusion:
        return Exclusion(self._all | self._reasons.keys(), dict(self._reasons))

    @property
    def fitting(self) -> list[GpuPackage]:
        """The releases that were found to do, newest first."""
        return [self._fitting[version] for version in sorted(self._fitting, reverse=True)]

    def newest_refused(self, wanted: SpecifierSet) -> GpuPackage | None:
        """Return the newest release in a range, if it was examined and will not do."""
        version = max(wanted.filter(self._wheels), default=None)
        return self._read(version) if version and self._reasons.get(version) else None

    def judge_the_catalogued(self) -> None:
        """Exclude whatever the catalog shows will not do. Nothing is downloaded."""
        for version, wheel in self._wheels.items():
            if self._context.examiner.is_known(wheel):
                self._fits(version)

    def step_from(self, version: Version, reason: str, *, older: bool, newer: bool) -> None:
        """Exclude a release, and those on either side up to the nearest that will do.

        `older` and `newer` say in which directions one is worth downloading files for.
        """
        self.judge_the_catalogued()
        self._reasons[version] = reason
        self._fitting.pop(version, None)
        for is_worth_it, reverse in ((older, True), (newer, False)):
            side = sorted(
                (each for each in self._all if each != version and (each < version) == reverse), reverse=reverse
            )
            readable = [each for each in side if each in self._wheels and not each.is_prerelease]
            found = self._first_fitting(readable) if is_worth_it else next(filter(self._fitting.get, readable), None)
            self._reasons = dict.fromkeys(side[: side.index(found)] if found else side) | self._reasons

    def _first_fitting(self, versions: Sequence[Version]) -> Version | None:
        """Return the first release that will do. Neighbours are mostly alike, so the steps grow, and then narrow."""
        unread = [version for version in versions if version not in self._reasons]
        bad, step, tries, budget = -1, 1, 0, _MOST_BYTES
        while bad < len(unread) - 1 and budget > 0:
            known = (place for place in range(bad + 1, len(unread)) if unread[place] in self._fitting)
            good = min(bad + step, next(known, len(unread) - 1))
            if self._fits(unread[good]):
                while good - bad > 1:
                    middle = (good + bad) // 2
                    bad, good = (bad, middle) if self._fits(unread[middle]) else (middle, good)
                return unread[good]
            bad, tries, budget = good, tries + 1, budget - self._cost(unread[good])
            step *= 2 if tries >= _SINGLE_STEPS else 1
        # The steps may have gone over the only ones that do, such as those between two changes of CUDA.
        for version in [version for version in unread if version not in self._reasons]:
            if budget <= 0:
                self.passed_over += 1
            elif self._fits(version):
                return version
            budget -= self._cost(version)
        return None

    def _cost(self, version: Version) -> int:
        return max(self._wheels[version].size or _UNKNOWN_SIZE, _LEAST_SIZE)

    def _fits(self, version: Version) -> bool:
        if version not in self._fitting and not self._reasons.get(version):
            release = self._read(version)
            has_lost_code = (
                self._model.facts.has_code and not release.facts.has_code and not self._may_lack_code(release)
            )
            if reason := "holds no GPU code" if has_lost_code else self._judge(release):
                self._reasons[version] = reason
            elif version not in self._reasons:
                self._fitting[version] = release
        return version in self._fitting

    def _read(self, version: Version) -> GpuPackage:
        facts = self._context.examiner.facts(self._wheels[version]) or GpuFacts(libraries=(), source=PYPI)
        return replace(self._model, version=str(version), facts=facts)

    def _may_lack_code(self, release: GpuPackage) -> bool:
        """Return whether a release without GPU code can take the place of one that has some."""
        traits = traits_of(release.name)
        return not release.on_gpu or (not traits.kernels and (traits.mostly_cpu or bool(release.sonames)))


def _wheels_by_version(name: str, python: Release | None, request: Request, context: Context) -> dict[Version, Package]:
    """Return for each release the wheel that the targets would get, or else one for another Python or glibc."""
    ranks = tag_ranks(python or Release(3, 0), context.platform, context.glibc)

    def unsuitability(wheel: IndexFile) -> tuple[int, bool]:
        rank = min((ranks[tag] for tag in wheel.tags if tag in ranks), default=len(ranks))
        return rank, any(tag.platform.startswith("manylinux2") for tag in wheel.tags)

    http = context.http
    listings = [tagged_wheels(index, name, http) for index in (http.config.index_url, *request.indexes)]
    listings += [linked_wheels(page, name, http) for page in request.links]
    wheels = [
        wheel
        for wheel in chain(*listings)
        if any(tag.platform == "any" or platform_of(tag) == context.platform for tag in wheel.tags)
    ]
    return {
        wheel.version: Package(
            name=name,
            version=str(wheel.version),
            manager="pip",
            url=wheel.url,
            sha256=wheel.sha256 or wheel.url,
            size=wheel.size,
        )
        for wheel in sorted(wheels, key=unsuitability, reverse=True)
    }
