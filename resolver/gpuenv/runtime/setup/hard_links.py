"""Installers link every file to their cache, so that an edit in one environment would change all the others.

Such a file also has the mode and the group that it was given in the cache, and not those of its new place.
"""

import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from ..location import files_in

LIBRARY = re.compile(r"\.(so(\.\d+)*|a)$")
LARGE_BYTES = 1 << 18
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return bool(LIBRARY.search(path)) or b"\0" in file.read(4096)


def _copy_in_place(path: str, status: os.stat_result, is_in_use: bool) -> None:
    copy = os.path.join(os.path.dirname(path), ".gpuenv-copy") if is_in_use else path
    with open(path, "rb", buffering=0) as source:
        if not is_in_use:
            # Renaming over a file makes ext4 write it to disk at once, which is slow for tens of thousands.
            os.unlink(path)
        with open(copy, "wb") as target:
            shutil.copyfileobj(source, target)
    os.chmod(copy, stat.S_IMODE(status.st_mode))
    # A .pyc file, and the search for the user's edits, both go by this time.
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    if is_in_use:
        os.replace(copy, path)


def unshare_editable_files(prefix: Path, is_in_use: bool) -> None:
    """Give the environment its own copy of every file but the large binaries, which stay shared and read-only."""
    for path in (f"{prefix}/{name}" for name in files_in(prefix)):
        status = os.lstat(path)
        if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            continue
        if status.st_size < LARGE_BYTES or not _is_binary(path):
            _copy_in_place(path, status, is_in_use)
            continue
        # In a cache that several people share, the file may be somebody else's.
        with suppress(PermissionError):
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~_WRITABLE)


def open_to_readers(root: Path, like: Path) -> None:
    """Let whoever may read the folder `like` read all that is below `root`, which nothing may be using yet."""
    folder = like.stat()
    for parent, folders, files in os.walk(str(root)):
        for path in (f"{parent}/{name}" for name in folders + files):
            status = os.lstat(path)
            mode = stat.S_IMODE(status.st_mode) | folder.st_mode & (0o055 if status.st_mode & stat.S_IXUSR else 0o044)
            is_for_other_group = status.st_gid != folder.st_gid and mode & 0o044 == stat.S_IRGRP
            is_changed = mode != stat.S_IMODE(status.st_mode)
            # A link into the cache cannot be given to another group, nor be changed if it is somebody else's.
            is_linked = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
            if is_linked and (is_for_other_group or (is_changed and status.st_uid != os.getuid())):
                _copy_in_place(path, status, is_in_use=False)
            if is_changed:
                os.chmod(path, mode)
