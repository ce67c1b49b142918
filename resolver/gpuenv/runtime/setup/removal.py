"""Deleting the slots that have been replaced, but for those in use and for the user's own files."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterator, List, Optional

from ..location import INSTALLED_LOCK, files_in, is_slot, jupyter_kernels, stable_path, unfinished_mark
from .carry import is_equal
from .contents import Contents, listed_briefly
from .startup import IN_USE, REPLACED

MOUNTS = Path("/proc/self/mounts")
SHARED_DISK_DAYS = 30
"""How long a replaced environment stays where a job on another machine could be using it unseen."""
_LOCAL_FILE_SYSTEMS = re.compile(r"ext\d|xfs|btrfs|zfs|f2fs|bcachefs|tmpfs|overlay|ecryptfs|v?fat|ntfs3?|fuseblk")


def discard_unfinished(slot: Path) -> None:
    """Delete a slot if PREFIX never led to it, since it then holds nothing of the user's."""
    if unfinished_mark(slot).exists():
        shutil.rmtree(str(slot), ignore_errors=True)
        if not slot.exists():
            unfinished_mark(slot).unlink()


def _replaced_at(slot: Path) -> float:
    """Return the time at which the slot was replaced, or zero if that has not been noted yet."""
    with suppress(FileNotFoundError, ValueError):
        return float((slot / REPLACED).read_text())
    return 0


def _paths_of(process: Path) -> Iterator[bytes]:
    """Yield text in which to look for a folder that the process uses. Another user's processes show little."""
    for name in ("cmdline", "environ", "maps"):
        with suppress(OSError):
            yield (process / name).read_bytes()
    links = [process / "cwd", process / "exe"]
    with suppress(OSError):
        links += (process / "fd").iterdir()
    for link in links:
        with suppress(OSError):
            yield os.readlink(os.fsencode(str(link)))


def _process_using(slot: Path) -> Optional[str]:
    pattern = re.compile(re.escape(os.fsencode(str(slot))) + rb"(?!\d)")
    others = (path for path in Path("/proc").glob("[0-9]*") if int(path.name) != os.getpid())
    return next((path.name for path in others if any(map(pattern.search, _paths_of(path)))), None)


def _is_locked(slot: Path) -> bool:
    """Return whether a Python of the slot is running: in a container, as another user, or on another machine."""
    import fcntl

    try:
        with (slot / IN_USE).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_in_use(slot: Path) -> bool:
    return _is_locked(slot) or bool(_process_using(slot))


def is_on_local_disk(slot: Path) -> bool:
    kinds = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).splitlines() if MOUNTS.exists() else ():
        _, place, kind = line.split()[:3]
        kinds[Path(place.replace("\\040", " "))] = kind
    return bool(_LOCAL_FILE_SYSTEMS.fullmatch(next((kinds[place] for place in slot.parents if place in kinds), "")))


def why_needed(slot: Path) -> Optional[str]:
    """Return a sentence on why a slot that is not the current one may still be in use, if it may be."""
    process = _process_using(slot)
    if process or _is_locked(slot):
        return f"{slot} is still in use{f' by process {process}' if process else ''}, so it stays."
    if not (_replaced_at(slot) or is_on_local_disk(slot)):
        return f"{slot} stays, in case a job on another machine uses it."
    expiry = _replaced_at(slot) + SHARED_DISK_DAYS * 86400
    if time.time() < expiry and not is_on_local_disk(slot):
        day = time.strftime("%Y-%m-%d", time.localtime(expiry))
        return f"{slot} stays until {day}, in case a job on another machine uses it."
    return None


def _files_to_keep(old: Contents, current: Contents) -> List[str]:
    """Return the user's files, and the packages that they added and the current environment lacks."""
    present = {(package.name, package.is_conda, package.is_published) for package in current.added}
    gone = [
        package
        for package in old.added
        if (package.name, package.is_conda, package.is_published) not in present
        and not (package.is_published and current.locked_counterpart(package))
    ]
    names = {name for package in gone for name in package.files if os.path.lexists(str(old.prefix / name))}
    # A file that gpuenv only carried in from an earlier slot is still there, and need not be kept again.
    earlier = [slot for slot in old.prefix.parent.iterdir() if is_slot(slot) and not (slot / INSTALLED_LOCK).exists()]
    for name in old.users_files():
        is_carried_on = is_equal(old.prefix / name, current.prefix / name)
        if not (is_carried_on and any(is_equal(old.prefix / name, slot / name) for slot in earlier)):
            names.add(name)
    return sorted(names)


def _remove(old: Contents, keep: List[str]) -> None:
    """Delete all but the files to keep. The records go last, so that a later run can finish the job."""
    names = set(files_in(old.prefix)) - set(keep)
    records = re.compile(r"conda-meta/|share/gpuenv/|.*\.(dist|egg)-info")
    for name in sorted(names, key=lambda name: (bool(records.match(name)), name == str(INSTALLED_LOCK))):
        with suppress(OSError):
            os.unlink(os.path.join(str(old.prefix), name))
    for folder, _, _ in os.walk(str(old.prefix), topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def clear_slot(slot: Path, current: Optional[Path]) -> Optional[str]:
    """Delete what gpuenv put into a slot. Returns a sentence on the user's files, if it has any."""
    old = Contents(slot)
    if current:
        keep = _files_to_keep(old, Contents(current))
    else:
        keep = sorted({*old.users_files(), *(name for package in old.added for name in package.files)})
    _remove(old, keep)
    if not keep:
        return None
    return (
        f"{slot} stays, with only the files that gpuenv did not put there: {listed_briefly(keep)}. "
        "Delete it once you do not need them."
    )


def kernel_note(slot: Path, current: Path) -> Optional[str]:
    """Return a note if a Jupyter kernel starts the slot's own Python, as those made under gpuenv 0.1.0 do."""
    for kernel in sorted(jupyter_kernels().glob("*/kernel.json")):
        if os.fsencode(f"{slot}/bin/") in kernel.read_bytes():
            return (
                f"{kernel} still starts the Python of an earlier environment, which stays for its sake. "
                f"In that file, change {slot} to {stable_path(current)}."
            )
    return None


def remove_replaced(current: Path, previous: Optional[Path]) -> List[str]:
    """Clear away the slots beside the current one. Returns sentences on what had to stay.

    The last one to be replaced always stays, for jobs that have been queued or started and cannot be seen yet.
    """
    others = sorted(slot for slot in current.parent.iterdir() if is_slot(slot) and slot != current)
    complete = [slot for slot in others if (slot / INSTALLED_LOCK).exists() and not unfinished_mark(slot).exists()]
    notes = []
    try:
        unmarked = [slot for slot in complete if slot != previous and not _replaced_at(slot)]
        for slot in unmarked + [slot for slot in complete if slot == previous]:
            (slot / REPLACED).write_text(repr(time.time()))
        for age, slot in enumerate(sorted(complete, key=_replaced_at, reverse=True)):
            note = kernel_note(slot, current)
            notes.append((note or why_needed(slot) or clear_slot(slot, current)) if age else note)
    except OSError as error:
        # The new environment is in place, and the next install tries again.
        notes.append(f"The earlier environments could not be cleared away: {error}")
    return [note for note in notes if note]
