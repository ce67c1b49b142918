"""Examining an environment. Importing the framework takes longest, so it starts first and all else runs beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.diagnose.environment.probes import TIMEOUT_SECONDS, Probes
from gpuenv.host.detect import detect
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.progress import SILENT, Progress

if TYPE_CHECKING:
    from gpuenv.diagnose.environment.report import Diagnosis
    from gpuenv.host.fleet import DriverNames


def _default_prefix() -> Path:
    python = shutil.which("python") or shutil.which("python3")
    return Path(python) if python and not os.path.lexists(DEFAULT_PREFIX) else DEFAULT_PREFIX


def doctor(
    prefix: Path | str | None = None,
    *,
    gpus: Sequence[str] = (),
    driver: DriverNames = None,
    wsl: bool = False,
    hosts: Sequence[Path] = (),
    lock: Path | None = None,
    for_build: bool = False,
    timeout: float = TIMEOUT_SECONDS,
    offline: bool = False,
    progress: Progress = SILENT,
    root: Path = Path("/"),
) -> Diagnosis:
    """Find what is wrong with an environment: by default .gpuenv/env, or else that of the `python` on PATH.

    It is checked against `gpus`, `driver`, `wsl` and `hosts`, or else this machine's GPUs, or else those of its lock.
    With `for_build`, whatever would stop the build of a CUDA extension is a fault.
    With `offline`, the way out is not solved. Nothing else uses the network.
    `timeout` is for each import, and `root` is where /proc, /dev/shm and the marks of a container are looked for.
    """
    given = _default_prefix() if prefix is None else Path(prefix)
    # The scripts are stopped first, since the threads wait for them.
    with ThreadPoolExecutor(3) as threads, ExitStack() as stack:
        probes = Probes(Environment.at(given), stack)
        host = threads.submit(detect, root=root)

        # Importing the rules takes a good part of the time that the probes do.
        from gpuenv.diagnose.environment.context import Context
        from gpuenv.diagnose.environment.run_checks import run_checks
        from gpuenv.diagnose.environment.targets import named_machines

        named = named_machines(gpus, driver, hosts, wsl=wsl)
        context = Context(given, probes, host, named, lock=lock, for_build=for_build, root=root)
        progress.step("Examining and importing the packages")
        with closing(probes):
            diagnosis, gpu_packages, remedies = run_checks(context, threads, timeout)
    if not diagnosis.faults:
        return diagnosis
    from gpuenv.diagnose.environment.way_out.solving import way_out

    way = way_out(context, diagnosis.faults, gpu_packages, remedies, offline=offline, progress=progress)
    return replace(diagnosis, way_out=way)
