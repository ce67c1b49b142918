"""The checks of `gpuenv verify` for one framework, run by the environment's own Python.

The argument is a JSON file. The rules of compatibility come in it as data:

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

import json
import os
import sys
from typing import Any, Dict

from .cards import Cards
from .checks import Checks, Steps
from .frameworks import no_framework
from .frameworks.torch_probe import TorchProbe
from .frameworks.xla_probe import XlaProbe


def _framework_steps(settings: Dict[str, Any], checks: Checks) -> Steps:
    cards = Cards.of_this_machine(settings)
    settings["targets"] = cards.targets
    if cards.used and not settings["gpu_expected"]:
        settings.update(gpu_expected=True, why_no_gpu=f"{settings['framework']} does not find {cards.used[0]}:")
    return (TorchProbe if settings["framework"] == "torch" else XlaProbe)(settings, checks, cards).steps()


def main() -> None:
    with open(sys.argv[1]) as file:
        settings = json.load(file)
    with os.fdopen(settings["events"], "w") as events:
        os.set_inheritable(settings["events"], False)
        checks = Checks(events)
        steps = (
            no_framework.steps() if settings["framework"] == no_framework.NAME else _framework_steps(settings, checks)
        )
        for name, _ in steps:
            checks.emit(name=name, status="planned")
        for name, step in steps:
            checks.run(name, step)


if __name__ == "__main__":
    main()
