"""Deciding what an environment is verified for, and putting the rules into the probe's terms."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.addons import built_addons
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.lock.probe_settings import probe_settings
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import Target
from gpuenv.progress import SILENT, Progress
from gpuenv.rules.gpus import display_name
from gpuenv.runtime.probe.runner import TIMEOUT_SECONDS, framework_settings
from gpuenv.verify.report import Report
from gpuenv.verify.runner import run_probe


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
    targets = (fleet and fleet.targets) or _local(host) or (lock and lock.targets) or _declared(environment)
    settings = {
        **probe_settings(targets, lock, built_addons(environment)),
        "arch_list": variables.get("TORCH_CUDA_ARCH_LIST") if lock else None,
        "compile_only": compile_only,
        # A container can read the kernel's files without having been given the GPUs that they list.
        "gpu_expected": host.status.is_fault or (host.status == Status.OK and host.source != "kernel"),
        "gpu_count": len(host.gpus),
        "lost_gpus": host.detail if host.lost else "",
        "wsl": host.wsl,
    }
    frameworks = [build.framework for build in lock.builds] if lock else _installed_frameworks(environment, variables)
    driver = str(host.driver) if host.status == Status.OK else ""
    checks = []
    for own in framework_settings(settings, frameworks, driver, host.detail):
        checks += run_probe(environment, variables, own, timeout, progress)
    return Report(tuple(checks), compile_only)


def _installed_frameworks(environment: Environment, variables: dict[str, str]) -> list[str]:
    """With none, torch is checked for, so that the report says what is missing."""
    with environment.script("probe.installed") as (command, folder), suppress(subprocess.TimeoutExpired):
        result = subprocess.run([*command, *FRAMEWORKS], cwd=folder, env=variables, capture_output=True, timeout=60)
        return [name for name in FRAMEWORKS if name.encode() in result.stdout.split()] or ["torch"]
    return ["torch"]


def _local(host: Host) -> Sequence[Target]:
    return [Target(capability=gpu.capability, name=display_name(gpu.name)) for gpu in host.gpus if gpu.capability]


def _declared(environment: Environment) -> Sequence[Target]:
    """The architectures in the `variables` of the environment.yml that conda made it from."""
    with suppress(OSError, ValueError, LookupError):
        names = json.loads((environment.prefix / "conda-meta" / "state").read_bytes())["env_vars"][
            "TORCH_CUDA_ARCH_LIST"
        ]
        return [Target(capability=Capability.parse(name)) for name in re.findall(r"\d+\.\d", names)]
    return []
