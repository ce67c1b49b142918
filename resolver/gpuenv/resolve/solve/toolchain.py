"""The CUDA runtime, cuDNN, nvcc and g++ to go with a build, as conda specs."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from gpuenv.model.build import Build
from gpuenv.model.machine.target import MAC, Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.packages.plan import Plan
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.nvcc import lacks_library_headers
from gpuenv.rules import cudnn
from gpuenv.rules.eligibility import has_full_driver, knows_gpu
from gpuenv.rules.nvidia import FIRST_SPLIT_TOOLKIT
from gpuenv.rules.toolkit import toolkit, toolkits

_GCC_WITHOUT_CUDA = 12
"""What it compiles asks no more of libstdc++ than Ubuntu 22.04 has, and wheels load the machine's."""

_NO_CUDA = ("cuda-version <0a0", "cudatoolkit <0a0")

# torch's own headers include those of these libraries, ATen/cuda/CUDAContext.h for one.
_LIBRARIES = ("cublas", "curand", "cusolver", "cusparse")
# Many extensions include cuda_profiler_api.h, apex among them. Before CUDA 11.8 it came with nvprof.
_PROFILER_HEADER = ("cuda-profiler-api", "cuda-nvprof")
# NVIDIA's channel has the CUDA 11 compiler without the headers that it needs.
_OLD_NVCC_PARTS = ("cuda-cudart", "cuda-cudart-dev", "cuda-cccl", "cuda-thrust")


@dataclass(frozen=True)
class Headers:
    """The headers of one CUDA library, which are in its conda `-dev` package and in its wheel."""

    library: str
    wheel: str | None = None
    """The requirement that supplies them, or None if the conda package does."""

    @property
    def conda(self) -> str:
        return f"lib{self.library}-dev"

    def are_among(self, names: Collection[str]) -> bool:
        return self.conda in names or any(re.fullmatch(rf"nvidia-{self.library}(-cu\d+)?", name) for name in names)


@dataclass(frozen=True)
class Toolchain:
    specs: Sequence[str]
    constraints: Sequence[str]
    wheel_constraints: Sequence[str] = ()
    headers: Sequence[Headers] = ()
    """The headers to add, each unless something else has brought it."""


def toolchains(build: Build, plan: Plan, policy: Policy, context: Context) -> Iterator[Toolchain]:
    """Yield the toolchains that suit a build and a plan, best first."""
    newest_gcc = min(toolkit(build.cuda).pick_gcc, plan.gcc_limit or 1000)
    compiler, constraints, wheel_constraints = _host_compiler(newest_gcc, context), _platform_constraints(context), []
    if versions := _cudnn_versions(build, context.targets):
        if build.cuda_from_conda:
            constraints += [f"cudnn {versions}", f"libcudnn {versions}"]
        if build.cudnn_is_floor:
            wheel_constraints.append(f"nvidia-cudnn-cu{build.cuda.major}{versions}")
    if plan.needs_nvcc and not build.cuda_from_conda:
        # What a build takes from conda, such as NCCL, must be for torch's CUDA and not for the newest that would run.
        constraints.append(f"cuda-version {build.cuda.major}.*")
    # Without it, torch compiles one file at a time.
    ninja = ["ninja"] if context.releases("ninja") else []
    nvccs = set() if plan.machine_nvcc else context.releases("cuda-nvcc")
    # The pytorch channel's builds, whose variant has a dot, pin their runtime themselves.
    if not build.cuda_from_conda or "." in build.variant:
        choices = [_nearest_nvcc(build, nvccs, context)]
    else:
        # With no targets to suit, the first choice is the build's own CUDA.
        choices = list(_runtimes(build, () if plan.exact_cuda else context.targets, policy, nvccs, context))
    for specs in choices[:1] if plan.exact_cuda else choices:
        own_nvcc = any(spec.startswith("cuda-nvcc") for spec in specs)
        if own_nvcc or plan.machine_nvcc or not plan.needs_nvcc:
            profiler = _profiler_header(specs, context) if own_nvcc and _wants_profiler(plan, context) else []
            needs_headers = own_nvcc or (plan.machine_nvcc and lacks_library_headers(plan.machine_nvcc, context))
            headers = _headers(build, context) if needs_headers else ()
            yield Toolchain([*specs, *profiler, *compiler, *ninja], constraints, wheel_constraints, headers)


def toolchain_without_cuda(cuda: str | None, context: Context) -> Toolchain:
    """Return what a lock without a CUDA framework gets: a compiler for sources. `cuda` limits conda's CUDA."""
    if context.platform == MAC:
        # conda's compilers cannot do without Apple's SDK, which comes with Apple's own.
        return Toolchain((), ())
    constraints = _platform_constraints(context) + [f"cuda-version {cuda}.*"] * bool(cuda)
    if context.cpu:
        return Toolchain(_host_compiler(_GCC_WITHOUT_CUDA, context), [*constraints, *_NO_CUDA])
    # A driver that can run a later CUDA may still drive a card which that CUDA has dropped.
    oldest = min(target.capability for target in context.targets)
    constraints += [f"cuda-version <{known.cuda}" for known in toolkits() if min(known.targets) > oldest][:1]
    return Toolchain(_host_compiler(_GCC_WITHOUT_CUDA, context), constraints)


