"""What an install has to fetch, and whether it can."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuenv.backends.unpacked import conda_size, not_cached, wheel_sizes
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.urls import is_url

_UNPACKED = 1.5
"""The least by which a stack grows when it is unpacked. It errs low, so that an install that would fit is tried."""


def check_downloads(lock: Lock, prefix: Path, *, offline: bool) -> Sequence[Package]:
    """Return the conda packages and wheels that the cache lacks, if they may be fetched and there is room."""
    conda = lock.managed_by("conda")
    wheels = [package for package in lock.managed_by("pip") if package.filename.endswith(".whl")]
    sizes = [conda_size(p.filename) for p in conda] + wheel_sizes((p.name, p.version, p.filename) for p in wheels)
    missing = [p for p, size in zip((*conda, *wheels), sizes, strict=True) if size is None and is_url(p.url)]
    if offline and missing:
        raise not_cached([package.filename for package in missing])
    cached = sum(filter(None, sizes))
    whole = max(cached, lock.platforms[0].download_size * _UNPACKED) if missing else cached
    _check_room(cache_dir(), whole - cached, "Free some, or move the cache with GPUENV_CACHE_DIR.")
    if prefix.parent.stat().st_dev != cache_dir().stat().st_dev:
        cure = "Free some, or choose a -p on the cache's file system, where the files are linked and not copied."
        _check_room(prefix.parent, whole, cure)
    return missing


def _check_room(folder: Path, needed: float, cure: str) -> None:
    usage = shutil.disk_usage(folder)
    # Some network and FUSE file systems report no sizes at all.
    if usage.total and usage.free < needed:
        raise ExternalError(
            f"The install needs at least {_amount(needed)} in {folder}, which has {_amount(usage.free)} free, "
            f"so no package was downloaded. {cure}"
        )


def _amount(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
