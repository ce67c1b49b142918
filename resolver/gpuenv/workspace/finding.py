"""Finding a project's lock and environment from one of its subfolders."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from gpuenv.files import LOCK_NAME, is_generated, read_text
from gpuenv.install.environment import DEFAULT_PREFIX

SUBFOLDER = "gpuenv-lock"
"""Where the lock goes in a repository that has an environment.yml of its own."""


def nearest_folder() -> Path:
    """Return the nearest folder that has a lock, an environment or gpuenv's settings, or else the current one."""
    for folder in _upwards():
        for place in (folder, folder / SUBFOLDER):
            if _has_lock(place) or os.path.lexists(place / DEFAULT_PREFIX):
                return place
        if _has_settings(folder):
            return folder
    return Path()


def nearest_lock() -> Path:
    return nearest_folder() / LOCK_NAME


def nearest_prefix() -> Path:
    return nearest_folder() / DEFAULT_PREFIX


def _upwards() -> Iterator[Path]:
    """Yield the current folder and those above it, as relative paths, up to the top of its git repository.

    A folder in which anybody can write, such as /tmp, ends the search, since a lock there may be anybody's.
    """
    folder = Path()
    yield folder
    for _ in Path.cwd().parents:
        if os.path.exists(folder / ".git") or (folder / os.pardir).stat().st_mode & stat.S_IWOTH:
            return
        folder /= os.pardir
        yield folder


def _has_lock(folder: Path) -> bool:
    """Return whether the folder has a lock of gpuenv's. In the current one any lock counts, even a damaged one."""
    path = folder / LOCK_NAME
    if folder == Path():
        return os.path.lexists(path) and not _has_lock(folder / SUBFOLDER)
    return os.access(path, os.R_OK) and path.is_file() and is_generated(path)


def _has_settings(folder: Path) -> bool:
    path = folder / "pyproject.toml"
    return os.access(path, os.R_OK) and path.is_file() and "tool.gpuenv" in read_text(path, "project file")
