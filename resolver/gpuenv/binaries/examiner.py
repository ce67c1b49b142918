"""The GPU facts of any package that a solve comes across: from the catalog, or else from the file itself, once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.backends.archives import published_requirements
from gpuenv.backends.index.files import on_mirror
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import read_page
from gpuenv.backends.routes import route
from gpuenv.backends.threads import AT_ONCE, in_background, side_by_side
from gpuenv.binaries.catalog import catalogued_facts, is_catalogued
from gpuenv.binaries.facts import facts_of
from gpuenv.binaries.measure import cached_libraries, read_libraries
from gpuenv.binaries.signs import Outline, cached_outline, has_sign, is_skipped, read_outline
from gpuenv.binaries.torch_abi import Provenance
from gpuenv.errors import GpuenvError
from gpuenv.graphs import reachable
from gpuenv.model.build import FRAMEWORKS, PYPI
from gpuenv.model.gpu_facts import Evidence, GpuFacts, LibraryFacts
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.names import pypi_name
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import name_of
from gpuenv.progress import Progress
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.nvidia import nvidia_libraries, wheel_cuda_major

_LARGE = 5_000_000
"""A wheel of this size may hold libraries, though its name says that it is for any platform."""
_SMALL = 100_000_000
"""Files up to this size are examined side by side. A larger one keeps the network and the disk busy by itself."""
_AHEAD_OF_TORCH = timedelta(days=3)
"""A package may be published so long before the torch that it was built for."""
CONDA_SIGNS = ("__cuda", "cuda-version", "cudatoolkit", "cuda-cudart", "pytorch-cuda")


class Examiner:
    def __init__(
        self, http: Http, histories: Histories, progress: Progress, known: Mapping[str, GpuFacts | None]
    ) -> None:
        """`known` has the facts of the files in an earlier lock, by their hashes."""
        self._http, self._histories, self._progress = http, histories, progress
        self._facts = dict(known)
        self._reading: list[Callable[[], object]] = []
        """Each waits for some outlines that are being read ahead."""

    def read_ahead(self, wheels: Sequence[Package]) -> None:
        """Start to read the outlines that `with_facts` would, unless they are so few that one round will do."""
        self._finish_reading()
        unread = [each for each in filter(_is_wheel_candidate, wheels) if not self._has_sign(each)]
        if len(unread := [each for each in unread if not cached_outline(each.sha256)]) > AT_ONCE:
            self._reading.append(in_background(lambda: side_by_side(self.outline, unread)))

    def _finish_reading(self) -> None:
        while self._reading:
            # A failure counts only for a wheel that is really wanted, and then it comes again.
            with suppress(GpuenvError):
                self._reading.pop()()

    def with_facts(self, packages: Sequence[Package], named: Collection[str]) -> tuple[Package, ...]:
        """Return the packages, with the facts of each that has a part in the GPU. The frameworks are left alone.

        Of the conda packages, only those that are `named` and what they need are examined.
        """
        self._finish_reading()
        wanted = [*_conda_candidates(packages, named), *filter(_is_wheel_candidate, packages)]
        unread = [package for package in wanted if package.manager == "pip" and not self._has_sign(package)]
        side_by_side(self.outline, [package for package in unread if not cached_outline(package.sha256)])
        wanted = [package for package in wanted if package not in unread or self.outline(package).may_have_gpu_code]
        small = [each for each in wanted if 0 < (each.size or 0) <= _SMALL and not self.is_known(each)]
        side_by_side(self.facts, small)
        found: dict[Package, GpuFacts | None] = {package: facts for package in wanted if (facts := self.facts(package))}
        found |= {package: self.facts(package) for package in _unclaimed(packages, found, named)}
        return tuple(replace(package, gpu=found[package]) if package in found else package for package in packages)

    def _has_sign(self, package: Package) -> bool:
        """Return whether a wheel is to be examined whatever its outline says, or has been."""
        return package.sha256 in self._facts or is_catalogued(package.name) or traits_of(package.name).kernels

    def outline(self, package: Package) -> Outline:
        outline = cached_outline(package.sha256)
        outline = outline or read_outline(self._location(package), package.sha256, package.size, self._http)
        return replace(outline, speaks_of_gpus=True) if has_sign("name", package.name) else outline

    def is_known(self, package: Package) -> bool:
        """Return whether a file's facts come with gpuenv."""
        return _known_facts(package) is not None

    def facts(self, package: Package) -> GpuFacts | None:
        """Return a file's facts, or None if it has no part in the GPU and is not expected to."""
        if self._facts.get(package.sha256) is None:
            facts = _known_facts(package) or (package.sha256 not in self._facts and self.measure(package))
            facts = facts or GpuFacts(libraries=(), source=PYPI)
            is_expected = traits_of(pypi_name(package.name)).kernels and package.manager == "pip"
            self._facts[package.sha256] = facts if facts.libraries or is_expected else None
        return self._facts[package.sha256]

    def measure(self, package: Package) -> GpuFacts:
        """Return the facts that the file itself gives."""
        if (libraries := cached_libraries(package.sha256)) is None:
            location, http = (self._location(package), self._http) if package.manager == "pip" else self._route(package)
            size = f" ({package.size / 1e6:.0f} MB)" if package.size and package.size >= 1e6 else ""
            watch = partial(self._progress.advance, f"Examining {package.name} {package.version}{size}")
            libraries = read_libraries(location, package.sha256, http, watch)
        if package.manager == "conda":
            # conda's own metadata holds it to its torch.
            return replace(facts_of(libraries, package.url.rsplit("/", 3)[-3]), torch="")
        uses_torch = any(library.torch_symbols for library in libraries)
        return facts_of(libraries, PYPI, self._provenance(package) if uses_torch else None)

    def _location(self, wheel: Package) -> str:
        return on_mirror(wheel.url, wheel.name, self._http)

    def _route(self, package: Package) -> tuple[str, Http]:
        location, http = route(package.url)
        http.offline = self._http.offline
        return location, http

    def _provenance(self, wheel: Package) -> Provenance:
        listed = read_page(self._http.config.index_url, wheel.name, self._http).files
        day = next((file.day for file in listed if file.sha256 == wheel.sha256), "")
        published = self._histories.of("torch").releases.items() if day else ()
        torches = [
            version
            for version, torch in published
            if torch.tags and torch.date and torch.date <= date.fromisoformat(day) + _AHEAD_OF_TORCH
        ]
        return Provenance(torches, _torch_range(published_requirements(self._location(wheel), self._http)))


