"""`gpuenv cache info`, `prune` and `clean`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuenv.backends.cache import having_cache_alone
from gpuenv.errors import InputError
from gpuenv.install.receipts import receipt_path
from gpuenv.install.slots import Slots
from gpuenv.progress import SILENT, Progress
from gpuenv.storage.cached import KINDS, LEFTOVERS, Item, cached_items, package_key
from gpuenv.storage.environments import Slot, State, known_prefixes, slots_of
from gpuenv.storage.usage import Usage
from gpuenv.user_settings import cache_dir


@dataclass(frozen=True)
class CachePart:
    kind: str
    size: int
    unshared: int
    """The bytes that are not hard links to files elsewhere."""


@dataclass(frozen=True)
class EnvironmentSpace:
    path: Path
    prefix: Path
    state: State
    size: int
    unshared: int
    kept: str | None
    """Why `prune` leaves it though it is not the current one."""


@dataclass(frozen=True)
class CacheInfo:
    path: Path
    contents: tuple[CachePart, ...]
    environments: tuple[EnvironmentSpace, ...]
    size: int
    """The bytes of the cache and the environments together."""
    prune_frees: int
    clean_frees: int


@dataclass(frozen=True)
class Freed:
    size: int
    environments: tuple[Path, ...]
    packages: int
    """The number of conda packages and wheels that left the cache."""
    notes: tuple[str, ...]
    """What stays, and why."""
    failures: tuple[str, ...]


def cache_info(prefixes: Iterable[Path | str] = (), *, progress: Progress = SILENT) -> CacheInfo:
    """Measure the cache, the environments that were installed from it, and those at `prefixes`."""
    survey = _Survey(_all_prefixes(prefixes), progress, force=False)
    contents = {kind: Usage.of_all(item.usage for item in survey.items if item.place.kind == kind) for kind in KINDS}
    environments = {slot: Usage([slot.path]) for slot in survey.slots}
    return CacheInfo(
        path=cache_dir(),
        contents=tuple(CachePart(kind, usage.size, usage.unshared) for kind, usage in contents.items() if usage.size),
        environments=tuple(
            EnvironmentSpace(slot.path, slot.prefix, slot.state, usage.size, usage.unshared, survey.kept.get(slot))
            for slot, usage in environments.items()
        ),
        size=Usage.of_all([*contents.values(), *environments.values()]).size,
        prune_frees=survey.freed_with(survey.unused),
        clean_frees=survey.freed_with(survey.items),
    )


def cache_prune(
    prefixes: Iterable[Path | str] = (), *, dry_run: bool = False, force: bool = False, progress: Progress = SILENT
) -> Freed:
    """Delete the old environments, and the cached packages that no other environment has.

    `force` also deletes the environments whose PREFIX is gone. One that is in use always stays.
    """
    return _free(prefixes, progress, everything=False, dry_run=dry_run, force=force)


def cache_clean(
    prefixes: Iterable[Path | str] = (), *, dry_run: bool = False, force: bool = False, progress: Progress = SILENT
) -> Freed:
    """Do as `cache_prune` does, and empty the cache."""
    return _free(prefixes, progress, everything=True, dry_run=dry_run, force=force)


def _all_prefixes(named: Iterable[Path | str]) -> list[Slots]:
    prefixes = list(map(Path, named))
    for prefix in prefixes:
        if not Slots(prefix).folder.is_dir():
            raise InputError(f"gpuenv has made no environment at {prefix}.")
    return known_prefixes(cache_dir(), prefixes)


class _Survey:
    """What there is, and what of it nothing needs."""

    def __init__(self, prefixes: Sequence[Slots], progress: Progress, *, force: bool) -> None:
        progress.step("Measuring the cache and the environments")
        self.items = cached_items(cache_dir())
        self.slots = [slot for slots in prefixes for slot in slots_of(slots)]
        earlier = {slot: slot.why_kept(force=force) for slot in self.slots if slot.state != "current"}
        self.kept = {slot: reason for slot, reason in earlier.items() if reason}
        self.old = [slot for slot in earlier if slot not in self.kept]
        self._of_old = Usage(slot.path for slot in self.old)

    @cached_property
    def unused(self) -> list[Item]:
        """The leftovers, and the packages that no staying environment has in its lock or has links to."""
        needed = [package for slot in self.slots if slot not in self.old for package in slot.packages()]
        keys, receipts = set(map(package_key, needed)), set(map(receipt_path, needed))
        leftovers = [item for item in self.items if item.place.kind == LEFTOVERS]
        going = Usage.of_all([self._of_old, *(item.usage for item in leftovers)])
        unlisted = (item for item in self.items if (key := item.package) and key not in keys)
        # A receipt says that its package is in the cache.
        stale = (item for item in self.items if item.place.folder == "receipts" and item.path not in receipts)
        return [*leftovers, *stale, *(item for item in unlisted if not item.usage.is_linked_outside(going))]

    def freed_with(self, items: Iterable[Item]) -> int:
        """Return the bytes that deleting these items and the old environments would free."""
        return Usage.of_all([self._of_old, *(item.usage for item in items)]).unshared


def _free(named: Iterable[Path | str], progress: Progress, *, everything: bool, dry_run: bool, force: bool) -> Freed:
    with ExitStack() as locks:
        if not dry_run:
            locks.enter_context(having_cache_alone(progress.notice))
        prefixes = _all_prefixes(named)
        for slots in prefixes:
            # An install from another cache may be at work in the folder.
            if not dry_run and os.access(slots.folder / "lock", os.W_OK):
                locks.enter_context(slots.turn(progress.notice))
        survey = _Survey(prefixes, progress, force=force)
        items = survey.items if everything else survey.unused
        size, packages = survey.freed_with(items), {item: item.package for item in items}
        notes, failures = list(survey.kept.values()), dict[Slot | Item, str]()
        progress.step("Deleting")
        doomed: list[Slot | Item] = [] if dry_run else [*survey.old, *items]
        for each in doomed:
            try:
                notes += filter(None, [each.delete()])
            except OSError as error:
                failures[each] = f"{each.path} could not be deleted: {error.strerror}."
        left = Usage(each.path for each in doomed).unshared
    return Freed(
        size=max(size - left, 0),
        environments=tuple(slot.path for slot in survey.old if slot not in failures),
        packages=len({key for item, key in packages.items() if key and item not in failures}),
        notes=tuple(notes),
        failures=tuple(failures.values()),
    )
