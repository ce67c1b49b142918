"""The part of a project's folder that its build reads. The folder is in use, and may hold data sets and results."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Iterator, List, Tuple

from ..contents import file_sha256
from .build import leftovers

_BUILD_INPUT = re.compile(r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|.*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs)")
_LARGE_BYTES = 4 << 20
_DATA_ENTRIES = 1000
"""A folder with more entries than this, and no source code among them, is taken for a data set."""


def _walk(folder: Path) -> Iterator[Tuple[Path, List[str]]]:
    """Yield each folder with the names of its files and links, without data sets, environments and earlier builds."""
    for parent, folders, files in os.walk(str(folder)):
        has_code = any(name.endswith(".py") or _BUILD_INPUT.fullmatch(name) for name in files)
        is_data = len(folders) + len(files) > _DATA_ENTRIES and not has_code
        if parent != str(folder) and (is_data or "pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        skipped = set(leftovers(str(folder), parent, folders + files))
        folders[:] = sorted(set(folders) - skipped)
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield Path(parent), sorted(set(files) - skipped) + links


def build_digest(folder: Path) -> str:
    """Return a digest of the folder's place, and of the files whose change calls for another build."""
    paths = (parent / name for parent, names in _walk(folder) for name in names if _BUILD_INPUT.fullmatch(name))
    entries = [f"{path!a} {file_sha256(path)}" for path in paths if path.is_file()]
    return hashlib.sha256("\n".join([ascii(folder), *entries]).encode()).hexdigest()


def _among_its_neighbours(folder: Path, scratch: Path) -> Path:
    """Return the place for a folder's copy. That of a repository's subfolder has links to the rest, for `../`."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    place = scratch / root.name
    for part in folder.relative_to(root).parts:
        place.mkdir(parents=True)
        for name in set(os.listdir(str(root))) - {part, ".git"}:
            (place / name).symlink_to(root / name)
        root, place = root / part, place / part
    return place


def copy_checkout(folder: Path, scratch: Path) -> Path:
    """Return a copy to build in, so that nothing that the build writes reaches the project. Large files are linked."""
    copy = _among_its_neighbours(folder, scratch)
    for parent, names in _walk(folder):
        target = copy / parent.relative_to(folder)
        target.mkdir(parents=True)
        for path in (parent / name for name in names):
            if path.is_file() and path.stat().st_size < _LARGE_BYTES and os.access(str(path), os.R_OK):
                shutil.copy(str(path), str(target))
            else:
                (target / path.name).symlink_to(path)
    return copy