def _known_facts(package: Package) -> GpuFacts | None:
    """Return a wheel's facts from the catalog. For one of NVIDIA's, return the CUDA that it declares."""
    if package.manager != "pip":
        return None
    if major := wheel_cuda_major(package.name, package.version):
        library = LibraryFacts(code=GpuCode(), cuda=Release(major, 0), evidence=Evidence.DECLARED)
        return GpuFacts(libraries=(library,), source=PYPI)
    return catalogued_facts(package.name, package.sha256)


def _unclaimed(packages: Sequence[Package], judged: Collection[Package], named: Collection[str]) -> list[Package]:
    """Return NVIDIA's wheels that were named, or are there only for packages with no facts of their own.

    Such a package compiles its kernels at run time or calls the libraries from Python, so only they show its CUDA.
    """
    wheels = [package for package in packages if package.manager == "pip"]
    of_nvidia = {package.name for package in wheels if wheel_cuda_major(package.name, package.version)}
    bundles = {package.name: package.dependencies for package in wheels if package.name == "cuda-toolkit"}
    wanted, claimed = of_nvidia.intersection(named), set[str]()
    for user in (package for package in wheels if package.name not in {*of_nvidia, *bundles}):
        needs = {name for direct in user.dependencies for name in bundles.get(direct, [direct])}
        (claimed if user in judged or pypi_name(user.name) in FRAMEWORKS else wanted).update(needs)
    return [package for package in wheels if package.name in (of_nvidia & wanted) - claimed]


def _torch_range(requires: Iterable[str]) -> SpecifierSet:
    """Return the range of torch that a wheel requires whatever its extras."""
    for line in requires:
        with suppress(InvalidRequirement):
            if name_of(requirement := Requirement(line)) == "torch" and "extra" not in str(requirement.marker):
                return requirement.specifier
    return SpecifierSet()


def _is_wheel_candidate(package: Package) -> bool:
    if not package.filename.endswith(".whl") or pypi_name(package.name) in FRAMEWORKS:
        return False
    may_hold_libraries = not package.filename.endswith("-any.whl") or (package.size or 0) >= _LARGE
    return (may_hold_libraries or is_catalogued(package.name)) and not is_skipped("wheels", package.name)


def _conda_candidates(packages: Sequence[Package], named: Collection[str]) -> list[Package]:
    """Return the conda packages that use CUDA, among those that are named or that a named one needs."""
    conda = {package.name: package for package in packages if package.manager == "conda"}
    of_nvidia = {name for library in nvidia_libraries().values() for name in library.conda}

    def beyond_the_stack(names: Iterable[str]) -> list[str]:
        return [
            name
            for name in names
            if name in conda and pypi_name(name) not in (*FRAMEWORKS, "jaxlib") and not is_skipped("conda", name)
            if name.removesuffix("-dev").removesuffix("-static") not in of_nvidia
        ]

    start = beyond_the_stack(name for name in conda if name in named or pypi_name(name) in named)
    reached = reachable(start, lambda name: beyond_the_stack(conda[name].dependencies))
    return [conda[name] for name in sorted(reached) if any(sign in conda[name].dependencies for sign in CONDA_SIGNS)]
