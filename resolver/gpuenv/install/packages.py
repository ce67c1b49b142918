"""Putting a lock's packages into a prefix, with their hashes checked."""

from __future__ import annotations

from pathlib import Path

from rattler import PackageRecord, RepoDataRecord
from rattler.package import BuildString

from gpuenv.errors import ExternalError
from gpuenv.install.environment import Environment
from gpuenv.lock.lock import Lock, Package
from gpuenv.progress import Progress
from gpuenv.sources.channels import Channels
from gpuenv.sources.conda_config import CondaConfig
from gpuenv.sources.http import Http
from gpuenv.sources.pip_config import is_pypi_file
from gpuenv.sources.urls import redact
from gpuenv.sources.uv import run_uv


def _record(package: Package) -> RepoDataRecord:
    channel, subdir, _ = package.url.rsplit("/", 2)
    number = package.build.rpartition("_")[2]
    record = PackageRecord(
        package.name,
        package.version,
        BuildString(package.build),
        int(number) if number.isdigit() else 0,
        subdir,
        depends=[f"{name} {versions}" for name, versions in package.dependencies.items()],
        sha256=bytes.fromhex(package.sha256),
        md5=bytes.fromhex(package.md5) if package.md5 else None,
    )
    return RepoDataRecord(record, package.filename, package.url, channel)


def install_conda(lock: Lock, prefix: Path, progress: Progress, *, offline: bool) -> None:
    config, packages = CondaConfig.load(), lock.managed_by("conda")
    # A request that is fresh from the command line still has the credentials that its lock leaves out.
    named = {channel.url: channel for channel in map(config.channel, lock.request.channels)}
    channels = Channels([named.get(url) or config.channel_at(url) for url in lock.channels], config, offline=offline)
    progress.step(f"Installing {len(packages)} conda packages")
    channels.install(list(map(_record, packages)), prefix, bars=progress.bars)


def _requirement(package: Package, http: Http) -> str:
    if http.config.is_mirror and is_pypi_file(package.url):
        # A mirror lays its files out as it likes. The hash picks the locked one from its page.
        return f"{package.name}=={package.version} --hash=sha256:{package.sha256}"
    return f"{package.name} @ {http.with_login(package.url)} --hash=sha256:{package.sha256}"


def install_wheels(lock: Lock, environment: Environment, http: Http, progress: Progress) -> None:
    packages = lock.managed_by("pip")
    if not packages:
        return
    progress.step(f"Installing {len(packages)} wheels")
    result = run_uv(
        [
            "pip",
            "install",
            "--python",
            str(environment.python),
            "--no-deps",
            "--require-hashes",
            "--requirements=-",
        ],
        http,
        stdin="".join(f"{_requirement(package, http)}\n" for package in packages),
        # A source distribution is built by the environment's compilers.
        environment=environment.variables(),
        bars=progress.bars,
    )
    if result.returncode:
        raise ExternalError(redact(f"Installing the wheels failed.\n{result.stderr or ''}".strip()))
