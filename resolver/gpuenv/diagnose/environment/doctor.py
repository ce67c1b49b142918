"""Examining an environment. Importing the framework takes longest, so it starts first and all else runs beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.binaries.loading import TRACE
from gpuenv.diagnose.environment.probes import TIMEOUT_SECONDS, start_probe
from gpuenv.errors import InputError
from gpuenv.host.detect import detect
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.model.build import FRAMEWORKS

if TYPE_CHECKING:
    from gpuenv.diagnose.environment.report import Diagnosis
    from gpuenv.host.fleet import DriverNames


def _default_prefix() -> Path:
    python = shutil.which("python") or shutil.which("python3")
    return Path(python) if python and not os.path.lexists(DEFAULT_PREFIX) else DEFAULT_PREFIX


def _variables(environment: Environment) -> dict[str, str]:
    """Return the environment's variables. An active one is not activated again, which would hide later changes."""
    active = os.environ.get("CONDA_PREFIX")
    return dict(os.environ) if active and Path(active).resolve() == environment.prefix else environment.variables()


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
    environment = Environment.at(given)
    variables = _variables(environment)
    with ExitStack() as stack:
        modules = (*FRAMEWORKS, "torchvision", "torchaudio", "apex")
        try:
            survey = stack.enter_context(start_probe(environment, variables, "survey", *modules)).result()
        except OSError as error:
            raise InputError(f"{environment.python} cannot be run: {error.strerror}.") from error
        if not survey.facts:
            said = f": {survey.last_line}" if survey.last_line else "."
            raise InputError(f"{environment.python} is not a working Python of 3.6 or later. It {survey.ending}{said}")
        imports = {
            name: stack.enter_context(start_probe(environment, variables | TRACE, "imports", name))
            for name in FRAMEWORKS
            if name in survey.facts["modules"]
        }
        build_tools = stack.enter_context(start_probe(environment, variables, "build_tools"))

        host = stack.enter_context(ThreadPoolExecutor()).submit(detect, root=root)

        # Importing the rules takes a good part of the time that the probes do.
        from gpuenv.diagnose.environment.run_checks import Options, run_checks

        options = Options(given, tuple(gpus), driver, wsl, tuple(hosts), lock, for_build, timeout, root)
        return run_checks(options, environment, variables, survey.facts, imports, build_tools, host)
