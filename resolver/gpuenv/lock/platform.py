"""The packages of a lock for one platform."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.version import Version

from gpuenv.model.addition import Addition
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.gpu_facts import GpuFacts, LibraryFacts
from gpuenv.model.names import pypi_name
from gpuenv.model.package import Editable, Package, SourceBuild
from gpuenv.model.release import Release
from gpuenv.rules.verdict import GpuPackage, Stack, first_stack


@dataclass(frozen=True, kw_only=True)
class PlatformLock:
    platform: str
    for_gpu: bool = True
    """A platform may have a second set of packages, for its machines without a GPU."""
    cuda: Release | None
    """The CUDA runtime, if gpuenv chose one. conda may supply a later minor release than a framework was built with."""
    glibc: Release | None
    """The lowest glibc that all the packages accept. None where the system has no glibc."""
    nvcc: Release | None = None
    """The release of the environment's own nvcc."""
    machine_nvcc: Release | None = None
    """The nvcc that the add-ons need from the machine, because no channel has it."""
    packages: tuple[Package, ...] = ()
    source_builds: tuple[SourceBuild, ...] = ()
    editables: tuple[Editable, ...] = ()
    additions: tuple[Addition, ...] = ()
    unlisted_needs: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """For add-ons and conda packages, the Python packages that they need and that no `dependencies` list."""
    chosen: tuple[str, ...] = ()
    """The conda packages whose versions gpuenv decided or bounded; the rest follow from them."""
    no_deps: tuple[str, ...] = ()
    """Wheels that pip may install only with --no-deps, or it would replace or double a conda package."""
    download_size: int = 0
    cpu_will_do: tuple[str, ...] = ()
    """The GPU packages that no machine is refused for."""
    cpu_only: tuple[str, ...] = ()
    """Those of them that cannot use the targets' GPUs."""
    not_judged: tuple[str, ...] | None = None
    """The packages that may have GPU code which could not be examined. None if only the frameworks' was."""
    left_out: dict[str, str] = field(default_factory=dict, hash=False)
    """For machines without a GPU, the packages that are wanted and exist only for CUDA, each with a clause on why."""

    @cached_property
    def versions(self) -> dict[str, str]:
        """The version of each package by its PyPI name. A wheel counts before a conda package of the same name."""
        named = [*((pypi_name(package.name), package) for package in self.packages), *self.frameworks.items()]
        return {name: package.version for name, package in named}

    @cached_property
    def frameworks(self) -> dict[str, Package]:
        """The package that is each framework, with CUDA or without."""
        found = {pypi_name(package.name).removesuffix("-cpu"): package for package in reversed(self.packages)}
        return {name: found[name] for name in FRAMEWORKS if name in found}

    @cached_property
    def builds(self) -> tuple[Build, ...]:
        """The frameworks' CUDA builds among the packages, torch first, each with the exact cuDNN that it gets."""
        found = {
            name: Build(
                framework=name,
                version=Version(Version(package.version).public),
                source=package.gpu.source,
                platform=self.platform,
                cuda=kernels.cuda,
                code=kernels.code,
                evidence=kernels.evidence,
                cudnn=package.gpu.cudnn,
            )
            for package in self.packages
            if package.gpu and (name := pypi_name(package.name)) in FRAMEWORKS
            for kernels in package.gpu.libraries[:1]
            if kernels.cuda
        }
        return tuple(found[name] for name in FRAMEWORKS if name in found)

    @cached_property
    def stack(self) -> Stack | None:
        """The CUDA that the frameworks bring or, without any, that of the first GPU package that needs one."""
        return Stack.of(self.builds) or first_stack(self._gpu_packages(None))

    @cached_property
    def gpu_packages(self) -> tuple[GpuPackage, ...]:
        """The packages with GPU facts, other than the frameworks."""
        return tuple(self._gpu_packages(self.stack))

    def _gpu_packages(self, stack: Stack | None) -> Iterator[GpuPackage]:
        for package in self.packages:
            if package.gpu and (name := pypi_name(package.name)) not in FRAMEWORKS:
                yield GpuPackage(name, package.version, package.gpu, stack, on_gpu=name not in self.cpu_only)


def with_facts_of(builds: Iterable[Build], packages: Sequence[Package]) -> tuple[Package, ...]:
    """Return the packages, with each framework's GPU facts on the package that is that framework."""
    facts = {}
    for build in builds:
        # conda may also have a metapackage, such as pytorch-gpu.
        names = sorted((p.name for p in packages if pypi_name(p.name) == build.framework), key=len)
        if not names:
            raise ValueError(f"it has no package for {build}")
        kernels = LibraryFacts(code=build.code, cuda=build.cuda, evidence=build.evidence)
        facts[names[0]] = GpuFacts(libraries=(kernels,), source=build.source, cudnn=build.cudnn)
    return tuple(replace(package, gpu=facts.get(package.name, package.gpu)) for package in packages)
