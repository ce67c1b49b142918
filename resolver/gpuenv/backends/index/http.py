"""One HTTP session, set up as pip's is, for index pages, range reads and source archives."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlsplit

from gpuenv.backends.cache import Freshness, not_cached
from gpuenv.backends.index.pip_config import PipConfig, mirror_advice
from gpuenv.backends.timeouts import TransientError, retrying, timeout, timeout_message
from gpuenv.credentials import login_of, redact, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.model.urls import unmasked
from gpuenv.runtime.url_tokens import listed_urls

if TYPE_CHECKING:
    import requests

    from gpuenv.backends.index.pages import Page

T = TypeVar("T")
Watcher = Callable[[float], None]
"""It is told which part of a transfer is done, from 0 to 1."""


class Http:
    def __init__(
        self, config: PipConfig, *, offline: bool = False, refresh: bool = False, logins: Sequence[str] = ()
    ) -> None:
        """`logins` are URLs whose credentials are also sent for other files on their hosts."""
        self.config = config
        self.offline = offline
        self.freshness = Freshness(offline, refresh)
        self._logins: dict[str, tuple[str, str]] = {}
        self._with_tokens: dict[str, str] = {}
        """From a URL without its token to the URL with it."""
        self.urls_with_logins: dict[str, None] = {}
        self.pages: dict[str, Page] = {}
        """The index pages that this run has read, by their URLs."""
        self.traits: dict[tuple[str, str], bool] = {}
        """What this run has written down about its sources' pages, by trait and source."""
        self.renewed_pages: set[str] = set()
        """The URLs of the pages that uv has fetched in this run, while its earlier copies were not to be used."""
        for url in (*listed_urls(), config.index_url, *logins):
            self.remember_login(url)

    def remember_login(self, url: str) -> None:
        """Send the URL's credentials, if it has any, for other files on its host too."""
        if login := login_of(url):
            self._logins[_server(url)] = login
            self.urls_with_logins[url] = None
        url = without_userinfo(url).partition("#")[0]
        if redact(url) != url:
            self._with_tokens[redact(url)] = url

    @cached_property
    def session(self) -> requests.Session:
        from urllib3.exceptions import InsecureRequestWarning

        from gpuenv.backends.index.session import Session

        if self.config.trusted_hosts:
            warnings.simplefilter("ignore", InsecureRequestWarning)
        return Session()

    def request_for(self, url: str) -> dict[str, Any]:
        """Return the keyword arguments of a request for the URL, which has its token back."""
        if self.offline and not url.startswith("file:"):
            raise not_cached([url])
        parts, proxy = urlsplit(url), self.config.proxy
        trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(self.config.trusted_hosts)
        return {
            "url": unmasked(self.with_token(url)),
            "timeout": timeout(),
            "auth": login_of(url) or self._logins.get(_server(url)),
            "verify": False if trusted else self.config.cert or True,
            "proxies": {"http": proxy, "https": proxy} if proxy else None,
        }

    def with_token(self, url: str) -> str:
        """Put back the token that `redact` took from one of the user's URLs, or from a URL below it."""
        for bare, full in self._with_tokens.items():
            below = url.startswith((f"{bare}#", *[bare.rstrip("/") + "/"] * ("?" not in full)))
            if url == bare or (below and not url.startswith(full)):
                return full + url.removeprefix(bare)
        return url

    def with_login(self, url: str) -> str:
        """Return the URL with its token and its host's credentials in it, for a tool that takes them no other way."""
        url = self.with_token(url) if self.offline else unmasked(self.with_token(url))
        login = self._logins.get(_server(url))
        if not login or login_of(url):
            return url
        return url.replace("://", f"://{quote(login[0], safe='')}:{quote(login[1], safe='')}@", 1)

    def transfer(self, url: str, attempt: Callable[[], T]) -> T:
        """Retry the whole of a transfer, since urllib3's own retries end with the headers. An error names the URL."""
        from remotezip import RemoteZipError
        from requests import RequestException
        from urllib3.exceptions import HTTPError

        def once() -> T:
            try:
                return attempt()
            except (RequestException, HTTPError, RemoteZipError) as error:
                raise _failure(url, error) from error

        return retrying(once)

    def remote_zip(self, url: str, size: int | None = None) -> zipfile.ZipFile | None:
        """Open a zip file by range reads, or return None if its server has none. A known size saves a request."""
        from remotezip import RangeNotSupported, RemoteFetcher, RemoteZip, RemoteZipError

        class Fetcher(RemoteFetcher):  # type: ignore[misc]
            def get_file_size(self) -> int:
                return int(size or super().get_file_size())

        try:
            archive: zipfile.ZipFile = RemoteZip(
                **self.request_for(url),
                session=self.session,
                fetcher=Fetcher,
                support_suffix_range=False,
                allow_redirects=True,
            )
        except RemoteZipError as error:
            response = _response(error)
            # A URL that is signed for GET, for one, refuses the HEAD request that asks for the size.
            refused = response is not None and response.status_code in (400, 403, 405, 416, 501)
            if refused or type(error) in (RangeNotSupported, RemoteZipError):
                return None
            raise
        return archive

    def download(self, url: str, path: Path, watch: Watcher | None = None) -> Path:
        def attempt() -> Path:
            with self.session.get(**self.request_for(url), stream=True) as response:
                response.raise_for_status()
                size = response.headers.get("Content-Length", "")
                with path.open("wb") as file:
                    for chunk in response.iter_content(1 << 20):
                        file.write(chunk)
                        if watch and size.isdecimal():
                            watch(min(file.tell() / max(int(size), 1), 1))
            return path

        return self.transfer(url, attempt)


def _server(url: str) -> str:
    """Return the host and any unusual port: as for pip, a login holds for these alone."""
    return urlsplit(without_userinfo(url)).netloc.lower().removesuffix(":443").removesuffix(":80")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _response(error: BaseException) -> requests.Response | None:
    from requests import HTTPError

    return next((cause.response for cause in _causes(error) if isinstance(cause, HTTPError)), None)


def _failure(url: str, error: Exception) -> ExternalError:
    """Return an error that gives the innermost cause: the libraries wrap a failure up to five times."""
    from http.client import IncompleteRead
    from ssl import SSLCertVerificationError

    from requests.exceptions import ProxyError

    lead, advice = f"Cannot fetch {url}", mirror_advice(url)
    if (response := _response(error)) is not None:
        status, wait = response.status_code, response.headers.get("Retry-After", "")
        message = f"{lead}: HTTP {status} {response.reason}."
        if status in (408, 429) or status >= 500:
            return TransientError(message, wait=int(wait) if wait.isdecimal() else 0)
        return ExternalError(message)
    causes = list(_causes(error))
    root = causes[-1]
    if any(isinstance(cause, ProxyError) for cause in causes):
        lead += " through the proxy"
    if isinstance(root, SSLCertVerificationError):
        return ExternalError(f"{lead}: its certificate is not trusted ({root.verify_message}).")
    if isinstance(root, TimeoutError):
        return TransientError(f"{lead}: {timeout_message()}.{advice}")
    if isinstance(root, IncompleteRead):
        return TransientError(f"{lead}: the connection closed before the end of the file.")
    return TransientError(f"{lead}: {getattr(root, 'strerror', None) or root}.{advice}")
