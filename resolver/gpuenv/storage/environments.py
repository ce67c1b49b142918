"""The environments that gpuenv knows of, and which of them nothing needs any more."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuenv.errors import InputError
from gpuenv.install.slots import Slots, data_folder
from gpuenv.lock.file import read_lock
from gpuenv.model.package import Package
from gpuenv.runtime.location import (
    INSTALLED_LOCK,
    PREFIXES,
    is_same,
    is_slot,
    original_link,
    read_record,
    unfinished_mark,
)
from gpuenv.runtime.setup.removal import clear_slot, discard_unfinished, kernel_note, why_needed
from gpuenv.runtime.setup.switch import linked_environment

State = Literal["current", "replaced", "unfinished", "orphaned"]


@dataclass(frozen=True)
class Slot:
    """One folder that an environment was built in."""

    path: Path
    prefix: Path
    state: State
    """`orphaned` if there is no environment at PREFIX any more, so that this one has no successor."""
    current: Path | None

    def why_kept(self, *, force: bool) -> str | None:
        """Return a sentence on why a slot that is not the current one has to stay, if it has to."""
        if self.path.stat().st_uid != os.getuid() or not os.access(self.path.parent, os.W_OK):
            return f"{self.path} is another user's or is read-only, so it stays."
        if self.state == "unfinished":
            return None
        if reason := kernel_note(self.path, self.current or self.path) or why_needed(self.path):
            return reason
        if self.state == "orphaned" and not force:
            return (
                f"{self.path} stays, since {self.prefix} may only be moved or on a disk that is not mounted. "
                "If it is gone for good, pass --force."
            )
        return None

    def packages(self) -> list[Package]:
        """Return the packages of its lock. If that cannot be read, only their hard links protect them."""
        with suppress(InputError, OSError):
            return [package for part in read_lock(self.path / INSTALLED_LOCK).parts for package in part.packages]
        return []

    def delete(self) -> str | None:
        """Delete all but the user's own files, and return a sentence on those."""
        if self.state == "unfinished":
            discard_unfinished(self.path)
            return None
        return clear_slot(self.path, self.current)


def known_prefixes(cache: Path, named: Iterable[Path]) -> list[Slots]:
    """Return the named ones, those that were installed from the cache, and those with slots in the data folder."""
    links = [*named, *(read_record(note).get("link") for note in sorted(cache.glob(f"{PREFIXES}/*.json")))]
    links += (original_link(slot) for slot in sorted(data_folder().glob("*/*")) if is_slot(slot))
    found = {slots.folder: slots for slots in (Slots(Path(link)) for link in links if link)}
    # The order is the same for every run, so two that take the turns of all cannot wait for each other.
    return [found[folder] for folder in sorted(found) if os.path.isdir(folder) and os.access(folder, os.R_OK)]


def slots_of(slots: Slots) -> Iterator[Slot]:
    """Yield a PREFIX's slots, but for those that hold only what the user left in them."""
    current = linked_environment(slots.link)
    for path in sorted(slots.folder.resolve().iterdir()):
        if not is_slot(path) or path.is_symlink():
            continue
        if is_same(path, slots.link) or path == current:
            yield Slot(path, slots.link, "current", current)
        elif unfinished_mark(path).exists():
            yield Slot(path, slots.link, "unfinished", current)
        elif os.path.exists(path / INSTALLED_LOCK):
            yield Slot(path, slots.link, "replaced" if current else "orphaned", current)
