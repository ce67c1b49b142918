"""From a lock to a working environment."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from gpuenv.binaries.library import read_library
from gpuenv.binaries.stack_flag import clear_executable_stacks
from gpuenv.compat.target import Target
from gpuenv.errors import ExternalError, IncompatibleError
from gpuenv.files import write_atomically
from gpuenv.frameworks.torch.architectures import arch_list
from gpuenv.host.detect import detect, this_glibc, this_platform
from gpuenv.host.fleet import Fleet, host_targets
from gpuenv.host.profile import Status
from gpuenv.inside.torch_layout import kernel_libraries
from gpuenv.install.environment import DEFAULT_PREFIX, INSTALLED_LOCK, Environment
from gpuenv.install.packages import install_conda, install_wheels
from gpuenv.install.slots import Slots, discard
from gpuenv.lock.file import content_hash, render_lock
from gpuenv.lock.lock import Lock
from gpuenv.progress import SILENT, Progress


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
    force: bool = False,
    offline: bool = False,
    progress: Progress = SILENT,
) -> Installation:
    """Install the lock for a fleet: by default this machine's GPUs, or if it has none, the lock's own targets.

    `force` builds the environment afresh, and moves aside a prefix that gpuenv did not make.
    """
    slots = Slots(Path(prefix))
    slots.check_free(force=force)
    targets, notes = (fleet.actual_targets, []) if fleet else _local_targets(lock)
    _check_machine(lock, targets)
    targets = (*lock.targets, *targets)
    for folder in (slots.folder, slots.link.parent):
        folder.mkdir(parents=True, exist_ok=True)
    if slots.link.parent.name == DEFAULT_PREFIX.parent.name and not (slots.link.parent / ".gitignore").exists():
        write_atomically(slots.link.parent / ".gitignore", "*\n")

    guard = FileLock(slots.folder / "lock")
    try:
        guard.acquire(timeout=0)
    except Timeout:
        progress.step(f"Waiting for another install into {prefix}")
        guard.acquire()
    try:
        key = content_hash(lock)[:12]
        existing = None if force else slots.complete(key)
        slot = existing or slots.new(key)
        try:
            if not existing:
                _fill(slot, lock, progress, offline)
            _finish(slot, lock, targets)
        except BaseException:
            if not existing:
                discard(slot)
            raise
        if aside := slots.switch_to(slot):
            notes.append(f"What was at {prefix} has been moved to {aside}.")
    finally:
        guard.release()
    return Installation(Path(prefix), bool(existing), tuple(notes))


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
        cure = f" Solve again with --glibc {glibc}." if glibc else ""
        raise IncompatibleError(f"The lock needs glibc {lock.glibc}, and this machine has {glibc or 'none'}.{cure}")
    for target in targets:
        if problems := lock.problems(target):
            raise IncompatibleError(
                f"The lock cannot run on the {target}, so nothing was downloaded.\n{problems[0]}\n"
                "Run `gpuenv solve` for that machine. To install here for another one, name it with --gpu or --host."
            )


def _fill(slot: Path, lock: Lock, progress: Progress, offline: bool) -> None:
    install_conda(lock, slot, progress, offline=offline)
    install_wheels(lock, Environment.at(slot), progress, offline=offline)
    progress.step("Checking the installed libraries")
    for path in clear_executable_stacks(slot):
        progress.detail(f"Cleared the executable-stack flag of {path.relative_to(slot)}")


def _finish(slot: Path, lock: Lock, targets: Sequence[Target]) -> None:
    """The steps that depend on the targets, and so are repeated for an environment that is reused."""
    _check_binary(slot, lock, targets)
    torch = lock.builds[0]
    archs = arch_list((target.capability for target in targets), torch.version, lock.nvcc or torch.cuda)
    with Environment.at(slot).script("activation") as (command, folder):
        result = subprocess.run([*command, str(torch.cuda), archs], cwd=folder, capture_output=True, errors="replace")
    if result.returncode:
        raise ExternalError(
            f"The environment's Python could not write its activation scripts:\n{result.stderr.strip()}"
        )
    write_atomically(slot / INSTALLED_LOCK, render_lock(lock))


def _check_binary(slot: Path, lock: Lock, targets: Sequence[Target]) -> None:
    """Hold the targets against what the installed torch really contains, whatever the catalog said."""
    package = slot / "lib" / f"python{lock.python}" / "site-packages" / "torch"
    found = (read_library(Path(path), path).own_code for path in kernel_libraries(str(package)))
    code = next(filter(None, found), None)
    build = lock.builds[0]
    if code is None:
        raise IncompatibleError(f"{build} holds no GPU code, so it was not installed.")
    real = replace(lock, builds=(replace(build, code=code),))
    for target in targets:
        if problems := real.problems(target):
            raise IncompatibleError(
                f"The real binary differs from the {build.evidence.value} facts in the lock, so it was not installed.\n"
                f"{problems[0]}\nSolve again with 'torch!={build.version}'."
            )
