"""Which GPUs an environment is examined for: the named ones, or else this machine's, or else its lock's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuenv.diagnose.environment.checks.machine import Machine
from gpuenv.host.fleet import DriverNames, Fleet, fleet_of, host_targets, is_auto, one_driver, select_fleet
from gpuenv.host.profile import Status
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import PORTABLE_GLIBC, Target


class Targets(NamedTuple):
    gpus: Sequence[Target]
    """What the environment is checked against."""
    fleet: Fleet | None
    """What a new environment is solved for. None if that is just this machine, or if no GPU is known."""


def named_machines(gpus: Sequence[str], driver: DriverNames, hosts: Sequence[Path], *, wsl: bool) -> Fleet:
    """Return what the flags say of the machines. It has no members if they name none other than this one."""
    if hosts or not all(map(is_auto, gpus)):
        return select_fleet(gpus, driver=driver, hosts=hosts, wsl=wsl)
    return Fleet((), one_driver(driver), wsl=wsl)


def choose_targets(named: Fleet, machine: Machine, lock: Lock | None) -> Targets:
    if named.members:
        return Targets(named.actual_targets, named)
    if named.cpu_targets:
        return Targets((), named)
    host = machine.host
    known = tuple(gpu for gpu in host.gpus if gpu.capability and str(gpu.capability) not in machine.display_cards)
    if not known:
        locked = list(map(named.with_driver, lock.targets)) if lock else []
        return Targets(locked, fleet_of(locked) if locked else None)
    local = host_targets(replace(host, status=Status.OK, gpus=known), None)
    # The lock's own cuda-compat is no other driver: it is given to the targets afterwards.
    driver = host.driver if lock and lock.cuda_compat else machine.driver
    targets = [named.with_driver(replace(target, driver=driver)) for target in local]
    # Without flags, `gpuenv solve` is for every card of this machine, or beside a lock for that lock's.
    if host.status == Status.OK and tuple(targets) == local and not machine.display_cards:
        return Targets(targets, None)
    # As in any solve for this machine, a newer glibc than the portable one is not asked for.
    return Targets(targets, fleet_of([replace(t, glibc=min(t.glibc, PORTABLE_GLIBC)) for t in targets]))
