"""The checks of `gpuenv verify` for one framework, run by the environment's own Python.

The rules of compatibility come as data, in the settings:

    events          the file descriptor to report on
    framework       torch, tensorflow or jax, or python for a lock with none of them
    with_kernel     whether this framework's checks include the test kernel
    targets         [{gpu, capability, runs, compiles, newest_ptx}]: each GPU, the names of the machine code it runs and
                    of the PTX it can use, and the newest CUDA whose PTX its driver compiles, if that is known
    arch_list       TORCH_CUDA_ARCH_LIST to build with, or null to derive one from the targets
    addons          the compiled add-ons to look for, as addons.py takes them
    max_gcc         the newest gcc for each CUDA release
    locked          the environment was installed from a lock, and so must hold its own CUDA libraries
    without_nvcc    the environment was solved with no nvcc, so one that merely happens to be on PATH is passed over
    gpu_expected    the machine has a GPU, so it is a failure if the framework finds none
    why_no_gpu      what to say in either case
    lost_gpus       if given, what is wrong with a card that the driver has lost
    wsl             if given, whether this is WSL
    gpu_count, optional_libraries, allow_ptx_jit, compile_only
"""

import os
import sys
from typing import Any, Dict

from .checks import Checks, Skipped, Steps
from .frameworks.torch_probe import TorchProbe
from .frameworks.xla_probe import XlaProbe


def _skip_code() -> str:
    raise Skipped("the lock has no framework, and the GPU code of other packages is not examined")


def _skip_kernel() -> str:
    raise Skipped("the test kernel runs only through torch, TensorFlow or JAX; run your own program on the GPU")


def _steps(settings: Dict[str, Any], checks: Checks) -> Steps:
    if settings["framework"] == "python":
        version = f"Python {sys.version.split()[0]}"
        return [("python", lambda: version, []), ("gpu-code", _skip_code, []), ("kernel", _skip_kernel, [])]
    return (TorchProbe if settings["framework"] == "torch" else XlaProbe)(settings, checks).steps()


def main(settings: Dict[str, Any]) -> None:
    with os.fdopen(settings["events"], "w") as events:
        os.set_inheritable(settings["events"], False)
        checks = Checks(events)
        steps = _steps(settings, checks)
        checks.emit(status="planned", names=[name for name, _, _ in steps])
        for step in steps:
            checks.run(*step)
