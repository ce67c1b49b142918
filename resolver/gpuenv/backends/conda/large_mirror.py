"""A mirror of conda-forge that has no shards, and whose index is too large to leave to rattler."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.backends.cache import Entry
from gpuenv.backends.conda.config import Channel, CondaConfig
from gpuenv.backends.timeouts import TransientError
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest
from gpuenv.model.urls import is_url, local_path
from gpuenv.user_settings import cache_dir

if TYPE_CHECKING:
    from gpuenv.backends.conda.split_index import SplitIndex

LARGE = 100_000_000
"""From this many bytes a repodata.json is split by package. rattler scans a smaller one quickly enough."""


class LargeMirror:
    def __init__(self, channel: Channel, config: CondaConfig, download: Callable[[str, Path], None]) -> None:
        """`download` puts the file with a canonical URL at a path."""
        self._channel, self._config, self._download = channel, config, download

    def _store(self, subdir: str) -> Path:
        return cache_dir("repodata") / short_digest(f"split {self._channel.index_url}") / f"{subdir}.sqlite"

    def _in_folder(self, subdir: str) -> Path:
        return local_path(self._channel.fetch_url) / subdir / "repodata.json"

    def is_known(self, platform: str) -> bool:
        """Return whether the mirror is already known to be one, without asking a server."""
        if is_url(self._channel.fetch_url):
            return self._store(platform).exists() and self._store("noarch").exists()
        indexes = [self._in_folder(subdir) for subdir in (platform, "noarch")]
        return all(map(Path.is_file, indexes)) and any(index.stat().st_size > LARGE for index in indexes)

    def index(self, platform: str, *, from_cache: bool) -> SplitIndex:
        """Return the index of a platform and of noarch, which is first brought up to date unless `from_cache`."""
        from gpuenv.backends.conda.split_index import SplitIndex

        stores = {subdir: self._store(subdir) for subdir in (platform, "noarch")}
        for subdir, store in stores.items() if not from_cache else ():
            store.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=store.parent) as folder:
                self._update(subdir, store, Path(folder))
        return SplitIndex(self._channel.index_url, stores)

    def forget(self, platform: str) -> None:
        for subdir in (platform, "noarch"):
            self._store(subdir).unlink(missing_ok=True)

    def _update(self, subdir: str, store: Path, folder: Path) -> None:
        import sqlite3

        import cramjam

        from gpuenv.backends.conda.split_index import split

        url = f"{self._channel.fetch_url}/{subdir}/repodata.json"
        stamp, stored = self._stamp(subdir), Entry("metadata", f"stamp of {url}")
        if stamp and store.exists() and stored.read() == stamp:
            return
        try:
            split(self._fetch(subdir, folder) if is_url(url) else self._in_folder(subdir), folder / "store")
        except (ValueError, cramjam.DecompressionError) as error:
            raise TransientError(f"Cannot read {url}: it is damaged or not a conda index ({error}).") from error
        except sqlite3.Error as error:
            raise ExternalError(f"Cannot store the index of {url} in {store.parent}: {error}.") from error
        (folder / "store").replace(store)
        stored.write(stamp)

    def _fetch(self, subdir: str, folder: Path) -> Path:
        import cramjam

        url, packed, index = f"{self._channel.url}/{subdir}/repodata.json", folder / "packed", folder / "index"
        try:
            self._download(f"{url}.zst", packed)
        except ExternalError:
            self._download(url, index)
        else:
            cramjam.zstd.decompress_into(cramjam.File(str(packed)), cramjam.File(str(index)))
        return index

    def _stamp(self, subdir: str) -> str:
        """Return a text that changes whenever the mirror's index does, or nothing if the mirror gives no such sign."""
        url = f"{self._channel.fetch_url}/{subdir}/repodata.json"
        if not is_url(url):
            status = self._in_folder(subdir).stat()
            return f"{status.st_mtime_ns} {status.st_size}"
        from gpuenv.backends.routes import as_conda_would

        http = as_conda_would(url, self._config)
        # rattler's client shows no headers. requests' errors are OSErrors.
        with suppress(OSError):
            for each in (f"{url}.zst", url):
                response = http.session.head(**http.request_for(each), allow_redirects=True)
                if response.ok:
                    sign = response.headers.get("ETag") or response.headers.get("Last-Modified")
                    return f"{sign} {response.headers.get('Content-Length')}" if sign else ""
        return ""
