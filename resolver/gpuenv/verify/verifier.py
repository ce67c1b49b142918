"""Deciding what an environment is verified for, and putting the rules into the probe's terms."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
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
    settings = {
        **probe_settings(targets, lock, read_record(environment.prefix / BUILT)),
        "frameworks": [b.framework for b in lock.builds] if lock else _installed_frameworks(environment, variables),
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


def _installed_frameworks(environment: Environment, variables: dict[str, str]) -> list[str]:
    """Return the frameworks that Python can find, or else torch, so that the report says what is missing."""
    with started_script(environment.python, "probe.doctor.survey", *FRAMEWORKS, env=variables) as (process, folder):
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        return list(read_record(folder / "facts").get("modules") or ["torch"])


def _local_targets(host: Host) -> Sequence[Target]:
    return [Target(capability=gpu.capability, name=display_name(gpu.name)) for gpu in host.gpus if gpu.capability]


def _declared_targets(environment: Environment) -> Sequence[Target]:
    """Return the GPUs that the `variables` of the environment's environment.yml name."""
    names = declared_variables(environment.prefix).get("TORCH_CUDA_ARCH_LIST", "")
    return [Target(capability=Capability.parse(name)) for name in re.findall(r"\d+\.\d", names)]
