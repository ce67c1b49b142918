"""Deciding what an environment is verified for, and putting the rules into the probe's terms."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.errors import IncompatibleError, InputError
from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.installed.frameworks import InstalledFramework, installed_frameworks, stack_of
from gpuenv.install.installed.gpu_packages import GpuSurvey, cuda_clash
from gpuenv.install.installed.packages import Packages
from gpuenv.lock.lock import Lock
from gpuenv.lock.package_settings import package_settings
from gpuenv.lock.script_settings import probe_settings
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import Target
from gpuenv.progress import SILENT, Progress
from gpuenv.rules.gpus import display_name
from gpuenv.runtime.launch import declared_variables, started_script
from gpuenv.runtime.location import BUILT, read_record
from gpuenv.runtime.probe.report import Report
from gpuenv.runtime.probe.runner import TIMEOUT_SECONDS, run_probes


def verify(
    prefix: Path | str = DEFAULT_PREFIX,
    *,
    fleet: Fleet | None = None,
    compile_only: bool = False,
    timeout: float = TIMEOUT_SECONDS,
    progress: Progress = SILENT,
) -> Report:
    """Check an environment for a fleet's GPUs: by default this machine's, or else those it was made for."""
    environment = Environment.at(prefix)
    lock, host, variables = environment.installed_lock(), detect(), environment.variables()
    targets = (
        (fleet and fleet.targets) or _local_targets(host) or (lock and lock.targets) or _declared_targets(environment)
    )
    if lock and not lock.for_gpu:
        own = _settings_without_gpu(lock, host, fleet) | {"compile_only": compile_only}
        return run_probes(environment.python, variables, own, timeout, progress.step, progress.detail)
    if fleet and not fleet.members:
        raise InputError(f"{prefix} is no lock's part for --gpu none. To verify it without a GPU, pass --compile-only.")
    progress.step("Examining the installed packages")
    packages, frameworks = _survey(environment, variables)
    # The frameworks are judged by the CUDA driver's own answers, and the other packages also by the driver's number.
    is_local = not (fleet and fleet.targets) and host.driver and _local_targets(host)
    with_drivers = [replace(target, driver=host.driver, wsl=host.wsl) for target in targets] if is_local else targets
    gpu_packages = _gpu_package_settings(packages, frameworks, lock, with_drivers)
    # Where there is nothing to check, the report says that torch is missing.
    found = [framework.name for framework in frameworks] or ["torch"] * (not gpu_packages)
    settings = {
        **probe_settings(targets, lock, read_record(environment.prefix / BUILT)),
        "frameworks": [b.framework for b in lock.builds] if lock else found,
        "packages": gpu_packages,
        "driver": str(host.driver) if host.status == Status.OK else "",
        "why_no_gpu": host.detail,
        "compile_only": compile_only,
        # A container can read the kernel's files without having been given the GPUs that they list.
        "gpu_expected": host.status.is_fault or (host.status == Status.OK and host.source != "kernel"),
        "gpu_count": len(host.gpus),
        "lost_gpus": host.detail if host.lost else "",
        "wsl": host.wsl,
    }
    return run_probes(environment.python, variables, settings, timeout, progress.step, progress.detail)


def _settings_without_gpu(lock: Lock, host: Host, fleet: Fleet | None) -> dict[str, Any]:
    """Return the probe's settings for a part without CUDA. An idle GPU is a failure, but for `--gpu none`."""
    if fleet and not fleet.cpu_targets:
        raise IncompatibleError(
            "The environment has no CUDA. `gpuenv install` with the same --gpu takes the part that has."
        )
    has_gpu = host.status == Status.OK or host.status.is_fault
    own = {"frameworks": list(lock.frameworks), "packages": [], "driver": ""}
    return probe_settings((), lock, {}) | own | {"gpu_expected": has_gpu and not fleet}


def _survey(environment: Environment, variables: dict[str, str]) -> tuple[Packages, list[InstalledFramework]]:
    """Return the packages and the frameworks that the environment's Python can find."""
    with started_script(environment.python, "probe.doctor.survey", *FRAMEWORKS, env=variables) as (process, folder):
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        facts = read_record(folder / "facts")
    packages = Packages(Path(facts.get("prefix", environment.prefix)).resolve(), map(Path, facts.get("path", ())))
    modules = {name: Path(file) for name, file in facts.get("modules", {}).items()}
    return packages, installed_frameworks(modules, packages)


def _gpu_package_settings(
    packages: Packages, frameworks: Sequence[InstalledFramework], lock: Lock | None, targets: Sequence[Target]
) -> list[dict[str, Any]]:
    targets = lock.as_run(targets) if lock else targets
    survey = GpuSurvey(lock, lock.platforms[0].stack if lock else stack_of(frameworks), targets)
    return [
        package_settings(package, targets, lock, conda=found.name * found.is_conda, clash=cuda_clash(package))
        for found, package in survey.gpu_packages(packages).items()
    ]


def _local_targets(host: Host) -> Sequence[Target]:
    return [Target(capability=gpu.capability, name=display_name(gpu.name)) for gpu in host.gpus if gpu.capability]


def _declared_targets(environment: Environment) -> Sequence[Target]:
    """Return the GPUs that the `variables` of the environment's environment.yml name."""
    names = declared_variables(environment.prefix).get("TORCH_CUDA_ARCH_LIST", "")
    return [Target(capability=Capability.parse(name)) for name in re.findall(r"\d+\.\d", names)]
