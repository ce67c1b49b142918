"""Fetching a lock's files as they were published. The installers' caches hold them only unpacked."""

from __future__ import annotations

import itertools
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path

from gpuenv.backends.index.files import on_mirror, signed_links
from gpuenv.backends.index.http import Http
from gpuenv.backends.threads import side_by_side
from gpuenv.errors import ExternalError
from gpuenv.export.setup_script.script import pinned_micromamba
from gpuenv.install.packages import conda_channels, conda_records
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.progress import Progress
from gpuenv.runtime.setup.contents import file_sha256


class Downloads:
    """Fetches through the user's mirrors and with their logins, as an install does, and checks each hash."""

    def __init__(self, lock: Lock, http: Http) -> None:
        self._lock, self._http = lock, http
        self._channels = conda_channels(lock, offline=False)

    def fetch_all(self, places: Mapping[Package, Path], progress: Progress) -> None:
        counter = itertools.count(1)

        def fetch_one(package: Package) -> None:
            self.fetch(package, places[package])
            progress.advance(f"Downloading {len(places)} packages", next(counter) / len(places))

        # The client reads this process's variables, so it is made before there are threads.
        _ = self._channels.connection
        side_by_side(fetch_one, places)

    def fetch(self, package: Package, path: Path) -> Path:
        path.parent.mkdir(exist_ok=True)
        if package.manager == "conda":
            self._channels.connection.download(conda_records([package])[0], path)
        else:
            self._fetch_from_index(package, path)
        if (found := file_sha256(path)) != package.sha256:
            raise ExternalError(f"{package.filename} has the hash {found}, and {package.sha256} was expected.")
        return path

    def _fetch_from_index(self, package: Package, path: Path) -> None:
        request = self._lock.request
        try:
            self._http.download(on_mirror(package.url, package.name, self._http), path)
        except ExternalError:
            indexes = [*filter(None, [request.torch_index]), *request.indexes]
            if not (links := signed_links({package.url: package.name}, indexes, request.links, self._http)):
                raise
            self._http.download(links[package.url], path)

    def installer(self, path: Path) -> Path:
        """Put the pinned micromamba at the path. It is taken out of its package, so that a node needs no bzip2."""
        archive = self.fetch(pinned_micromamba(self._lock.platform), path.with_suffix(".tar.bz2"))
        with tarfile.open(archive, "r|bz2") as tar, path.open("wb") as file:
            program = tar.extractfile(next(member for member in tar if member.name == "bin/micromamba"))
            assert program
            shutil.copyfileobj(program, file)
        return path
