"""Whether a package that is not a framework runs: on a target, and beside the rest of its environment.

`solve`, `check`, `install`, setup.sh, `verify`, `doctor` and `inspect` all ask here.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.model.build import PYPI, Build
from gpuenv.model.gpu_facts import Evidence, GpuFacts, LibraryFacts
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.rules import cudnn
from gpuenv.rules.eligibility import Cause, Obstacle, machine_obstacles, missing_code
from gpuenv.rules.libraries import counted, cuda_of, cudnn_major, in_use, needed_sonames, traits_of
from gpuenv.rules.nvidia import FIRST_WHEELS, plain_soname, soname_parts
from gpuenv.rules.sharing import with_shared_libraries
from gpuenv.rules.toolkit import toolkit
from gpuenv.runtime.probe.package_code import names_a_release, nearest_libraries
from gpuenv.tables import settings
from gpuenv.wording import listing


@dataclass(frozen=True)
class Stack:
    """The CUDA, cuDNN and torch that an environment has for the sake of its frameworks, or of another package."""

    label: str
    cuda: Release
    cudnn: int | None = None
    """Its major release."""
    torch: Build | None = None
    from_conda: bool = False
    """Whether conda supplies the CUDA libraries."""

    @classmethod
    def of(cls, builds: Sequence[Build]) -> Stack | None:
        if not builds:
            return None
        shared, torch = with_shared_libraries(builds), builds[0] if builds[0].framework == "torch" else None
        from_conda = all(build.cuda_from_conda for build in builds)
        return cls(str(builds[0]), shared.cuda, shared.cudnn.major if shared.cudnn else None, torch, from_conda)


@dataclass(frozen=True)
class GpuPackage:
    """One release of a package, as it would be loaded beside a stack."""

    name: str
    """Its name on PyPI."""
    version: str
    facts: GpuFacts
    stack: Stack | None = None
    on_gpu: bool = True
    """False if the CPU will do for it. It must then load, and no more."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def beside(self, stack: Stack | None) -> GpuPackage:
        return self if stack == self.stack else replace(self, stack=stack)

    @property
    def _torch_version(self) -> str:
        return str(self.stack.torch.version) if self.stack and self.stack.torch else ""

    @cached_property
    def libraries(self) -> list[LibraryFacts]:
        """The libraries that it loads, less the optional ones."""
        return in_use(self.facts, self.stack.cuda if self.stack else None, self._torch_version)

    @cached_property
    def cuda(self) -> Release | None:
        return cuda_of(self.libraries)

    @cached_property
    def sonames(self) -> list[str]:
        """The libraries of NVIDIA's that the environment has to supply for it."""
        return needed_sonames(self.name, self.libraries, on_gpu=self.on_gpu)

    @property
    def sonames_to_add(self) -> list[str]:
        """The same, less those that are there anyway: conda's packages bring their own, and torch loads some first."""
        of_torch = settings("nvidia")["loaded_by_torch"] if self.links_torch and self.stack and self.stack.torch else ()
        sonames = dict.fromkeys(map(plain_soname, self.sonames)) if self.is_wheel else ()
        return [soname for soname in sonames if soname_parts(soname)[0] not in of_torch]

    @property
    def evidence(self) -> Evidence:
        """The weakest evidence for any of its facts."""
        return max(
            (each.evidence for each in self.facts.libraries), key=list(Evidence).index, default=Evidence.MEASURED
        )

    @property
    def is_wheel(self) -> bool:
        """False for a conda package, whose own metadata brings its libraries and holds it to its torch."""
        return self.facts.source == PYPI

    @property
    def links_torch(self) -> bool:
        return any(library.links_torch for library in self.libraries)

    @property
    def needs_torch(self) -> bool:
        """Whether it is of no use without torch. If it has kernels that do not link torch, it has other uses."""
        return self.links_torch and all(library.links_torch for library in self.libraries if library.code)

    @property
    def built_for(self) -> str:
        """Words such as "for CUDA 12.4 and torch 2.5", or nothing if it is for no particular release of any."""
        major, torch = cudnn_major(self.sonames), self.facts.torch
        parts = list(
            filter(
                None, [self.cuda and f"CUDA {self.cuda}", major and f"cuDNN {major}", torch and torch_releases(torch)]
            )
        )
        return f"for {listing(parts)}" if parts else ""

    @property
    def has_library_for_each_cuda(self) -> bool:
        return len({each.cuda for each in self.facts.libraries if each.code and names_a_release(each.path)}) > 1

    @property
    def is_older_than_its_stack(self) -> bool:
        """Whether it was built for an earlier torch, CUDA or cuDNN than its stack has."""
        if not (stack := self.stack):
            return False
        if self.links_torch and stack.torch and self._for_another_torch(stack.torch):
            return (SpecifierSet(self.facts.torch) & f">={stack.torch.version.base_version}").is_unsatisfiable()
        if self.cuda and not same_libraries(self.cuda, stack.cuda):
            return self.cuda < stack.cuda
        major = cudnn_major(self.sonames)
        return major < stack.cudnn if major and stack.cudnn else True

    def predates(self, targets: Iterable[Target]) -> bool:
        """Return whether its CUDA is from before the generation of some target's card."""
        newest = max(toolkit(self.cuda).targets) if self.cuda else None
        return any(newest and newest.major < target.capability.major for target in targets)

    def as_ptx(self, target: Target) -> list[LibraryFacts]:
        """Return the libraries that count on a target, and reach its card only through PTX."""
        gpu = target.capability
        return [library for library in counted(self.libraries, gpu) if library.code.runs_by(gpu) == "ptx"]

    def unused(self, target: Target) -> list[LibraryFacts]:
        """Return the libraries with no code for a target's card, which it can do without."""
        loaded = nearest_libraries(
            [each.path for each in self.facts.libraries],
            str(self.stack.cuda if self.stack else ""),
            self._torch_version,
        )
        lacking = (
            each for each in self.facts.libraries if each.code and each.code.runs_by(target.capability) == "none"
        )
        return [library for library in lacking if library.path in loaded]

    def lowest_driver(self, target: Target, policy: Policy) -> Driver | None:
        """Return the lowest driver that it runs on. Minor-version compatibility does not cover PTX."""
        as_ptx, floors = self.as_ptx(target), []
        for library in counted(self.libraries, target.capability) if self.on_gpu else ():
            if library.cuda:
                drivers = toolkit(library.cuda).drivers(wsl=target.wsl)
                floors.append(drivers.full if policy.strict_driver or library in as_ptx else drivers.floor)
        return max(floors, default=None)

    def obstacles(self, target: Target, policy: Policy) -> list[Obstacle]:
        """Return all that keeps it from using a target's GPU, root cause first."""
        if not self.on_gpu:
            return []
        if traits_of(self.name).kernels and not self.facts.has_code:
            return [Obstacle(Cause.NO_GPU_CODE, "holds no GPU code")]
        gpu, cuda = target.capability, self.cuda
        lacking = [lib for lib in counted(self.libraries, gpu) if lib.code and lib.code.runs_by(gpu) == "none"]
        found = [missing_code(_nearest_to_running(lacking, self.libraries), target)] if lacking else []
        if cuda and not found and gpu < min(toolkit(cuda).targets) and not self.facts.has_code:
            found.append(Obstacle(Cause.GPU_TOO_OLD, f"uses CUDA {cuda.major}, which has dropped the {target.gpu}"))
        major = cudnn_major(self.sonames)
        if cuda and major and not cudnn.usable(cuda.major, [gpu], Version(f"{major}.0"), or_later=True):
            found.append(Obstacle(Cause.CUDNN, f"uses cuDNN {major}, which does not support the {target.gpu}"))
        if floor := self.lowest_driver(target, policy):
            how = f"has only PTX of CUDA {cuda} for the {target.gpu}" if self.as_ptx(target) else f"is for CUDA {cuda}"
            on_machine = machine_obstacles(target.platform, floor, None, target)
            found += [replace(obstacle, text=f"{how}, which {obstacle.text}") for obstacle in on_machine]
        return found

    def first_obstacle(self, targets: Iterable[Target], policy: Policy) -> Obstacle | None:
        return next(chain.from_iterable(self.obstacles(target, policy) for target in targets), None)

    def clash(self) -> Obstacle | None:
        """Return why it does not go with its stack, or None if it does.

        With `Cause.SECOND_CUDA` it still runs, if the environment has the libraries of both CUDA releases.
        """
        stack, cuda = self.stack, self.cuda
        if not stack or not self.is_wheel:
            return None
        if self.links_torch and stack.torch and (text := self._for_another_torch(stack.torch)):
            return Obstacle(Cause.OTHER_TORCH, text)
        if self.on_gpu and self.has_library_for_each_cuda and cuda:
            exact = traits_of(self.name).exact_cuda
            is_exact = exact is not None and SpecifierSet(exact).contains(self.version, prereleases=True)
            if cuda != stack.cuda if is_exact else cuda.major != stack.cuda.major:
                return Obstacle(Cause.OTHER_CUDA, f"has no library for the CUDA of {stack.label}")
        if (major := cudnn_major(self.sonames)) and stack.cudnn and major != stack.cudnn:
            text = f"needs cuDNN {major}, which cannot be installed beside the cuDNN {stack.cudnn} of {stack.label}"
            return Obstacle(Cause.OTHER_CUDA, text)
        if cuda and self.sonames and not same_libraries(cuda, stack.cuda):
            # Tensors and streams pass between torch and what links it, so those two must share one runtime.
            can_have_both = min(cuda, stack.cuda) >= FIRST_WHEELS and not (self.links_torch and stack.torch)
            if self.on_gpu or not can_have_both:
                cause = Cause.SECOND_CUDA if can_have_both else Cause.OTHER_CUDA
                return Obstacle(cause, f"is for CUDA {cuda}, unlike {stack.label}")
        return None

    def fault(self, targets: Iterable[Target], policy: Policy) -> Obstacle | None:
        """Return the first reason why it does not go with the targets or with its stack, or None."""
        return self.first_obstacle(targets, policy) or self.clash()

    def obstacle_beside_any_stack(self, targets: Sequence[Target], policy: Policy) -> Obstacle | None:
        """Return what keeps it from the targets' GPUs whichever CUDA the rest of the environment has, or None."""
        cudas = sorted({each.cuda for each in self.facts.libraries if each.cuda}) * self.has_library_for_each_cuda
        stacks: Sequence[Stack | None] = [Stack("", cuda) for cuda in cudas]
        stacks = stacks or [self.stack]
        found = [self.beside(stack).first_obstacle(targets, policy) for stack in stacks]
        return None if None in found else self.first_obstacle(targets, policy) or found[0]

    def _for_another_torch(self, torch: Build) -> str | None:
        built_for = SpecifierSet(self.facts.torch)
        if not built_for.contains(Version(torch.version.base_version)):
            return f"was built for {torch_releases(self.facts.torch)}, not for {torch}"
        old_abi = SpecifierSet(settings("torch")["wheels_with_old_abi"])
        if self.facts.torch and not torch.is_wheel and old_abi.contains(torch.version, prereleases=True):
            return f"was built for torch's wheels, whose C++ ABI is not that of {torch}"
        return None


