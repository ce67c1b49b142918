"""From a lock to a working environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuenv.backends.cache import require_locks
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.errors import IncompatibleError, InputError
from gpuenv.files import short_digest
from gpuenv.host.detect import detect, this_glibc, this_platform
from gpuenv.host.fleet import Fleet, host_targets
from gpuenv.host.machine_nvcc import missing_nvcc
from gpuenv.host.profile import Status
from gpuenv.install.addons import plan_jobs
from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.install.slots import Slots
from gpuenv.install.steps import Steps
from gpuenv.lock.file import content_hash
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import Target
from gpuenv.progress import SILENT, Progress
from gpuenv.runtime.setup.carry import CannotCarry
from gpuenv.runtime.setup.removal import discard_unfinished
from gpuenv.runtime.setup.switch import prepare_slot, switch_to


@dataclass(frozen=True)
class Installation:
    prefix: Path
    reused: bool
    """True if the lock was installed there already."""
    notes: tuple[str, ...]


def install(
    lock: Lock,
    prefix: Path | str = DEFAULT_PREFIX,
    *,
    fleet: Fleet | None = None,
    build_from: Mapping[str, Path] | None = None,
    builds_only: bool = False,
    force: bool = False,
    offline: bool = False,
    progress: Progress = SILENT,
) -> Installation:
    """Install the lock for a fleet: by default this machine's GPUs, or if it has none, the lock's own targets.

    `build_from` gives local checkouts or archives for the lock's source builds. `builds_only` adds those builds to an
    environment that another installer made from the lock. `force` builds the environment afresh, without what was
    added to it by hand, and moves aside a prefix that gpuenv did not make.
    """
    slots = Slots(Path(prefix))
    if not builds_only:
        slots.check_free(force=force)
    targets, notes = (fleet.actual_targets, []) if fleet else _local_targets(lock)
    _check_machine(lock, targets)
    if missing := missing_nvcc(lock, Path(prefix)):
        raise IncompatibleError(f"{missing}\nNothing was downloaded.")
    require_locks()
    http = Http(PipConfig.load(), offline=offline, logins=lock.request.urls())
    work = Steps(lock, (*lock.targets, *targets), http, progress)
    jobs = plan_jobs(lock, work.archs, build_from or {}, http)
    if builds_only:
        work.add_builds(Environment.at(prefix), jobs)
        return Installation(Path(prefix), False, tuple(notes))

    key = short_digest(" ".join([content_hash(lock.packages), *(job.key for job in jobs)]))
    with slots.exclusive(progress):
        slot = None if force else slots.current(key)
        reused = bool(slot and work.is_intact(slot))
        if not (slot and reused):
            notes += [f"{prefix} no longer matched the lock, so it was made anew."] * bool(slot)
            slot = slots.new(key)
        try:
            if not reused:
                work.fill(slot)
            prepare_slot(slot, slots.link)
            work.finish(slot, () if reused else jobs)
            notes += switch_to(slot, slots.link, afresh=force)
        except CannotCarry as error:
            raise InputError(str(error)) from error
        finally:
            discard_unfinished(slot)
    return Installation(Path(prefix), reused, tuple(notes))


def _local_targets(lock: Lock) -> tuple[Sequence[Target], list[str]]:
    host = detect()
    if host.status == Status.OK and all(gpu.capability for gpu in host.gpus):
        return host_targets(host, None), []
    gpus = ", ".join(dict.fromkeys(target.capability.sm for target in lock.targets))
    trouble = host.detail if host.status.is_fault else f"This machine has no {'known ' * bool(host.gpus)}GPU."
    return (), [f"{trouble} The environment is for the lock's targets ({gpus})."]


def _check_machine(lock: Lock, targets: Sequence[Target]) -> None:
    if this_platform() != lock.platform:
        raise IncompatibleError(f"The lock is for {lock.platform}, and this machine is {this_platform()}.")
    glibc = this_glibc()
    if glibc is None or glibc < lock.glibc:
        cure = f" Solve again with `gpuenv solve --glibc {glibc}`." if glibc else ""
        raise IncompatibleError(f"The lock needs glibc {lock.glibc}, and this machine has {glibc or 'none'}.{cure}")
    for target in targets:
        if problems := lock.problems(target):
            raise IncompatibleError(
                f"The lock cannot run on the {target}, so nothing was downloaded.\n{problems[0]}\n"
                "Run `gpuenv solve --gpu auto` on that machine. "
                "To install here for another one, name it with --gpu or --host."
            )
