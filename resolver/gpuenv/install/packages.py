"""Putting a lock's packages into a prefix, with their hashes checked."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rattler import PackageRecord, RepoDataRecord
from rattler.exceptions import InvalidPackageNameError, InvalidUrlError, InvalidVersionError
from rattler.package import BuildString

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.index.files import signed_links, unhashed_on_mirror
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig, is_pypi_file
from gpuenv.backends.unpacked import wheel_sizes
from gpuenv.backends.uv.running import Result, run_uv, started_uv
from gpuenv.errors import ExternalError, InputError
from gpuenv.install.downloads import check_downloads
from gpuenv.install.environment import Environment
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.request import Request
from gpuenv.model.urls import redact
from gpuenv.progress import Progress
from gpuenv.runtime.setup.sources.old_setuptools import WITH_PKG_RESOURCES, lacks_pkg_resources

_INSTALL = ("pip", "install", "--no-deps", "--requirements=-")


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
    """Make the prefix. While its packages download, so do the wheels that follow them."""
    config, packages = CondaConfig.load(), lock.managed_by("conda")
    # A request that is fresh from the command line still has the credentials that its lock leaves out.
    named = {channel.url: channel for channel in map(config.channel, lock.request.channels)}
    channels = Channels([named.get(url) or config.channel_at(url) for url in lock.channels], config, offline=offline)
    try:
        records = list(map(_record, packages))
    except (InvalidPackageNameError, InvalidUrlError, InvalidVersionError, ValueError) as error:
        raise InputError(f"The lock has a malformed conda package: {error}. Solve again with --force.") from error
    missing = check_downloads(lock, prefix, offline=offline)
    wheels = [package for package in missing if package.manager == "pip"]
    early = wheels if len(wheels) < len(missing) else []
    progress.step(f"Installing {len(packages)} conda packages" + ", and fetching the wheels" * bool(early))
    # A terminal has room for one installer's bars: that which has the framework to fetch.
    uv_bars = progress.bars and bool(early) and lock.builds[0].is_wheel
    with _fetching(early, lock, bars=uv_bars):
        channels.install(records, prefix, bars=progress.bars and not uv_bars)


@contextmanager
def _fetching(wheels: Sequence[Package], lock: Lock, *, bars: bool) -> Iterator[None]:
    """uv fills its cache only by installing. The real install meets any failure again, and reports it."""
    if not wheels:
        yield
        return
    http = Http(PipConfig.load(), logins=lock.request.urls())
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        target = [f"--python={sys.executable}", f"--python-version={lock.python}.99", f"--target={folder}"]
        arguments = [*_INSTALL, "--require-hashes", *target, "--link-mode=symlink"]
        with started_uv(arguments, http, stdin=_requirements(wheels, http), bars=bars) as wait:
            yield
            wait()


def _is_mirrored(package: Package, http: Http) -> bool:
    return http.config.is_mirror and is_pypi_file(package.url)


def _requirement(package: Package, http: Http, link: str | None) -> str:
    # uv would put a variable's value in place of ${NAME}.
    url = http.with_login((link or package.url).replace("$", "%24"))
    if package.is_git:
        return f"{package.name} @ {url}\n"
    # A mirror lays its files out as it likes. The hash picks the locked one from its page.
    origin = f"=={package.version}" if _is_mirrored(package, http) and not link else f" @ {url}"
    return f"{package.name}{origin} --hash=sha256:{package.sha256}\n"


def _requirements(packages: Sequence[Package], http: Http, links: Mapping[str, str] | None = None) -> str:
    """`links` leads from a package's locked URL to the one to fetch it from."""
    return "".join(_requirement(package, http, (links or {}).get(package.url)) for package in packages)


def install_wheels(lock: Lock, environment: Environment, http: Http, progress: Progress) -> None:
    packages = lock.managed_by("pip")
    if not packages:
        return
    progress.step(f"Installing {len(packages)} wheels")
    # A repository has its commit in place of a hash, and uv checks either all hashes or none.
    _install([p for p in packages if not p.is_git], ["--require-hashes"], lock.request, environment, http, progress)
    _install([p for p in packages if p.is_git], [], lock.request, environment, http, progress)


def _link_mode() -> list[str]:
    """With the user's UV_LINK_MODE=symlink, an edit would change the cache, and deleting the cache the environment."""
    return ["--link-mode=hardlink"] if os.environ.get("UV_LINK_MODE") == "symlink" else []


def _signed_links(projects: Mapping[str, str], request: Request, http: Http) -> dict[str, str]:
    return signed_links(projects, [*filter(None, [request.torch_index]), *request.indexes], request.links, http)


def _install(
    packages: Sequence[Package],
    flags: Sequence[str],
    request: Request,
    environment: Environment,
    http: Http,
    progress: Progress,
) -> None:
    if not packages:
        return
    # A source distribution is built by the environment's compilers. Activating them is slow, and wheels need none.
    only_wheels = all(package.filename.endswith(".whl") for package in packages)
    # With all of them fetched, uv would only list them a second time.
    # With bars its output goes unread, and that of a build has to be read.
    bars = progress.bars and only_wheels and None in wheel_sizes((p.name, p.version, p.filename) for p in packages)

    def attempt(links: Mapping[str, str], build_constraints: Sequence[str] = ()) -> Result:
        return run_uv(
            [*_INSTALL, *flags, *_link_mode(), f"--python={environment.python}"],
            http,
            stdin=_requirements(packages, http, links),
            environment=os.environ if only_wheels else environment.variables(),
            bars=bars,
            settings={"build-constraint-dependencies": list(build_constraints)},
        )

    projects, links = {p.url: p.name for p in packages}, dict[str, str]()
    result = attempt(links)
    if result.returncode and (links := unhashed_on_mirror(projects, http) | _signed_links(projects, request, http)):
        result = attempt(links)
    if result.returncode and lacks_pkg_resources(result.stderr or ""):
        result = attempt(links, [WITH_PKG_RESOURCES])
    if result.returncode:
        said = (result.stderr or "")[max((result.stderr or "").find("error:"), 0) :]
        named = re.search(r"Failed to download `([\w.-]+)", said)
        package = next((package for package in packages if named and package.name == named[1]), None)
        if package is None:
            raise ExternalError(redact(f"Installing the wheels failed.\n{said}".strip()))
        where = f"{package.filename} from {http.config.index_url}" if _is_mirrored(package, http) else package.url
        raise ExternalError(redact(f"Cannot fetch {where}. uv said:\n{said}".strip()))
