"""The part of a project's folder that its build reads. The folder is in use, and may hold data sets and results."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Iterator, List, Optional, Set, Tuple

from ..contents import file_sha256
from .build import leftovers
from .project_metadata import build_settings_text

_COMPILED = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs)")
_BUILD_INPUT = re.compile(rf"setup\.(py|cfg)|(pyproject|hatch)\.toml|CMakeLists\.txt|meson\.build|{_COMPILED.pattern}")
_LARGE_BYTES = 4 << 20
_DATA_ENTRIES = 1000
"""A folder with more entries than this, and no source code among them, is taken for a data set."""


def _git(folder: Path, *arguments: str, given: bytes = b"") -> Optional[bytes]:
    """Return what git prints in a folder, or None if there is no git or it fails."""
    # A hook that runs gpuenv has variables that would lead git to the project's own index.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        return subprocess.check_output(command, cwd=str(folder), env=variables, input=given, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None


def _ignored_folders(folder: Path) -> Set[Path]:
    """Return the folders that git ignores, which is where a project's runs and data are."""
    listed = _git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or b""
    return {folder / os.fsdecode(name) for name in listed.split(b"\0") if name.endswith(b"/")}


def walk_checkout(folder: Path) -> Iterator[Tuple[Path, List[str]]]:
    """Yield each folder with the names of its files and links, without data sets, environments and earlier builds.

    A folder that git ignores is named as a link is, and not entered.
    """
    ignored = _ignored_folders(folder)
    for parent, folders, files in os.walk(str(folder)):
        has_code = any(name.endswith(".py") or _BUILD_INPUT.fullmatch(name) for name in files)
        is_data = len(folders) + len(files) > _DATA_ENTRIES and not has_code
        if parent != str(folder) and (is_data or "pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        skipped = set(leftovers(str(folder), parent, folders + files))
        paths = (Path(parent, name) for name in sorted(set(folders) - skipped))
        links = [path.name for path in paths if path in ignored or path.is_symlink()]
        folders[:] = sorted(set(folders) - skipped - set(links))
        yield Path(parent), sorted(set(files) - skipped) + links


def build_digest(folder: Path, toolchain: List[str]) -> str:
    """Return a digest of the folder's place, and of the files whose change calls for another build.

    The toolchain counts only if there is something to compile.
    """
    named = (parent / name for parent, names in walk_checkout(folder) for name in names if _BUILD_INPUT.fullmatch(name))
    paths = [path for path in named if path.is_file()]
    entries = [f"{p!a} {build_settings_text(p) if p.name == 'pyproject.toml' else file_sha256(p)}" for p in paths]
    entries += toolchain if any(_COMPILED.fullmatch(path.name) for path in paths) else []
    return hashlib.sha256("\n".join([ascii(folder), *entries]).encode()).hexdigest()


def _repository_of(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _among_its_neighbours(folder: Path, scratch: Path) -> Path:
    """Return the place for a folder's copy. That of a repository's subfolder has links to the rest, for `../`."""
    root = _repository_of(folder)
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
    for parent, names in walk_checkout(folder):
        target = copy / parent.relative_to(folder)
        target.mkdir(parents=True)
        for path in (parent / name for name in names):
            if path.is_file() and path.stat().st_size < _LARGE_BYTES and os.access(str(path), os.R_OK):
                shutil.copy(str(path), str(target))
            else:
                (target / path.name).symlink_to(path)
    return copy


def lend_history(folder: Path, scratch: Path) -> bool:
    """Give the copy in `scratch` the project's commits and tags, for its version. Return whether there are any."""
    root = _repository_of(folder)
    copy, clone = scratch / root.name, scratch / f"{root.name}.history"
    if _git(scratch, "clone", "--shared", "--no-checkout", "--template=", "--", str(root), str(clone)) is None:
        return False
    if _git(clone, "read-tree", "HEAD") is None:
        return False
    # The copy lacks some files and has links for others, which must not count as changes.
    _git(clone, "update-index", "--assume-unchanged", "-z", "--stdin", given=_git(clone, "ls-files", "-z") or b"")
    (clone / ".git").rename(copy / ".git")
    return True
