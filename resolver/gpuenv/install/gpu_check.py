"""Holding the packages of a new environment against its targets, from the files on disk, before PREFIX is switched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.binaries.library import is_elf, torch_symbols
from gpuenv.errors import IncompatibleError
from gpuenv.install.installed.gpu_packages import GpuSurvey, cuda_clash
from gpuenv.install.installed.packages import Packages
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import Target
from gpuenv.rules.eligibility import Cause, Obstacle
from gpuenv.rules.verdict import GpuPackage
from gpuenv.runtime.layout import plain_path
from gpuenv.runtime.location import site_packages
from gpuenv.runtime.setup.loader import cuda_libraries
from gpuenv.wording import listing


def _torch_clash(package: GpuPackage, files: Mapping[str, Path], site: Path) -> Obstacle | None:
    """Return why a package does not go with the installed torch, if that torch really lacks one of its symbols."""
    clash = package.clash()
    if not clash or clash.cause != Cause.OTHER_TORCH:
        return None
    in_use = {library.path for library in package.libraries if library.links_torch}
    taken = (torch_symbols(path, defined=False) for name, path in files.items() if plain_path(name) in in_use)
    offering = [*site.glob("torch/lib/libtorch*.so"), *site.glob("torch/lib/libc10*.so"), *files.values()]
    offered = (torch_symbols(path, defined=True) for path in offering if is_elf(path))
    return clash if set().union(*taken).difference(*offered) else None


def has_gpu_packages(lock: Lock, prefix: Path) -> bool:
    survey = GpuSurvey(lock, lock.platforms[0].stack, lock.targets)
    return bool(survey.gpu_packages(Packages(prefix, [site_packages(prefix)])))


def check_gpu_packages(lock: Lock, prefix: Path, targets: Sequence[Target]) -> list[str]:
    """Raise if one of the installed packages cannot run. Return notes on those that are left to the CPU."""
    survey, site = GpuSurvey(lock, lock.platforms[0].stack, targets), site_packages(prefix)
    found = survey.gpu_packages(Packages(prefix, [site]))
    present, faults = {path.name for path in cuda_libraries(prefix)}, {}
    for installed, package in found.items():
        obstacle = package.first_obstacle(targets, survey.policy) or cuda_clash(package)
        if obstacle := obstacle or _torch_clash(package, installed.libraries, site):
            faults[package.name] = f"{package} {obstacle.text}."
        elif missing := [soname for soname in package.sonames_to_add if soname not in present]:
            faults[package.name] = f"{package} needs {listing(missing)}, which the lock does not supply."
    if faults:
        raise IncompatibleError(
            "\n".join(["The environment cannot run, so it was not installed.", *faults.values()])
            + "\nRun `gpuenv solve` to lock what does run. If it keeps such a release, rule that out with a spec. "
            + f"If the CPU will do, add `--no-gpu-check {next(iter(faults))}`."
        )
    known = {*lock.platforms[0].cpu_only, *lock.request.no_gpu_check}
    return [f"{p} cannot use the GPU, only the CPU." for p in found.values() if not p.on_gpu and p.name not in known]
