"""Measuring disk space where files are hard links to one another."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_BLOCK_BYTES = 512


class Usage:
    """The files at and below some paths. A symbolic link is never followed."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._links_found: Counter[tuple[int, int]] = Counter()
        self._bytes_and_links: dict[tuple[int, int], tuple[int, int]] = {}
        for status in (status for path in paths for status in _statuses(path)):
            file, links = (status.st_dev, status.st_ino), 1 if stat.S_ISDIR(status.st_mode) else status.st_nlink
            self._links_found[file] += 1
            self._bytes_and_links[file] = status.st_blocks * _BLOCK_BYTES, links

    @classmethod
    def of_all(cls, usages: Iterable[Usage]) -> Usage:
        whole = cls()
        for usage in usages:
            whole._links_found.update(usage._links_found)
            whole._bytes_and_links |= usage._bytes_and_links
        return whole

    @property
    def size(self) -> int:
        """The bytes on the disk, with each file counted once."""
        return sum(size for size, _ in self._bytes_and_links.values())

    @property
    def unshared(self) -> int:
        """The bytes of the files that have no link elsewhere, which is what deleting them all would free."""
        return sum(size for file, (size, links) in self._bytes_and_links.items() if self._links_found[file] >= links)

    def is_linked_outside(self, others: Usage) -> bool:
        """Return whether one of the files has a link that is neither here nor among the others."""
        return any(
            self._links_found[file] + others._links_found[file] < links
            for file, (_, links) in self._bytes_and_links.items()
        )


def _statuses(path: Path | os.DirEntry[str]) -> Iterator[os.stat_result]:
    # Another run may delete a file meanwhile, and a folder may be another user's.
    with suppress(OSError):
        yield (status := os.lstat(path))
        if stat.S_ISDIR(status.st_mode):
            with os.scandir(path) as entries:
                for entry in entries:
                    yield from _statuses(entry)
