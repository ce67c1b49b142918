"""A project's page on a package index, and the one cache of such pages."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.credentials import redact, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.model.urls import is_url, local_path

if TYPE_CHECKING:
    from requests import Response

_DAY = 24 * 60 * 60
_CACHE_HEADERS = ("Cache-Control", "ETag", "Last-Modified")


class ListedFile(NamedTuple):
    filename: str
    url: str
    sha256: str | None
    requires_python: str
    day: str
    """The day of its upload, as YYYY-MM-DD. Empty if the index does not say."""
    yanked: bool
    size: int | None = None


class Page(NamedTuple):
    files: list[ListedFile]
    """All the files, in the page's order."""
    is_forbidden: bool = False
    """Whether it is empty because the server answered 403."""


def page_url(source: str, project: str | None) -> str:
    """Return the address of a project's page on an index. Without a project, the source is itself a page of links."""
    return f"{source.rstrip('/')}/{project}/" if project else source


def read_page(source: str, project: str | None, http: Http, *, forbidden_is_absent: bool = False) -> Page:
    """Return a page from the cache while it is fresh, and otherwise as `fetch_page` does. It is kept for the run."""
    page = http.pages[page_url(source, project)] = _current_page(source, project, http, forbidden_is_absent)
    return page


def summary_of_page(source: str, project: str, http: Http, summarise: Callable[[Page], str]) -> str:
    """Return what `summarise` makes of a page. That is cached for as long as the page is.

    A project's pins have hundreds of long pages, which would take much time to parse and much memory to keep.
    """
    url = page_url(source, project)
    whole, summary = _entry(url), Entry("pages", f"summary of {url}")
    if http.freshness.holds(whole) and summary.written_at >= whole.written_at and (text := summary.read()) is not None:
        return text
    summary.write(text := summarise(_current_page(source, project, http, forbidden_is_absent=False)))
    return text


def _current_page(source: str, project: str | None, http: Http, forbidden_is_absent: bool) -> Page:
    url = page_url(source, project)
    page = http.pages.get(url) or _cached_page(url, http)
    if page is None or (page.is_forbidden and not forbidden_is_absent):
        return fetch_page(source, project, http, forbidden_is_absent=forbidden_is_absent)
    return page


def _entry(url: str) -> Entry:
    return Entry("pages", f"files of {url}")


def _cached_page(url: str, http: Http) -> Page | None:
    kind, _, text = (http.freshness.read(_entry(url)) or "").partition("\n")
    # The cache has no tokens. Offline a link needs none, since it only names what was downloaded before.
    if not kind or (kind == "signed" and not http.offline):
        return None
    return Page(list(map(ListedFile._make, json.loads(text))), kind == "forbidden")


def fetch_page(source: str, project: str | None, http: Http, *, forbidden_is_absent: bool = False) -> Page:
    """Return a page as the server sends it now, and cache it. Raises if what it sends is no index page."""
    from gpuenv.backends.index.page_formats import ACCEPT, as_json, files_on_page

    url = page_url(source, project)
    response = http.transfer(url, lambda: _get(url, ACCEPT, http, forbidden_is_absent=forbidden_is_absent))
    if not response.ok and url.startswith("file:") and not local_path(url).parent.is_dir():
        raise ExternalError(f"The index's folder {local_path(url).parent} is not there.")
    files = files_on_page(response, url, project) if response.ok else []
    if links := " ".join([file.url for file in files]):
        _note("signed links" if "?" in links else "plain links", source, True, http)
        has_headers = any(name in response.headers for name in _CACHE_HEADERS)
        _note("no cache headers", source, is_url(url) and not has_headers, http)
    bare = files if redact(links) == links else [file._replace(url=redact(file.url)) for file in files]
    is_signed = bare != files and any(
        http.with_token(kept.url) != without_userinfo(file.url) for kept, file in zip(bare, files, strict=True)
    )
    page = Page(files, _is_forbidden(response))
    _entry(url).write(f"{'signed' if is_signed else 'forbidden' if page.is_forbidden else 'plain'}\n{as_json(bare)}")
    if is_signed or url in http.pages:
        # The cache cannot give a signed page back, and what the run has kept of any other is now out of date.
        http.pages[url] = page
    return page


def _get(url: str, accept: str, http: Http, *, forbidden_is_absent: bool) -> Response:
    """Return the server's answer if it is the page, or says that there is no such page."""
    response = http.session.get(**http.request_for(url), headers={"Accept": accept})
    if response.status_code not in (403, 404) or (_is_forbidden(response) and not forbidden_is_absent):
        response.raise_for_status()
    return response


def _is_forbidden(response: Response) -> bool:
    # An index on S3, such as PyTorch's, answers 403 with this code for a page that does not exist.
    return response.status_code == 403 and b"AccessDenied" not in response.content


def _trait(name: str, source: str) -> Entry:
    """Return the entry that says, as True or False, whether a source's pages were seen to have a trait."""
    return Entry("pages", f"{name} {source.rstrip('/')}")


def _note(trait: str, source: str, value: bool, http: Http) -> None:
    if http.traits.get((trait, source)) != value:
        _trait(trait, source).write(str(value))
        http.traits[trait, source] = value


def signs_links(source: str, projects: Sequence[str | None], http: Http) -> bool:
    """Return whether a source puts a query, which may be a token, into its links.

    Unless it is known to, or was seen not to in the last day, the projects' pages are read until one has links.
    """
    signed, plain = _trait("signed links", source), _trait("plain links", source)
    if is_url(source) and not (http.offline or signed.read() or http.freshness.read(plain, _DAY)):
        for project in projects:
            if fetch_page(source, project, http, forbidden_is_absent=True).files:
                break
    return signed.read() == "True"


def lacks_cache_headers(http: Http) -> bool:
    """Return whether PyPI's mirror gives its pages no lifetime, and no way to ask whether they have changed."""
    return _trait("no cache headers", http.config.index_url).read() == "True"
