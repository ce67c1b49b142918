"""Holding the packages of a new environment against its targets, from the files on disk, before PREFIX is switched."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpuenv.errors import IncompatibleError
from gpuenv.install.installed.gpu_packages import GpuSurvey, clash_on_disk
from gpuenv.install.installed.packages import Packages
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.rules.verdict import GpuPackage
from gpuenv.runtime.location import site_packages
from gpuenv.runtime.setup.loader import cuda_libraries
from gpuenv.wording import listing


def _faults(package: GpuPackage, targets: Sequence[Target], policy: Policy, present: Collection[str]) -> Iterator[str]:
    if obstacle := package.first_obstacle(targets, policy) or clash_on_disk(package, is_loaded=False):
        yield f"{package} {obstacle.text}."
    elif missing := [soname for soname in package.sonames if soname not in present]:
        yield f"{package} needs {listing(missing)}, which the lock does not supply."


def check_gpu_packages(lock: Lock, prefix: Path, targets: Sequence[Target]) -> list[str]:
    """Raise if one of the installed packages cannot run. Return notes on those that are left to the CPU."""
    survey = GpuSurvey(lock, lock.platforms[0].stack, targets)
    packages = survey.gpu_packages(Packages(prefix, [site_packages(prefix)])).values()
    present = {path.name for path in cuda_libraries(prefix)}
    faults = {p.name: fault for p in packages for fault in _faults(p, targets, survey.policy, present)}
    if faults:
        raise IncompatibleError(
            "\n".join(["The environment cannot run, so it was not installed.", *faults.values()])
            + "\nRun `gpuenv solve` to lock what does run. If it keeps such a release, rule that out with a spec. "
            + f"If the CPU will do, add `--no-gpu-check {next(iter(faults))}`."
        )
    known = {*lock.platforms[0].cpu_only, *lock.request.no_gpu_check}
    return [f"{p} cannot use the GPU, only the CPU." for p in packages if not p.on_gpu and p.name not in known]
