"""One HTTP session, set up as pip's is, for index pages and range reads."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from gpuenv.errors import ExternalError
from gpuenv.sources.pip_config import PipConfig
from gpuenv.sources.urls import login_of, redact

if TYPE_CHECKING:
    import requests

TIMEOUT = 60


class Http:
    def __init__(self, config: PipConfig, *, offline: bool = False, logins: Sequence[str] = ()) -> None:
        """`logins` are URLs whose credentials are also sent for other files on their hosts."""
        self.config = config
        self.offline = offline
        self._logins = {urlsplit(url).hostname: login_of(url) for url in (config.index_url, *logins) if login_of(url)}

    @cached_property
    def session(self) -> requests.Session:
        import requests
        from requests.adapters import HTTPAdapter
        from urllib3.util import Retry

        session = requests.Session()
        retry = Retry(3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        return session

    def options(self, url: str) -> dict[str, Any]:
        """The keyword arguments of a request for the URL."""
        if self.offline:
            raise ExternalError(f"{redact(url)} is not in the cache, and --offline forbids fetching it.")
        parts, proxy = urlsplit(url), self.config.proxy
        trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(self.config.trusted_hosts)
        return {
            "timeout": TIMEOUT,
            "auth": login_of(url) or self._logins.get(parts.hostname),
            "verify": False if trusted else self.config.cert or True,
            "proxies": {"http": proxy, "https": proxy} if proxy else None,
        }

    def with_login(self, url: str) -> str:
        """The URL with its host's credentials in it, for a tool that takes them no other way."""
        login = self._logins.get(urlsplit(url).hostname)
        if not login or login_of(url):
            return url
        return url.replace("://", f"://{quote(login[0], safe='')}:{quote(login[1], safe='')}@", 1)

    @contextmanager
    def reporting(self, url: str) -> Iterator[None]:
        """Turn a failed transfer into an error that names the URL."""
        from remotezip import RemoteZipError
        from requests import RequestException
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (RequestException, HTTPError, RemoteZipError) as error:
            raise ExternalError(redact(f"Cannot fetch {url} ({error})")) from error

    def remote_zip(self, url: str) -> zipfile.ZipFile | None:
        """Open a zip file by range reads, or return None if its server has none."""
        from remotezip import RangeNotSupported, RemoteZip

        try:
            archive: zipfile.ZipFile = RemoteZip(
                url,
                session=self.session,
                support_suffix_range=False,
                allow_redirects=True,
                **self.options(url),
            )
        except RangeNotSupported:
            return None
        return archive

    def download(self, url: str, path: Path) -> Path:
        with self.reporting(url), self.session.get(url, stream=True, **self.options(url)) as response:
            response.raise_for_status()
            with path.open("wb") as file:
                file.writelines(response.iter_content(1 << 20))
        return path
