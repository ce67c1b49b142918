"""Which part of a lock a machine gets. setup.sh follows the same rule, in `choose_part` of its machine.sh."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from gpuenv.errors import IncompatibleError
from gpuenv.host.detect import detect, this_platform
from gpuenv.host.fleet import Fleet, host_targets
from gpuenv.host.profile import Host, Status
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import MAC, CpuTarget, Target
from gpuenv.rules.gpus import gpu_flag_value
from gpuenv.wording import listing

NO_GPU_PART = "The lock has no part for a GPU. Add one on that machine with: gpuenv solve --gpu auto"


@dataclass(frozen=True)
class ChosenPart:
    lock: Lock
    targets: tuple[Target, ...] = ()
    """The GPUs to hold the part against. There are none if no GPU is here and none was named."""
    notes: tuple[str, ...] = ()


def no_part_for(target: CpuTarget) -> str:
    return f"The lock has no part for {target}. Add one with: gpuenv solve {' '.join(target.flag)}"


def left_out(part: Lock) -> list[str]:
    """Return a sentence that names what a part lacks for having no CUDA, if it lacks anything."""
    names = list(part.platforms[0].left_out)
    return [f"It leaves out {listing(names, len(names))}."] if names else []


def choose_part(lock: Lock, fleet: Fleet | None, *, keep_gpu: bool) -> ChosenPart:
    """Return the part to install here: that for the fleet, or if it names both kinds or none, that for this machine.

    `keep_gpu` says that the part for GPUs is installed. It then stays, since GPU nodes may share the folder.
    """
    platform = this_platform()
    for_gpu, for_cpu = lock.parts[0] if lock.for_gpu else None, lock.part_for(platform, for_gpu=False)
    if platform not in (platforms := [part.platform for part in lock.parts]):
        hint = f" {no_part_for(CpuTarget(platform))}" * (platform == MAC)
        raise IncompatibleError(
            f"The lock is for {listing(list(dict.fromkeys(platforms)))}, and this machine is {platform}.{hint}"
        )
    if fleet and not fleet.members:
        if not for_cpu:
            raise IncompatibleError(no_part_for(CpuTarget(platform)))
        return ChosenPart(for_cpu, notes=(_taken(for_cpu),))
    if fleet and not fleet.cpu_targets:
        if not for_gpu:
            raise IncompatibleError(NO_GPU_PART)
        return ChosenPart(for_gpu, fleet.actual_targets, (_taken(for_gpu),) * (len(lock.parts) > 1))
    host = detect()
    if for_cpu and host.lacks_gpu and not (keep_gpu and for_gpu and for_gpu.platform == platform):
        other = [_how_to_get(for_gpu)] if for_gpu and for_gpu.platform == platform else []
        return ChosenPart(for_cpu, notes=(" ".join(["This machine has no NVIDIA GPU.", _taken(for_cpu), *other]),))
    if not for_gpu:
        raise IncompatibleError(
            f"{host.detail or 'This machine has a GPU.'} Nothing was installed.\n{NO_GPU_PART}\n"
            "To install the part without CUDA all the same, pass --gpu none."
        )
    return _for_this_machine(for_gpu, host, has_cpu_part=bool(for_cpu), has_others=len(lock.parts) > 1)


def _taken(part: Lock) -> str:
    return " ".join([f"The environment is the lock's part for {part.label}.", *left_out(part)])


def _how_to_get(for_gpu: Lock) -> str:
    card = gpu_flag_value(for_gpu.targets[0].name, for_gpu.targets[0].capability)
    return f"To install for the GPUs, as on a login node, pass --gpu {shlex.quote(card)}."


def _for_this_machine(part: Lock, host: Host, *, has_cpu_part: bool, has_others: bool) -> ChosenPart:
    if host.status == Status.OK and all(gpu.capability for gpu in host.gpus):
        return ChosenPart(part, host_targets(host, None), (_taken(part),) * has_others)
    gpus = ", ".join(dict.fromkeys(target.capability.sm for target in part.targets))
    trouble = f"This machine has no {'known ' * bool(host.gpus)}GPU."
    if host.status.is_fault or (has_cpu_part and not (host.lacks_gpu or host.gpus)):
        trouble = host.detail
    other = " For its part without CUDA, pass --gpu none." * has_cpu_part
    return ChosenPart(part, notes=(f"{trouble} The environment is for the lock's targets ({gpus}).{other}",))
