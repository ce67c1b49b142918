"""Examining an environment. Importing the framework takes longest, so it starts first and all else runs beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.diagnose.environment.probes import TIMEOUT_SECONDS, Probes
from gpuenv.host.detect import detect
from gpuenv.install.environment import DEFAULT_PREFIX, Environment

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
    root: Path = Path("/"),
) -> Diagnosis:
    """Find what is wrong with an environment: by default .gpuenv/env, or else that of the `python` on PATH.

    It is checked against `gpus`, `driver`, `wsl` and `hosts`, or else this machine's GPUs, or else those of its lock.
    With `for_build`, whatever would stop the build of a CUDA extension is a fault.
    `timeout` is for each import, and `root` is where /proc, /dev/shm and the marks of a container are looked for.
    """
    given = _default_prefix() if prefix is None else Path(prefix)
    with ExitStack() as stack:
        probes = Probes(Environment.at(given), stack)
        host = stack.enter_context(ThreadPoolExecutor()).submit(detect, root=root)

        # Importing the rules takes a good part of the time that the probes do.
        from gpuenv.diagnose.environment.context import Context, named_machines
        from gpuenv.diagnose.environment.run_checks import run_checks

        named = named_machines(gpus, driver, hosts, wsl=wsl)
        return run_checks(Context(given, probes, host, named, lock=lock, for_build=for_build, root=root), timeout)
