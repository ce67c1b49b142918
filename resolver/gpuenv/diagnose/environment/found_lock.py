"""Finding the lock that an environment was made from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpuenv.files import LOCK_NAME
from gpuenv.host.detect import this_platform
from gpuenv.install.environment import DEFAULT_PREFIX
from gpuenv.lock.file import lock_path, read_lock
from gpuenv.lock.lock import Lock
from gpuenv.runtime.location import INSTALLED_LOCK, WITHOUT_GPU


@dataclass(frozen=True)
class FoundLock:
    lock: Lock
    """The part of it that the environment was made from."""
    path: Path
    link: Path | None
    """The PREFIX that `gpuenv install` was given, if it made the environment."""

    @property
    def project(self) -> Path | None:
        """The folder that was solved in, or None if only the environment's own copy of the lock is known."""
        return None if self.path.match(str(INSTALLED_LOCK)) else self.path.parent


def _prefix_link(given: Path, prefix: Path) -> Path | None:
    """Find the symlink NAME that leads to the environment, which when active goes by `.NAME.gpuenv/KEY`."""
    beside = prefix.parent.parent / prefix.parent.stem.removeprefix(".")
    return next((path for path in (given, beside) if path.is_symlink() and path.resolve() == prefix), None)


def find_lock(given: Path, prefix: Path, named: Path | None) -> FoundLock | None:
    """Read the named lock, or else the one beside the default PREFIX, or else the copy in the environment."""
    link = _prefix_link(given, prefix) if (prefix / INSTALLED_LOCK).exists() else None
    paths = [link.parent.parent / LOCK_NAME] if link and link.match(str(DEFAULT_PREFIX)) else []
    path = lock_path(named) if named else next(filter(Path.exists, [*paths, prefix / INSTALLED_LOCK]), None)
    if not path:
        return None
    lock = read_lock(path)
    part = lock.part_for(this_platform(), for_gpu=False) if (prefix / WITHOUT_GPU).exists() else None
    return FoundLock(part or lock.parts[0], path, link)
