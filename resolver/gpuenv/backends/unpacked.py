"""The packages that rattler and uv keep unpacked in gpuenv's cache.

Both check a hash once, on download. A cleaner that deletes old files, or a write through a hard link, then changes what
every later install gets. Neither tool can be asked what it holds, so the layout of their caches is known here and
nowhere else.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, file_digest, temporary_sibling
from gpuenv.runtime.setup.contents import Listed, wheel_listing

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def require_locks() -> None:
    """Raise if the cache is on a file system without flock, where neither rattler nor uv can work."""
    if sys.platform != "win32" and not _has_locks(folder := cache_dir()):
        raise ExternalError(
            f"The cache {folder} is on a file system with no file locks (flock), which rattler and uv need. "
            "Set GPUENV_CACHE_DIR to a folder on another one, such as a local disk. The project can stay where it is."
        )


@cache
def _has_locks(folder: Path) -> bool:
    import fcntl

    try:
        with (folder / ".lock").open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


def uv_cache() -> Path:
    """Never the user's own (UV_CACHE_DIR), since gpuenv deletes from this one."""
    require_locks()
    return cache_dir("uv")


def conda_size(filename: str) -> int | None:
    """The bytes that a package takes in the cache, or None if it is not there. A damaged one is deleted."""
    folder = cache_dir("conda") / filename.removesuffix(".conda").removesuffix(".tar.bz2")
    return _size_or_delete(folder, _conda_sizes) if folder.is_dir() and folder.name.count("-") >= 2 else None


def wheel_sizes(wheels: Iterable[tuple[str, str, str]]) -> list[int | None]:
    """The same for wheels, by name, version and filename. uv shortens long tags, so one for another Python counts."""
    projects = defaultdict(list)
    for pattern in ("wheels-v*/pypi/*", *(f"wheels-v*/{origin}/*/*" for origin in ("index", "url", "path"))):
        for project in uv_cache().glob(pattern):
            projects[project.name].append(project)

    def size(name: str, version: str, filename: str) -> int | None:
        links = (link for project in projects[name] for link in project.glob(f"{version}-*") if link.is_symlink())
        # An empty, pure-Python wheel stands in for a framework during a solve.
        sizes = [_wheel_size(link) for link in links if link.name.endswith("-any") == filename.endswith("-any.whl")]
        return next((size for size in sizes if size is not None), None)

    return [size(*wheel) for wheel in wheels]


def _wheel_size(link: Path) -> int | None:
    # uv makes the link once it has unpacked the wheel.
    unpacked_at = link.lstat().st_mtime_ns
    size = _size_or_delete(link.resolve(), lambda folder: _wheel_sizes(folder, unpacked_at))
    if size is None:
        # Beside the link is uv's own record of the download, which it would go on trusting.
        for suffix in (".http", ".rev", ""):
            link.with_name(link.name + suffix).unlink(missing_ok=True)
    return size


class _Damaged(Exception):
    pass


def _checked_size(path: str, listed: Listed, unpacked_at: int) -> int:
    """Published listings are sometimes wrong, so a file is held against its own only if it was written to since."""
    status = os.lstat(path)
    if status.st_mtime_ns > unpacked_at and (
        listed.size not in (None, status.st_size) or (listed.sha256 and listed.sha256 != file_digest(Path(path)))
    ):
        raise _Damaged
    return status.st_size


def _conda_sizes(folder: Path) -> Iterator[int]:
    unpacked_at, manifest = folder.stat().st_mtime_ns, folder / "info" / "paths.json"
    if manifest.exists():
        entries = (entry for entry in json.loads(manifest.read_bytes())["paths"] if entry["path_type"] == "hardlink")
        files = {entry["_path"]: Listed(entry.get("size_in_bytes"), entry.get("sha256")) for entry in entries}
    else:
        # The form of before 2017.
        files = dict.fromkeys((folder / "info" / "files").read_text(encoding="utf-8").splitlines(), Listed())
    return (_checked_size(f"{folder}/{name}", listed, unpacked_at) for name, listed in files.items())


def _wheel_sizes(folder: Path, unpacked_at: int) -> Iterator[int]:
    (record,) = folder.glob("*.dist-info/RECORD")
    if record.stat().st_mtime_ns > unpacked_at and not any(wheel_listing(record)):
        raise _Damaged
    for name, listed in wheel_listing(record):
        try:
            # No file can hold its own size, though some claim to.
            yield _checked_size(f"{folder}/{name}", Listed() if name.endswith("/RECORD") else listed, unpacked_at)
        except FileNotFoundError:
            # Deleting a file changes its folder. Otherwise the RECORD lists one that the wheel never had.
            if next(filter(Path.exists, (folder / name).parents)).stat().st_mtime_ns > unpacked_at:
                raise


def _size_or_delete(folder: Path, sizes: Callable[[Path], Iterator[int]]) -> int | None:
    with suppress(_Damaged, FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return sum(sizes(folder))
    # A link may lead out of a cache that was copied.
    if any(folder.resolve().is_relative_to(cache_dir(part).resolve()) for part in ("conda", "uv")):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(temporary_sibling(folder)))
    return None


def not_cached(names: Sequence[str]) -> ExternalError:
    return ExternalError("Not in the cache, and --offline forbids fetching:\n  " + "\n  ".join(names))