def first_stack(packages: Iterable[GpuPackage]) -> Stack | None:
    """Return the stack of an environment without a framework: that of the first wheel that needs CUDA's libraries."""
    for package in (each.beside(None) for each in sorted(packages, key=lambda each: each.name)):
        if package.is_wheel and package.cuda and package.sonames:
            return Stack(str(package), package.cuda, cudnn_major(package.sonames))
    return None


def same_libraries(one: Release, other: Release) -> bool:
    """Return whether the libraries of one CUDA serve what was built with the other. From 11 on, a major's do."""
    return one.major == other.major if max(one, other) >= FIRST_WHEELS else one == other


def torch_releases(versions: str) -> str:
    """Return a range of `GpuFacts.torch` in words."""
    if versions.startswith("=="):
        return f"torch {versions.removeprefix('==').removesuffix('.*')}"
    return f"torch{versions}"


def _nearest_to_running(lacking: Sequence[LibraryFacts], libraries: Sequence[LibraryFacts]) -> GpuCode:
    """Return the code to tell the user of. If no library runs, it is that of the one with code for the most cards."""
    none_runs = len(lacking) == sum(bool(library.code) for library in libraries)
    return max((each.code for each in lacking), key=lambda code: len(code.machine)) if none_runs else lacking[0].code
