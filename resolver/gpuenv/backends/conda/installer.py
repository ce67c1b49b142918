"""One run of rattler's installer: watched for stalls, and with its failure put into words."""

from __future__ import annotations

import asyncio
import errno
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rattler import Client, RepoDataRecord, install
from rattler.exceptions import InstallerError
from rattler.install import InstallerReporter
from rattler.package_cache import PackageCache, ValidationMode

from gpuenv.backends.cache import not_cached
from gpuenv.backends.conda.client import OFFLINE, Stalled, root_cause, run_watched
from gpuenv.backends.timeouts import TransientError
from gpuenv.errors import ExternalError
from gpuenv.user_settings import cache_dir

_LINKING_SECONDS = 3


class _Downloads(InstallerReporter):
    """The progress of an install, as rattler's threads report it. A package goes by the number returned for it."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.open: set[int] = set()
        self.bytes: dict[int, int] = {}
        self.cached: set[int] = set()
        self.linking: set[int] = set()
        self.linked: set[int] = set()
        self.scripts: list[str] = []
        self.failed_scripts: list[str] = []

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self.names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        self.open.add(cache_entry)
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self.bytes[download_idx] = progress

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.open.discard(cache_entry)
        self.cached.add(cache_entry)

    def on_link_start(self, operation: int, package_name: str) -> int:
        self.linking.add(operation)
        return operation

    def on_transaction_operation_complete(self, operation: int) -> None:
        self.linked.add(operation)

    def on_post_link_start(self, package_name: str, script_path: str) -> int:
        self.scripts.append(package_name)
        return len(self.scripts) - 1

    def on_post_link_complete(self, index: int, success: bool) -> None:
        if not success:
            self.failed_scripts.append(self.scripts[index])

    def pulse(self) -> object:
        """Return a value that stops changing only when a download stalls, and not while linking or awaiting a lock."""
        return (self.bytes.copy(), len(self.cached)) if self.open else time.monotonic()


def _package_cache() -> PackageCache:
    """Return rattler's cache, set to fetch a package again if one of its files was deleted or changed there."""
    return PackageCache.new_layered([cache_dir("conda")], validation_mode=ValidationMode.full())


def uncached(records: Sequence[RepoDataRecord]) -> list[str]:
    """Return the file names of the packages that rattler's cache lacks."""
    index = asyncio.run(_package_cache().index())
    return [record.file_name for record in records if not index.contains_record(record)]


def install_records(
    records: Sequence[RepoDataRecord], prefix: Path, client: Client, address: Callable[[str], str], *, bars: bool
) -> None:
    """Make the prefix afresh. `address` gives the place that a record's URL is really fetched from."""
    # rattler would take an earlier attempt's packages as done, and never run their post-link scripts.
    shutil.rmtree(prefix, ignore_errors=True)
    downloads = _Downloads()  # type: ignore[abstract]
    call = install(
        list(records),
        prefix,
        package_cache=_package_cache(),
        installed_packages=[],
        execute_link_scripts=True,
        client=client,
        reporter=downloads,
    )
    try:
        with _bar(downloads, len(records), shown=bars), _finishing_links(downloads, prefix):
            run_watched(call, downloads.pulse)
    except (InstallerError, Stalled) as error:
        if isinstance(error, Stalled):
            names = {downloads.names[token] for token in downloads.open.copy()}
            failed = [record for record in records if record.name.normalized in names]
        else:
            failed = [record for record in records if f"failed to fetch {record.file_name}" in str(error)]
        # rattler overlooks some failed writes, and then reports the empty file that they leave.
        if full := [place for place in (cache_dir("conda"), prefix.parent) if _is_full(place)]:
            raise ExternalError(f"No space left in {full[0]} for the conda packages.") from error
        if not failed:
            raise ExternalError(f"Installing the conda packages into {prefix} failed: {error}") from error
        if OFFLINE in str(error):
            raise not_cached([record.file_name for record in failed]) from error
        message = f"Cannot fetch {address(failed[0].url)}: {_cause(error)}."
        # rattler has retried by itself whatever failed before the body began.
        if isinstance(error, Stalled) or "response body" in str(error):
            raise TransientError(message, advanced=bool(downloads.cached & set(downloads.bytes.copy()))) from error
        raise ExternalError(message) from error
    # rattler only logs such a failure, where conda stops.
    if downloads.failed_scripts:
        packages = " and ".join(downloads.failed_scripts)
        raise ExternalError(f"The post-link script of {packages} failed, so the package is not usable.")


@contextmanager
def _finishing_links(downloads: _Downloads, prefix: Path) -> Iterator[None]:
    """After a failure, wait for rattler's threads to finish linking, since until then the prefix cannot be cleared."""
    try:
        yield
    except BaseException:
        deadline = time.monotonic() + _LINKING_SECONDS
        while time.monotonic() < deadline and len([*prefix.glob("conda-meta/*.json")]) < len(downloads.linking):
            time.sleep(0.05)
        raise


def _is_full(folder: Path) -> bool:
    """Try a small write, since the free space that a file system reports says nothing of a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(1 << 16))
            os.fsync(file)
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False


def _cause(error: Exception) -> str:
    if hashes := re.search(r"hash mismatch.*expected (\w+), got (\w+)", str(error)):
        return f"it has the hash {hashes[2]}, and {hashes[1]} was expected"
    return root_cause(error)


@contextmanager
def _bar(downloads: _Downloads, total: int, *, shown: bool) -> Iterator[None]:
    """Show a line of progress, since rattler draws none of its own once it has a reporter."""
    if not shown:
        yield
        return
    from rich.console import Console
    from rich.live import Live

    def line() -> str:
        fetched = sum(downloads.bytes.copy().values())
        return f"  {len(downloads.linked)} of {total} installed, {fetched / 1e6:,.0f} MB fetched"

    with Live(console=Console(stderr=True, highlight=False), get_renderable=line, transient=True):
        yield