def _headers(build: Build, context: Context) -> Sequence[Headers]:
    if build.framework != "torch" or build.cuda.major < 11:
        return ()
    if build.cuda >= FIRST_SPLIT_TOOLKIT:
        return _conda_headers(context)
    # NVIDIA's conda packages for CUDA 11 would overwrite the libraries of `cudatoolkit`, and do not say which CUDA
    # they are for. The wheels' releases above 12 are placeholders that are numbered by their year.
    return tuple(Headers(library, f"nvidia-{library}-cu11<12") for library in _LIBRARIES)


def _conda_headers(context: Context) -> list[Headers]:
    return [headers for headers in map(Headers, _LIBRARIES) if context.releases(headers.conda)]


def _wants_profiler(plan: Plan, context: Context) -> bool:
    """Return whether add-ons need the profiler's header. A lock that builds the same ones without it is kept."""
    previous = context.previous
    sources = set(map(str, plan.source_builds))
    is_unchanged = bool(sources) and sources <= set(map(str, previous.sources))
    return plan.needs_nvcc and (not is_unchanged or any(package.name in _PROFILER_HEADER for package in previous.conda))


def _profiler_header(specs: Sequence[str], context: Context) -> list[str]:
    """Return the spec of the profiler's header. It has nvcc's release if that is pinned, or follows `cuda-version`."""
    pinned = next((spec.split()[1] for spec in specs if spec.startswith("cuda-nvcc ")), None)
    for name in _PROFILER_HEADER:
        releases = context.releases(name)
        if Release.parse(pinned) in releases if pinned else releases:
            return [f"{name} {pinned or '*'}"]
    return []


def _host_compiler(newest: int, context: Context) -> list[str]:
    name = f"gxx_{context.platform}"
    fitting = [release.major for release in context.releases(name) if release.major <= newest]
    kept = [Release.parse(package.version).major for package in context.previous.conda if package.name == name]
    return [f"{name} {max(set(fitting) & set(kept) or fitting)}.*"] if fitting else []


def _platform_constraints(context: Context) -> list[str]:
    # What is compiled against a newer sysroot than the machine's glibc does not load there.
    sysroot = f"sysroot_{context.platform} <={context.glibc}"
    return [sysroot, "arm-variant * sbsa"] if context.platform == "linux-aarch64" else [sysroot]


def _cudnn_versions(build: Build, targets: Sequence[Target]) -> str | None:
    """Return the range of cuDNN that suits the cards. The newest may have dropped a card's generation."""
    gpus = {target.capability for target in targets}
    span = cudnn.usable(build.cuda.major, gpus, build.cudnn, or_later=build.cudnn_is_floor)
    return None if span is None else f">={span.start},<{span.end}" if span.end else f">={span.start}"


def _nvcc(cuda: Release, context: Context) -> list[str]:
    if cuda >= FIRST_SPLIT_TOOLKIT:
        return [f"cuda-nvcc {cuda}.*", f"cuda-version {cuda}.*"]
    parts = [name for name in _OLD_NVCC_PARTS if cuda in context.releases(name)]
    return [f"{name} {cuda}.*" for name in ("cuda-nvcc", *parts)]


def _nearest_nvcc(build: Build, nvccs: set[Release], context: Context) -> list[str]:
    """Return the specs for nvcc of the build's release, or the nearest of its major, at which torch only warns."""
    same_major = [cuda for cuda in nvccs if cuda.major == build.cuda.major]

    def distance(cuda: Release) -> tuple[bool, bool, int, int]:
        knows = all(knows_gpu(cuda, target) for target in context.targets)
        return cuda != build.cuda, not knows, abs(cuda.minor - build.cuda.minor), cuda.minor

    return _nvcc(min(same_major, key=distance), context) if same_major else []


def _runtimes(
    build: Build, targets: Sequence[Target], policy: Policy, nvccs: set[Release], context: Context
) -> Iterator[list[str]]:
    """Yield the specs for the build's own CUDA, and then for any later minor release, on which its code runs too."""
    allowed = [build.cuda] + [
        known.cuda
        for known in toolkits()
        if build.cuda.major >= 11
        and known.cuda.major == build.cuda.major
        and known.cuda > build.cuda
        and all(has_full_driver(known.cuda, t) or not (policy.strict_driver or policy.allow_ptx_jit) for t in targets)
    ]
    # A later NVRTC may know a card that the build's own does not.
    first = next((cuda for cuda in allowed if all(knows_gpu(cuda, target) for target in targets)), build.cuda)
    split = build.cuda >= FIRST_SPLIT_TOOLKIT
    runtime = "cuda-version" if split else "cudatoolkit"
    headers = [each.conda for each in _conda_headers(context)] if split else []
    if not split:
        # No solver knows that nvcc and `cudatoolkit` belong together, so the runtime moves to where there is an nvcc.
        first = next((cuda for cuda in allowed if cuda >= first and cuda in nvccs), first)
    nvcc = _nvcc(first, context) if first in nvccs else []
    any_nvcc = split and any(cuda in nvccs for cuda in allowed)
    if nvcc or not any_nvcc:
        yield list(dict.fromkeys([f"{runtime} {first}.*", *nvcc, *headers]))
    if len(allowed) > 1:
        versions = f">={build.cuda},<{allowed[-1].major}.{allowed[-1].minor + 1}"
        yield [f"{runtime} {versions}", *(["cuda-nvcc"] if any_nvcc else []), *headers]
