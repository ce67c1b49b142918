"""What an install has to fetch, and whether it can."""

from __future__ import annotations

import shutil
from collections.abc import Container
from pathlib import Path

from gpuenv.backends.cache import not_cached
from gpuenv.errors import ExternalError
from gpuenv.install.receipts import read_receipt
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.urls import is_url
from gpuenv.user_settings import cache_dir
from gpuenv.wording import amount

_UNPACKED = 1.5
"""The least by which a stack grows when it is unpacked. It errs low, so that an install that would fit is tried."""


def check_downloads(lock: Lock, uncached_conda: Container[str], prefix: Path, *, offline: bool) -> list[Package]:
    """Return the conda packages and wheels that the cache lacks, if they may be fetched and there is room.

    uv cannot be asked what it holds, so a wheel counts as lacking until it has been installed once.
    """
    conda = lock.managed_by("conda")
    wheels = [package for package in lock.managed_by("pip") if package.filename.endswith(".whl")]
    receipts = {p.url: read_receipt(p) for p in (*conda, *wheels) if p.filename not in uncached_conda}
    lacking = [*(p for p in conda if p.filename in uncached_conda), *(p for p in wheels if not receipts[p.url])]
    missing = [package for package in lacking if is_url(package.url)]
    if offline and any(package.manager == "conda" for package in missing):
        raise not_cached([package.filename for package in missing])
    if offline:
        missing = []
    cached = sum(receipt.size for receipt in receipts.values() if receipt)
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
            f"The install needs at least {amount(needed)} in {folder}, which has {amount(usage.free)} free, "
            f"so no package was downloaded. {cure}"
        )
