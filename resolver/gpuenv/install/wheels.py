"""Putting a lock's wheels into a prefix, with their hashes checked."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from gpuenv.backends.cache import not_cached
from gpuenv.backends.index.files import signed_links, unhashed_on_mirror
from gpuenv.backends.index.git import check_out
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig, is_pypi_file
from gpuenv.backends.uv.messages import Result
from gpuenv.backends.uv.running import Uv, forget_packages
from gpuenv.errors import ExternalError, NotBuiltError
from gpuenv.install.environment import Environment
from gpuenv.install.receipts import InstalledWheels, read_receipt
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.request import Request
from gpuenv.model.urls import is_url
from gpuenv.progress import Progress
from gpuenv.runtime.location import site_packages
from gpuenv.runtime.setup.sources.git_checkouts import fill_empty_packages
from gpuenv.runtime.setup.sources.old_cython import regenerating_variables
from gpuenv.runtime.setup.sources.old_setuptools import WITH_PKG_RESOURCES, lacks_pkg_resources

_INSTALL = ("pip", "install", "--no-deps", "--requirements=-")


@contextmanager
def fetching(wheels: Sequence[Package], lock: Lock, *, bars: bool) -> Iterator[None]:
    """Fill uv's cache while the block runs, by installing into a temporary folder, which is uv's only way to.

    A failure is ignored: the real install meets it again, and reports it.
    """
    if not wheels:
        yield
        return
    http = Http(PipConfig.load(), logins=lock.request.urls())
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        target = [f"--python={sys.executable}", f"--python-version={lock.python}.99", f"--target={folder}"]
        arguments = [*_INSTALL, "--require-hashes", *target, "--link-mode=symlink"]
        with Uv(arguments, http, _requirements(wheels, http, {})).started(bars=bars) as wait:
            yield
            wait()


def _is_mirrored(package: Package, http: Http) -> bool:
    return http.config.is_mirror and is_pypi_file(package.url)


def _requirements(packages: Sequence[Package], http: Http, links: Mapping[str, str]) -> str:
    """Return the lines for uv. `links` leads from a package's locked URL to another one to fetch it from."""
    lines = []
    for package in packages:
        # uv would put a variable's value in place of ${NAME}.
        url = http.with_login(links.get(package.url, package.url).replace("$", "%24"))
        # A mirror lays its files out as it likes. The hash picks the locked one from its page.
        origin = f"=={package.version}" if _is_mirrored(package, http) and package.url not in links else f" @ {url}"
        lines.append(package.name + origin + ("" if package.is_git else f" --hash=sha256:{package.sha256}"))
    return "\n".join(lines)


def install_wheels(
    packages: Sequence[Package], request: Request, environment: Environment, http: Http, progress: Progress
) -> None:
    """Install into the environment's prefix, which need not be the one that its Python is in."""
    if not packages:
        return
    progress.step(f"Installing {len(packages)} wheels" if packages[1:] else f"Installing {packages[0].name}")
    wheels = [p for p in packages if p.filename.endswith(".whl")]
    installer = _UvInstaller(request, environment, http)
    # A repository has its commit in place of a hash, and uv checks either all hashes or none.
    try:
        installer.install([p for p in packages if not p.is_git])
    except ExternalError as error:
        # uv stops at the first wheel that it lacks.
        lacking = [p.filename for p in wheels if is_url(p.url) and not read_receipt(p)]
        if http.offline and lacking and "in the cache" in str(error):
            raise not_cached(lacking) from error
        raise
    site = site_packages(environment.prefix)
    installed = InstalledWheels(wheels, site)
    if damaged := installed.damaged(http.freshness.started):
        installer.install(damaged, damaged)
        installed = InstalledWheels(wheels, site)
    installed.write_receipts()
    installer.install([p for p in packages if p.is_git])
    urls = {package.name: package.url for package in packages if package.is_git}
    fill_empty_packages(environment.prefix, urls, partial(check_out, http=http))


@dataclass(frozen=True)
class _UvInstaller:
    request: Request
    environment: Environment
    http: Http

    def install(self, packages: Sequence[Package], damaged: Sequence[Package] = ()) -> None:
        """Install the packages. Those that are `damaged` in uv's cache, or turn out to be, are fetched again."""
        wheels = {p.name: p for p in packages if p.filename.endswith(".whl") and p not in damaged}
        while packages:
            if damaged and self.http.offline:
                raise not_cached([wheel.filename for wheel in damaged])
            if damaged:
                forget_packages([wheel.name for wheel in damaged], self.http)
            result = self._attempt(packages, [f"--reinstall-package={wheel.name}" for wheel in damaged])
            if not result.failed:
                return
            if (name := result.damaged_wheel()) not in wheels:
                raise self._failure(result, packages)
            damaged = [wheels.pop(name)]

    def _attempt(self, packages: Sequence[Package], flags: Sequence[str]) -> Result:
        """Run uv, and again if other links to the files or an earlier setuptools may mend its failure."""
        arguments = [*_INSTALL, *flags, f"--python={self.environment.python}"]
        if not self.environment.python.is_relative_to(self.environment.prefix):
            arguments.append(f"--prefix={self.environment.prefix}")
        if not all(package.is_git for package in packages):
            arguments.append("--require-hashes")
        if os.environ.get("UV_LINK_MODE") == "symlink":
            # Through symlinks, an edit would change the cache, and deleting the cache would break the environment.
            arguments.append("--link-mode=hardlink")
        # A source distribution is built by the environment's compilers. Activating them is slow, and wheels need none.
        only_wheels = all(package.filename.endswith(".whl") for package in packages)
        python = self.environment.python
        environment = None if only_wheels else Environment(python.parent.parent, python).variables()

        def run(links: Mapping[str, str], *build_constraints: str) -> Result:
            settings = {
                "build-constraint-dependencies": build_constraints,
                "extra-build-dependencies": {p.name: p.build_requires for p in packages if p.build_requires},
                "extra-build-variables": {
                    p.name: regenerating_variables(p.build_requires) for p in packages if p.build_requires
                },
            }
            requirements = _requirements(packages, self.http, links)
            return Uv(arguments, self.http, requirements, settings=settings, environment=environment).run()

        links: dict[str, str] = {}
        result = run(links)
        if result.failed and (links := self._other_links(packages)):
            result = run(links)
        if result.failed and lacks_pkg_resources(result.said):
            result = run(links, WITH_PKG_RESOURCES)
        return result

    def _other_links(self, packages: Sequence[Package]) -> dict[str, str]:
        projects = {package.url: package.name for package in packages}
        indexes = [*filter(None, [self.request.torch_index]), *self.request.indexes]
        return unhashed_on_mirror(projects, self.http) | signed_links(projects, indexes, self.request.links, self.http)

    def _failure(self, result: Result, packages: Sequence[Package]) -> ExternalError:
        if not (package := next((p for p in packages if p.name == result.not_fetched()), None)):
            message = f"Installing the wheels failed.\n{result.without_routine_lines()}".strip()
            return NotBuiltError(name, message) if (name := result.not_built()) else ExternalError(message)
        mirror = self.http.config.index_url
        where = f"{package.filename} from {mirror}" if _is_mirrored(package, self.http) else package.url
        return ExternalError(f"Cannot fetch {where}. uv said:\n{result.said}")
