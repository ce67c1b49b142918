"""Deciding what an environment is verified for, and putting the rules into the probe's terms."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuenv.compat.build import FRAMEWORKS
from gpuenv.compat.capability import Capability
from gpuenv.compat.gpus import display_name
from gpuenv.compat.tables import settings as settings_of
from gpuenv.compat.target import Target
from gpuenv.compat.toolkit import toolkits
from gpuenv.host.detect import detect
from gpuenv.host.fleet import Fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.addons import built_addons
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.probe_settings import addon_settings, coverage_settings
from gpuenv.progress import SILENT, Progress
from gpuenv.verify.report import Report
from gpuenv.verify.runner import run_probe

TIMEOUT_SECONDS = 600.0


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
    built = built_addons(environment)
    settings = {
        **coverage_settings(targets, lock),
        "addons": [addon_settings(name, built.get(name)) for name in sorted({*settings_of("addons"), *built})],
        "arch_list": variables.get("TORCH_CUDA_ARCH_LIST") if lock else None,
        "max_gcc": {str(known.cuda): known.max_gcc for known in toolkits()},
        "without_nvcc": bool(lock and not lock.nvcc),
        "compile_only": compile_only,
        # A container can read the kernel's files without having been given the GPUs that they list.
        "gpu_expected": host.status.is_fault or (host.status == Status.OK and host.source != "kernel"),
        "gpu_count": len(host.gpus),
    }
    frameworks = [build.framework for build in lock.builds] if lock else _installed_frameworks(environment, variables)
    checks = []
    # Each has a process of its own: they do not always share one peacefully.
    for framework in frameworks:
        why = f"{framework} finds no GPU under driver {host.driver}:" if host.status == Status.OK else host.detail
        own = {"framework": framework, "with_kernel": framework == frameworks[0], "why_no_gpu": why}
        checks += run_probe(environment, variables, settings | own, timeout, progress)
    return Report(tuple(checks), compile_only)


def _installed_frameworks(environment: Environment, variables: dict[str, str]) -> list[str]:
    """With none, torch is checked for, so that the report says what is missing."""
    with environment.script("installed") as (command, folder), suppress(subprocess.TimeoutExpired):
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
