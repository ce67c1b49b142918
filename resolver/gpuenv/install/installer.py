"""From a lock to a working environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from gpuenv.backends.cache import require_locks
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.errors import ExternalError, IncompatibleError, InputError
from gpuenv.export.setup_plan import expected_packages, setup_plan
from gpuenv.files import short_digest
from gpuenv.host.detect import this_glibc, this_platform
from gpuenv.host.fleet import Fleet
from gpuenv.host.machine_nvcc import missing_nvcc
from gpuenv.host.parts import choose_part
from gpuenv.install.environment import DEFAULT_PREFIX, Environment, as_gpuenv_error
from gpuenv.install.full_disk import advising_on_full_disk
from gpuenv.install.in_place import change_in_place
from gpuenv.install.slots import Slots
from gpuenv.install.sources import find_sources
from gpuenv.install.wheels import install_wheels
from gpuenv.lock.file import render_lock
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.target import MAC, Target
from gpuenv.progress import SILENT, Progress
from gpuenv.runtime.location import INSTALLED_LOCK, is_for_gpu, is_relocated, linked_slot
from gpuenv.runtime.setup.changes.exchange import NotInPlaceError, undo_unfinished
from gpuenv.runtime.setup.finish import Finisher, current_slot
from gpuenv.runtime.setup.integrity import holds_packages
from gpuenv.runtime.setup.removal import discard_unfinished
from gpuenv.user_settings import cache_dir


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

    Of a lock with several parts, it takes the one that fits: see `choose_part`.
    `build_from` gives local checkouts or archives for the lock's source builds. `builds_only` adds those builds to an
    environment that another installer made from the lock. `force` builds the environment afresh, without what was
    added to it by hand, and moves aside a prefix that gpuenv did not make.
    """
    slots = Slots(Path(prefix))
    if not builds_only:
        slots.check_free(force=force)
    chosen = choose_part(lock, fleet, keep_gpu=is_for_gpu(Path(prefix)))
    if len(lock.parts) > 1:
        progress.step(f"Taking the lock's part for {chosen.lock.label}")
    lock, targets, notes = chosen.lock, chosen.targets, list(chosen.notes)
    _check_machine(lock, targets)
    targets = lock.as_run(targets)
    if missing := missing_nvcc(lock, Path(prefix)):
        raise IncompatibleError(f"{missing}\nNothing was downloaded.")
    require_locks()
    http = Http(PipConfig.load(), offline=offline, logins=lock.request.urls())
    sources = find_sources(lock, build_from or {}, http)
    plan = setup_plan(lock, (*lock.targets, *targets))
    lock_text = cache(partial(_lock_text, lock))
    with progress.ongoing() as progress, advising_on_full_disk(Path(prefix)), as_gpuenv_error():
        finisher = Finisher(plan, sources, cache_dir(), progress.step, progress.detail, progress.advance)
        if builds_only:
            _finish_other_environment(lock, Environment.at(prefix).prefix, finisher)
            return Installation(Path(prefix), False, tuple(notes))
        if slots.is_read_only():
            if force:
                raise ExternalError(f"{prefix} is read-only for you. Make an environment of your own with -p.")
            finisher.require_current(slots.link)
            return Installation(Path(prefix), True, tuple(notes))
        with slots.exclusive(progress):
            if linked_slot(slots.link) and not is_relocated(slots.link):
                undo_unfinished(slots.link.resolve())
            slot, reused = None if force else current_slot(slots.link), False
            if slot and not finisher.matches_current(slots.link):
                slot = slot if _changed_in_place(lock, lock_text(slot), slot, finisher, http, progress) else None
            elif slot and not (reused := finisher.is_intact(slot)):
                notes.append(f"{prefix} no longer matched the lock, so it was made anew.")
                slot = None
            is_new, slot = not slot, slot or slots.new(short_digest(plan["packages_digest"]))
            try:
                if is_new:
                    notes += _fill(slot, lock, targets or lock.targets, http, progress)
                notes += finisher.finish_slot(slot, slots.link, lock_text(slot), afresh=force)
            finally:
                discard_unfinished(slot)
    return Installation(Path(prefix), reused, tuple(notes))


def _changed_in_place(lock: Lock, text: str, slot: Path, finisher: Finisher, http: Http, progress: Progress) -> bool:
    try:
        change_in_place(lock, text, slot, finisher, http, progress)
    except NotInPlaceError as reason:
        progress.detail(f"The environment is made anew, because {reason}.")
        return False
    return True


def _fill(slot: Path, lock: Lock, targets: Sequence[Target], http: Http, progress: Progress) -> list[str]:
    """Put all the lock's packages into a new slot, and return notes on them."""
    from gpuenv.install.gpu_check import check_gpu_packages
    from gpuenv.install.packages import install_conda

    install_conda(lock, slot, progress, offline=http.offline)
    install_wheels(lock.managed_by("pip"), lock.request, Environment.at(slot), http, progress)
    progress.step("Examining the GPU packages")
    return check_gpu_packages(lock, slot, targets)


def _finish_other_environment(lock: Lock, prefix: Path, finisher: Finisher) -> None:
    """Finish an environment that another installer made, if it has the packages that an add-on's wheel is tied to."""
    if not holds_packages(prefix, expected_packages(lock, only=(*FRAMEWORKS, "python", "pytorch", "cuda-nvcc"))):
        raise InputError(
            f"{prefix} does not hold the lock's Python, framework and nvcc. "
            "--builds-only is for an environment made from this lock or its environment.yml."
        )
    finisher.finish_prefix(prefix, _lock_text(lock, prefix), with_builds=True)


def _lock_text(lock: Lock, prefix: Path) -> str:
    return render_lock(lock, (prefix / INSTALLED_LOCK).parent)


def _check_machine(lock: Lock, targets: Sequence[Target]) -> None:
    if this_platform() != lock.platform:
        raise IncompatibleError(f"The lock is for {lock.platform}, and this machine is {this_platform()}.")
    glibc = this_glibc()
    if lock.platform != MAC and (glibc is None or glibc < lock.glibc):
        cure = f" Solve again with `gpuenv solve --glibc {glibc}`." if glibc else ""
        raise IncompatibleError(f"The lock needs glibc {lock.glibc}, and this machine has {glibc or 'none'}.{cure}")
    for target in targets:
        if problems := lock.problems(target):
            raise IncompatibleError(
                f"The lock cannot run on the {target}, so nothing was downloaded.\n{problems[0]}\n"
                "Run `gpuenv solve --gpu auto` on that machine. "
                "To install here for another one, name it with --gpu or --host."
            )
