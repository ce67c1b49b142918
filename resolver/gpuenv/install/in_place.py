"""Bringing an installed environment to a lock that differs from its own only in some ordinary wheels.

This is what makes a small change quick, so it imports little and reads only the files of those wheels.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpuenv.backends.index.http import Http
from gpuenv.install.environment import Environment
from gpuenv.install.wheels import install_wheels
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.progress import SILENT, Progress
from gpuenv.runtime.location import BUILT, EDITABLE, UNBUILT, read_record
from gpuenv.runtime.setup.bytecode.compiling import COMPILED, compile_modules, is_wanted
from gpuenv.runtime.setup.changes.exchange import Exchange, NotInPlaceError, exchanging
from gpuenv.runtime.setup.contents import canonical_name
from gpuenv.runtime.setup.finish import Finisher
from gpuenv.runtime.setup.hard_links import LIBRARY, open_to_readers, unshare_editable_files
from gpuenv.runtime.setup.stack_flag import clear_executable_stacks
from gpuenv.user_settings import cache_dir
from gpuenv.wording import listing


def change_in_place(lock: Lock, lock_text: str, slot: Path, finisher: Finisher, http: Http, progress: Progress) -> None:
    """Exchange the wheels in which the slot differs from the lock, or raise NotInPlaceError and change nothing."""
    before, after = finisher.holdings.earlier(slot), finisher.holdings.wheels
    if not before:
        raise NotInPlaceError("it differs in more than ordinary wheels")
    leaving = [name for name, wheel in before.wheels.items() if after.get(name) != wheel]
    coming = [p for p in lock.managed_by("pip") if p.name in after and before.wheels.get(p.name) != after[p.name]]
    has_addons = bool(read_record(slot / BUILT))
    if has_addons and not set(leaving) <= set(before.later):
        raise NotInPlaceError("its add-ons were built with a package that goes")
    if read_record(slot / UNBUILT):
        raise NotInPlaceError("what did not build in it may build now")
    built = (canonical_name(name) for record in (BUILT, EDITABLE) for name in read_record(slot / record).values())
    with exchanging(slot) as exchange:
        exchange.take_out(leaving, {*before.wheels, *(package.name for package in lock.packages), *built})
        exchange.check_absent([package.name for package in coming])
        finisher.prepare_exchange(slot)
        if coming:
            _stage(lock, coming, exchange, http, progress)
        later = sorted({*before.later, *(package.name for package in coming)} & after.keys()) if has_addons else []
        exchange.commit(finisher.records(slot, lock_text, later))
    if gone := [name for name in leaving if name not in after]:
        progress.step(f"Removed {listing(gone)}")


def _stage(lock: Lock, wheels: Sequence[Package], exchange: Exchange, http: Http, progress: Progress) -> None:
    """Install the wheels into the work folder, and do to them what a whole install does."""
    staged, python = exchange.staged, exchange.slot / "bin/python"
    install_wheels(wheels, lock.request, Environment(staged, python), http, progress)
    (staged / ".lock").unlink(missing_ok=True)
    packages = exchange.staged_packages()
    if not {wheel.name for wheel in wheels} <= {package.name for package in packages}:
        raise NotInPlaceError("uv laid the wheels out for another Python")
    if any(LIBRARY.search(name) for package in packages for name in package.files):
        from gpuenv.install.gpu_check import has_gpu_packages

        if has_gpu_packages(lock, staged) or clear_executable_stacks(staged):
            raise NotInPlaceError("a new library has to be examined with the others")
    unshare_editable_files(staged, is_in_use=False)
    if not is_wanted() or compile_modules(staged, python, cache_dir(), SILENT.advance):
        (exchange.slot / COMPILED).unlink(missing_ok=True)
    open_to_readers(staged, like=exchange.slot)
