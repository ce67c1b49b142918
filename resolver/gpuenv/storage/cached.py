"""What is in the cache.

The user may have named a folder that holds other things too, such as a conda of their own in `conda`. So an item
counts only if it is where gpuenv or one of its tools puts such a thing, and has such a name.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpuenv.model.package import Package
from gpuenv.runtime.setup.contents import canonical_name, comparable_version
from gpuenv.storage.usage import Usage

LEFTOVERS = "leftovers"
_DIGEST = "[0-9a-f]{12}"
_UNPACKED_WHEELS = "uv/archive-v[0-9]*"
_LOCAL_WHEEL_RECORDS = "uv/wheels-v[0-9]*/*/*/*/*.rev"
_DOOMED = ".gpuenv-deleted"
"""Ends the name of a folder while it is being deleted, so that no installer finds half of it."""


class Place(NamedTuple):
    kind: str
    folder: str
    """A glob pattern, from the top of the cache."""
    names: str
    """A regular expression for the names of the items in it."""
    has_lock: bool = False
    """Whether each item has a file NAME.lock beside it."""


PLACES = (
    Place("conda packages", "conda", ".+-.+-.+", has_lock=True),
    Place("conda packages", "setup/packages", ".+-.+-.+"),
    # micromamba 2 unpacks each package below the path of its URL.
    *(
        Place("conda packages", f"setup/packages/http*/*/{channel}/{platform}", ".+-.+-.+")
        for channel in ("*", "*/*", "*/label/*")
        for platform in ("linux-*", "noarch")
    ),
    Place("wheels", _UNPACKED_WHEELS, ".+"),
    Place("wheels", "uv", r"(?!archive-|simple-)[a-z-]+-v\d+"),
    Place("sources", "sources", f"{_DIGEST}|[0-9a-f]{{64}}"),
    Place("built add-ons", "built", f".+-{_DIGEST}(-unbuilt)?"),
    Place("bytecode", "bytecode", r"[0-9a-f]{32}(\.\d+)?"),
    Place("indexes", "uv", r"simple-v\d+"),
    Place("indexes", "libmamba", "cache"),
    *(Place("indexes", folder, _DIGEST) for folder in ("repodata", "pages", "answers")),
    *(Place("package facts", folder, _DIGEST) for folder in ("metadata", "source-metadata", "outlines", "libraries")),
    Place("package facts", "receipts", _DIGEST),
    Place("package facts", "stubs", f"single|{_DIGEST}"),
    Place("tools", "tools", ".+", has_lock=True),
    Place("tools", "setup", "micromamba-.+"),
    Place(LEFTOVERS, "", r"gpuenv-bundle-\w{8}"),
    Place(LEFTOVERS, "uv", r"\.tmp\w{6}"),
)
KINDS = tuple(dict.fromkeys(place.kind for place in PLACES))


@dataclass(frozen=True)
class Item:
    place: Place
    path: Path
    records: tuple[Path, ...] = ()
    """The files that say that it is in the cache. They are deleted before it."""

    @property
    def _paths(self) -> list[Path]:
        return [*self.records, self.path, *[_lock_of(self.path)] * self.place.has_lock]

    @cached_property
    def usage(self) -> Usage:
        return Usage(self._paths)

    @property
    def package(self) -> str | None:
        """What `package_key` gives for the package that this is, if it is one."""
        if self.place.kind == "conda packages":
            return _without_extension(self.path.name)
        for info in self.path.glob("*.dist-info") if self.place.folder == _UNPACKED_WHEELS else ():
            name, _, version = info.stem.rpartition("-")
            return _wheel_key(name, version)
        return None

    def delete(self) -> None:
        for path in self._paths:
            if path.is_dir() and not path.is_symlink():
                is_whole = self.place.kind != LEFTOVERS
                shutil.rmtree(path.rename(path.with_name(path.name + _DOOMED)) if is_whole else path)
            else:
                path.unlink(missing_ok=True)


def package_key(package: Package) -> str:
    """Return the text by which a locked package and its item in the cache are matched."""
    if package.manager == "conda":
        return _without_extension(package.filename)
    return _wheel_key(package.name, package.version)


def cached_items(cache: Path) -> list[Item]:
    """Return the items, with the leftovers first."""
    found = {item.path: item for place in PLACES for item in _items_in(cache, place)}
    # uv trusts its record of a local wheel, such as a stub, and rules the release out if the unpacked copy is gone.
    for record in cache.glob(_LOCAL_WHEEL_RECORDS):
        link = record.with_suffix("")
        if item := link.is_symlink() and found.get(Path(os.path.normpath(link.parent / link.readlink()))):
            found[item.path] = replace(item, records=(*item.records, record, link))
    return sorted(found.values(), key=lambda item: item.place.kind != LEFTOVERS)


def _items_in(cache: Path, place: Place) -> Iterator[Item]:
    for folder in cache.glob(place.folder) if place.folder else [cache]:
        with suppress(NotADirectoryError, FileNotFoundError, PermissionError):
            for path in folder.iterdir():
                if path.name.endswith(_DOOMED):
                    yield Item(Place(LEFTOVERS, place.folder, place.names), path)
                elif re.fullmatch(place.names, path.name) and (not place.has_lock or _lock_of(path).is_file()):
                    yield Item(place, path)


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _without_extension(filename: str) -> str:
    return re.sub(r"\.(conda|tar\.bz2)$", "", filename)


def _wheel_key(name: str, version: str) -> str:
    # A wheel's metadata may have a local label that its file name lacks.
    return f"{canonical_name(name)} {comparable_version(version.partition('+')[0])}"
