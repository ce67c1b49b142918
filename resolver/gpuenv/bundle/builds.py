"""Wheels for all that an install would build or clone: add-ons, source distributions and packages from git."""

from __future__ import annotations

import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.backends.index.git import check_out
from gpuenv.backends.index.http import Http
from gpuenv.backends.trust import proxy_variables
from gpuenv.bundle.downloads import Downloads
from gpuenv.errors import ExternalError, IncompatibleError, NotBuiltError
from gpuenv.export.setup_plan import setup_plan
from gpuenv.host.detect import this_platform
from gpuenv.host.fleet import Fleet, Member
from gpuenv.install.installer import install
from gpuenv.install.sources import find_sources
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.urls import subdirectory_of
from gpuenv.progress import Progress
from gpuenv.runtime.launch import output_of, runtime_script
from gpuenv.runtime.setup.sources.addons import Addons
from gpuenv.runtime.setup.sources.git_checkouts import CHECKOUTS
from gpuenv.user_settings import cache_dir
from gpuenv.wording import listing


@dataclass
class Built:
    files: dict[str, Path] = field(default_factory=dict)
    """Each file by its path in the bundle."""
    keys: dict[str, str] = field(default_factory=dict)
    """For each add-on, the key of its wheel."""
    checkouts: dict[str, str] = field(default_factory=dict)
    """The locked URL of each package from git whose wheel is empty, so that it needs its checkout."""


def needs_building(package: Package) -> bool:
    return package.manager == "pip" and (package.is_git or not package.filename.endswith(".whl"))


def without_the_project(lock: Lock) -> Lock:
    """Return the lock less the packages that are imported from their own folders, and so are built where they run."""
    own = {each.name for each in lock.editables}
    return lock.with_changes(editables=(), source_builds=tuple(s for s in lock.source_builds if s.name not in own))


@dataclass(frozen=True)
class Builder:
    lock: Lock
    """It has none of the project's own packages."""
    folder: Path
    """For the files that are made."""
    downloads: Downloads
    http: Http
    progress: Progress

    def build_all(self, build_from: Mapping[str, Path]) -> Built:
        """Build in a temporary environment, unless there are only add-ons and the cache has their wheels."""
        lock, progress = self.lock, self.progress
        sources = find_sources(lock, build_from, self.http)
        built = Built(
            keys=Addons(
                setup_plan(lock, lock.targets), sources, cache_dir(), progress.step, progress.detail, progress.advance
            ).keys
        )
        places = {name: f"built/{name}-{key}" for name, key in built.keys.items()}
        packages = list(filter(needs_building, lock.packages))
        unbuilt = [name for name, place in places.items() if not _whole_wheel(cache_dir() / place)]
        if names := [*unbuilt, *(package.name for package in packages)]:
            if this_platform() != lock.platform:
                raise IncompatibleError(
                    f"The bundle needs wheels of {listing(names)}, which only a {lock.platform} machine can build, "
                    f"and this one is {this_platform()}. Export it on such a machine; it needs no GPU."
                )
            progress.step(f"Making a temporary environment in which to build {listing(names)}")
            with self._environment(build_from) as prefix:
                for package in packages:
                    self._add_package(package, prefix, built)
        for place in places.values():
            if not (wheel := _whole_wheel(cache_dir() / place)):
                raise ExternalError(f"{cache_dir() / place} was emptied during the export. Export again.")
            built.files[f"{place}/{wheel.name}"] = wheel
        return built

    @contextmanager
    def _environment(self, build_from: Mapping[str, Path]) -> Iterator[Path]:
        """Yield an environment for the lock's targets, whatever this machine has.

        It is in the cache, where its files are linked. A built library may keep its path as a place to search, so it
        must not be in /tmp, where anybody could make that folder.
        """
        fleet = Fleet((Member("--gpu", "the lock's", self.lock.targets),) * self.lock.for_gpu)
        with tempfile.TemporaryDirectory(prefix="gpuenv-bundle-", dir=cache_dir()) as folder:
            done = install(self.lock, Path(folder, "env"), fleet=fleet, build_from=build_from, progress=self.progress)
            yield done.prefix.resolve()

    def _add_package(self, package: Package, prefix: Path, built: Built) -> None:
        self.progress.step(f"Building a wheel of {package.name}")
        work = self.folder / f"source-{package.name}"
        if package.is_git:
            (work / "source").mkdir(parents=True)
            repository = package.url.removeprefix("git+").partition("#")[0].rpartition("@")[0]
            check_out(repository, package.sha256, work / "source", self.http)
            source = work / "source" / subdirectory_of(package.url)
        else:
            source = self.downloads.fetch(package, work / package.filename)
        wheel = self._build_wheel(package, source, prefix, work / "wheel")
        built.files[f"wheels/{wheel.name}"] = wheel
        if (checkout := prefix / CHECKOUTS / package.name).exists():
            with tarfile.open(work / "checkout.tar", "w") as tar:
                # git's own files hold the repository's address as it was fetched, with any token.
                tar.add(checkout, ".", filter=lambda entry: None if Path(entry.name).name == ".git" else entry)
            built.files[f"git/{package.name}.tar"] = work / "checkout.tar"
            built.checkouts[package.name] = package.url
        shutil.rmtree(work / "source", ignore_errors=True)

    def _build_wheel(self, package: Package, source: Path, prefix: Path, out: Path) -> Path:
        """Have the environment's pip build it, as in setup.sh, with the index that gpuenv itself uses."""
        config = self.http.config
        settings = {"PIP_INDEX_URL": config.index_url, "PIP_CERT": config.cert or ""}
        variables = {**os.environ, **proxy_variables(dict.fromkeys(("http", "https"), config.proxy))}
        variables |= {name: value for name, value in settings.items() if value}
        arguments = (str(source), list(package.build_requires), str(out))
        with runtime_script(prefix / "bin/python", "setup.script.make_wheel", *arguments) as (command, folder):
            failed, output = output_of(command, cwd=folder, env=variables)
        if failed:
            raise NotBuiltError(package.name, output.strip())
        return next(out.glob("*.whl"))


def _whole_wheel(folder: Path) -> Path | None:
    return next(filter(zipfile.is_zipfile, folder.glob("*.whl")), None)
