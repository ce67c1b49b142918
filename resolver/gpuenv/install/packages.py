"""Putting a lock's conda packages into a prefix, with their hashes checked."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rattler import RepoDataRecord
from rattler.exceptions import InvalidPackageNameError, InvalidUrlError, InvalidVersionError

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.installer import uncached
from gpuenv.backends.conda.records import make_record
from gpuenv.errors import InputError
from gpuenv.install.downloads import check_downloads
from gpuenv.install.receipts import write_conda_receipts
from gpuenv.install.wheels import fetching
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.progress import Progress


def _record(package: Package) -> RepoDataRecord:
    channel, subdir, _ = package.url.rsplit("/", 2)
    number = package.build.rpartition("_")[2]
    return make_record(
        name=package.name,
        version=package.version,
        build=package.build,
        build_number=int(number) if number.isdigit() else 0,
        subdir=subdir,
        fn=package.filename,
        url=package.url,
        channel=channel,
        depends=[f"{name} {versions}" for name, versions in package.dependencies.items()],
        sha256=package.sha256,
        md5=package.md5,
    )


def conda_channels(lock: Lock, *, offline: bool) -> Channels:
    config = CondaConfig.load()
    # A request that is fresh from the command line still has the credentials that its lock leaves out.
    named = {channel.url: channel for channel in map(config.channel, lock.request.channels)}
    return Channels([named.get(url) or config.channel_at(url) for url in lock.channels], config, offline=offline)


def conda_records(packages: Sequence[Package]) -> list[RepoDataRecord]:
    try:
        return list(map(_record, packages))
    except (InvalidPackageNameError, InvalidUrlError, InvalidVersionError, ValueError) as error:
        raise InputError(f"The lock has a malformed conda package: {error}. Solve again with --force.") from error


def install_conda(lock: Lock, prefix: Path, progress: Progress, *, offline: bool) -> None:
    """Make the prefix. While its packages download, so do the wheels that follow them."""
    packages = lock.managed_by("conda")
    channels, records = conda_channels(lock, offline=offline), conda_records(packages)
    missing = check_downloads(lock, uncached(records), prefix, offline=offline)
    wheels = [package for package in missing if package.manager == "pip"]
    progress.step(f"Installing {len(packages)} conda packages" + ", and fetching the wheels" * bool(wheels))
    # A terminal has room for one installer's bars: that which has more to fetch.
    uv_bars = progress.bars and bool(wheels) and (wheels == missing or any(build.is_wheel for build in lock.builds))
    progress.make_way()
    with fetching(wheels, lock, bars=uv_bars):
        channels.connection.install(records, prefix, bars=progress.bars and not uv_bars)
    write_conda_receipts(packages, prefix)
