"""Whether a build runs on a target, and if not, why."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache

from packaging.specifiers import SpecifierSet

from gpuenv.model.build import PYPI, Build
from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import Driver, generation
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.rules import cudnn
from gpuenv.rules.recipes import recipe_for
from gpuenv.rules.toolkit import first_driver, toolkit
from gpuenv.tables import settings


class Cause(str, Enum):
    """Why a build or a package does not run, root causes first: a new driver does not add code for the card."""

    PLATFORM = "platform"
    NO_GPU_CODE = "no-gpu-code"
    GPU_TOO_NEW = "gpu-too-new"
    GPU_TOO_OLD = "gpu-too-old"
    CUDNN = "cudnn-unsupported"
    DRIVER_TOO_OLD = "driver-too-old"
    DRIVER_TOO_NEW = "driver-too-new"
    GLIBC = "glibc-too-old"
    OTHER_TORCH = "other-torch"
    OTHER_CUDA = "other-cuda"
    SECOND_CUDA = "second-cuda"


@dataclass(frozen=True)
class Obstacle:
    cause: Cause
    text: str
    """A clause that follows the name of the build, or a whole sentence if it is from `driver_obstacle`."""


@cache
def driver_obstacle(target: Target) -> Obstacle | None:
    """Return why the driver cannot run the card at all, whatever is installed, or None if it can."""
    driver = target.effective_driver
    first, family = first_driver(target.capability), generation(target.capability)
    if driver.branch < first.branch:
        text = f"Driver {driver} is too old for the {target.gpu}, which needs driver {first} or newer."
        return Obstacle(Cause.DRIVER_TOO_OLD, text)
    if family.last_driver and driver.branch > family.last_driver.branch:
        text = f"Driver {driver} is too new for the {target.gpu}: {family.name} cards end at {family.last_driver}."
        return Obstacle(Cause.DRIVER_TOO_NEW, text)
    return None


def addon_obstacle(name: str, target: Target) -> str | None:
    """Return a sentence on why no build of an add-on runs on the card, or None if one may."""
    capability = recipe_for(name).capability
    if capability and target.capability < (lowest := Capability.parse(capability)):
        need = f"{name} needs compute capability {lowest} ({lowest.sm}) or higher"
        return f"{need}, and the {target.gpu} has {target.capability}."
    return None


def runs_by_jit(build: Build, target: Target) -> bool:
    return not build.code.runs_on(target.capability) and build.code.compiles_for(target.capability)


def _drivers_for_generated_kernels(build: Build, target: Target) -> list[Driver]:
    """Return the drivers that are needed to compile the kernels which a TensorFlow wheel holds only as PTX."""
    entries = settings("tensorflow")["generated_ptx"] if (build.framework, build.source) == ("tensorflow", PYPI) else ()
    return [
        toolkit(Release.parse(entry["cuda"])).drivers(wsl=target.wsl).full
        for entry in entries
        if target.capability >= Capability.parse(entry["from"])
        and SpecifierSet(entry["releases"]).contains(build.version, prereleases=True)
    ]


def driver_floor(build: Build, target: Target, policy: Policy) -> Driver:
    """Return the lowest driver that the build's CUDA accepts. Minor-version compatibility does not cover PTX."""
    drivers = toolkit(build.cuda).drivers(wsl=target.wsl)
    jit = policy.allow_ptx_jit and runs_by_jit(build, target)
    floor = drivers.full if policy.strict_driver or jit else drivers.floor
    return max([floor, *_drivers_for_generated_kernels(build, target)])


def lowest_driver(builds: Iterable[Build], target: Target, policy: Policy, runtime: Release | None = None) -> Driver:
    """Return the lowest driver that knows the card, and accepts the builds and a CUDA runtime."""
    floors = [first_driver(target.capability), *(driver_floor(build, target, policy) for build in builds)]
    if runtime:
        drivers = toolkit(runtime).drivers(wsl=target.wsl)
        floors.append(drivers.full if policy.strict_driver else drivers.floor)
    return max(floors)


def knows_gpu(cuda: Release, target: Target) -> bool:
    """Return whether the release's nvcc and NVRTC accept the card's architecture."""
    return target.capability in toolkit(cuda).targets


def has_full_driver(cuda: Release, target: Target) -> bool:
    return target.cuda_driver.meets(toolkit(cuda).drivers(wsl=target.wsl).full)


def obstacles(build: Build, target: Target, policy: Policy) -> list[Obstacle]:
    """Return all that keeps the build from running on the target, root cause first. See also `driver_obstacle`."""
    on_machine = machine_obstacles(build.platform, driver_floor(build, target, policy), build.glibc, target)
    if build.platform != target.platform:
        return on_machine
    found = []
    gpu = target.capability
    if not build.code.runs_on(gpu) and not (policy.allow_ptx_jit and build.code.compiles_for(gpu)):
        found.append(missing_code(build.code, target))
    if not cudnn.usable(build.cuda.major, [gpu], build.cudnn, or_later=build.cudnn_is_floor):
        which = f"cuDNN {build.cudnn}{' or later' if build.cudnn_is_floor else ''}" if build.cudnn else "a cuDNN"
        found.append(Obstacle(Cause.CUDNN, f"uses {which}, which does not support the {target.gpu}"))
    return found + on_machine


def machine_obstacles(platform: str, floor: Driver, glibc: Release | None, target: Target) -> list[Obstacle]:
    """Return what keeps a target, whatever its card, from running files that need this platform, driver and glibc."""
    if platform != target.platform:
        return [Obstacle(Cause.PLATFORM, f"is for {platform}, not {target.platform}")]
    found = []
    if not target.cuda_driver.meets(floor):
        have = f"not {target.driver}" if target.driver else f"and the {target.gpu} ends at {target.effective_driver}"
        have += f" or cuda-compat's {target.cuda_compat}" * bool(target.cuda_compat)
        found.append(Obstacle(Cause.DRIVER_TOO_OLD, f"needs driver {floor} or newer, {have}"))
    if glibc and glibc > target.glibc:
        found.append(Obstacle(Cause.GLIBC, f"needs glibc {glibc} or newer, not {target.glibc}"))
    return found


def is_eligible(build: Build, targets: Iterable[Target], policy: Policy) -> bool:
    targets = list(targets)
    if any(driver_obstacle(target) or obstacles(build, target, policy) for target in targets):
        return False
    # One cuDNN has to serve every card.
    gpus = {target.capability for target in targets}
    return cudnn.usable(build.cuda.major, gpus, build.cudnn, or_later=build.cudnn_is_floor) is not None


def missing_code(code: GpuCode, target: Target) -> Obstacle:
    """Return the obstacle for a card that the machine code does not run on: it is too old for it, or too new."""
    held = [arch.capability for arch in code.machine]
    missing = f"has no machine code for the {target.gpu}"
    if held and target.capability < held[0]:
        return Obstacle(Cause.GPU_TOO_OLD, f"{missing}: its kernels start at {held[0].sm}")
    if held and target.capability > held[-1]:
        return Obstacle(Cause.GPU_TOO_NEW, f"{missing}: its kernels stop at {held[-1].sm}")
    return Obstacle(Cause.GPU_TOO_NEW, f"{missing}: it holds {code or 'none'}")
