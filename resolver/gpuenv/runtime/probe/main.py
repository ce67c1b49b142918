"""The checks of `gpuenv verify` for one framework or package, run by the environment's own Python.

The rules of compatibility come as data, in the settings:

    events          the file descriptor to report on
    name            torch, tensorflow or jax, python for an environment with none of them, or the name of the package
    package         for a package that is not a framework, what packages/package_probe.py takes
    gpu_works       for such a package, whether an earlier check has found a GPU
    with_kernel     whether this framework's checks include the test kernel
    targets         [{gpu, capability, runs, compiles, newest_ptx}]: each GPU, the names of the machine code it runs and
                    of the PTX it can use, and the newest CUDA whose PTX its driver compiles, if that is known
    arch_list       TORCH_CUDA_ARCH_LIST to build with, or null to derive one from the targets
    addons          the compiled add-ons to look for, as addons.py takes them
    max_gcc         the newest gcc for each CUDA release
    locked          the environment was installed from a lock, and so must hold its own CUDA libraries
    without_gpu     the environment is a lock's part for machines without a GPU
    without_nvcc    the environment was solved with no nvcc, so one that merely happens to be on PATH is passed over
    gpu_expected    the machine has a GPU, so it is a failure if the framework finds none
    why_no_gpu      what to say in either case
    lost_gpus       if given, what is wrong with a card that the driver has lost
    cuda_compat     for a lock with cuda-compat, the arguments of `is_wanted` in cuda_compat.py
    wsl             if given, whether this is WSL
    gpu_count, optional_libraries, allow_ptx_jit, compile_only
"""

import os
import resource
from typing import Any, Dict

from .checks import Checks, Steps
from .frameworks.cpu_probe import CpuProbe
from .frameworks.python_probe import PythonProbe
from .frameworks.torch_probe import TorchProbe
from .frameworks.xla_probe import XlaProbe
from .packages.libcuda import libcuda_steps
from .packages.package_probe import PackageProbe


def _steps(settings: Dict[str, Any], checks: Checks) -> Steps:
    if settings["without_gpu"]:
        return CpuProbe(settings).steps()
    if "package" in settings:
        return PackageProbe(settings, checks).steps()
    if settings["name"] == "python":
        return PythonProbe(settings, checks).steps()
    return (TorchProbe if settings["name"] == "torch" else XlaProbe)(settings, checks).steps()


def main(settings: Dict[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with os.fdopen(settings["events"], "w") as events:
        os.set_inheritable(settings["events"], False)
        checks = Checks(events)
        steps = libcuda_steps(settings) + _steps(settings, checks)
        checks.emit(status="planned", names=[name for name, _, _ in steps])
        for step in steps:
            checks.run(*step)
