"""A project's page on a package index."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin

from gpuenv.backends.index.http import Http
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, short_digest
from gpuenv.model.urls import is_url, local_path, redact

if TYPE_CHECKING:
    from requests import Response

FRESH_SECONDS = 600
"""How long a page is used without asking again; PyPI gives its pages the same lifetime."""

_DAY = 24 * 60 * 60
_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"
_CACHE_HEADERS = ("Cache-Control", "ETag", "Last-Modified")
_LISTING = re.compile("links for|index of|directory listing", re.IGNORECASE)


class Listed(NamedTuple):
    filename: str
    url: str
    sha256: str | None
    requires_python: str
    day: str
    """Of its upload, as YYYY-MM-DD. Empty if the index does not say."""
    yanked: bool


def page_url(index_url: str, project: str) -> str:
    return f"{index_url.rstrip('/')}/{project}/"


def fetch_page(index_url: str, project: str, http: Http) -> list[Listed]:
    """All that the index lists for a project now. Raises if what it sends is no index page."""
    return fetch_listing(page_url(index_url, project), project, http)


def fetch_listing(url: str, project: str | None, http: Http, *, forbidden_is_absent: bool = False) -> list[Listed]:
    """The same for any page of links to packages."""

    def attempt() -> Response | None:
        response = http.session.get(url, headers={"Accept": _ACCEPT}, **http.options(url))
        # An index on S3, such as PyTorch's, answers 403 for a page that does not exist.
        absent = forbidden_is_absent or b"AccessDenied" in response.content
        if response.status_code == 404 or (response.status_code == 403 and absent):
            return None
        response.raise_for_status()
        return response

    if (response := http.transfer(url, attempt)) is None:
        if url.startswith("file:") and not local_path(url).parent.is_dir():
            raise ExternalError(f"The index's folder {local_path(url).parent} is not there.")
        return []
    try:
        is_json = response.headers.get("Content-Type", "").startswith(_JSON)
        files = _from_json(response) if is_json else _from_html(response, project or "")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ExternalError(f"{redact(url)} is not a package index page: {redact(str(error))}") from error
    if project and url == page_url(http.config.index_url, project):
        cacheable = not is_url(url) or any(name in response.headers for name in _CACHE_HEADERS)
        if cacheable:
            _mark(http.config.index_url, "no-cache-headers").unlink(missing_ok=True)
        else:
            _mark(http.config.index_url, "no-cache-headers").touch()
    if files:
        source = url.removesuffix(f"/{project}/") if project else url
        _mark(source, "signed-links" if any("?" in file.url for file in files) else "plain-links").touch()
    return files


def _mark(source: str, trait: str) -> Path:
    """A file that is there while an index or a page of links is known to have the trait."""
    return cache_dir("index") / f"{short_digest(redact(source).rstrip('/'))}.{trait}"


def signs_links(source: str, projects: Sequence[str | None], http: Http) -> bool:
    """Whether an index puts a query, which may be a token, into its links. For a page of links, the project is None.

    Unless that was seen in the last day, the projects' pages are read until one has links.
    """
    signed, plain = _mark(source, "signed-links"), _mark(source, "plain-links")
    if is_url(source) and not (http.offline or signed.exists() or (plain.exists() and http.is_fresh(plain, _DAY))):
        for project in projects:
            url = page_url(source, project) if project else source
            if fetch_listing(url, project, http, forbidden_is_absent=True):
                break
    return signed.exists()


def lacks_cache_headers(http: Http) -> bool:
    """Whether PyPI's mirror gives its pages no lifetime, and no way to ask whether they have changed."""
    return _mark(http.config.index_url, "no-cache-headers").exists()


def _from_json(response: Response) -> list[Listed]:
    """pypi-simple's models cost ten times the CPU time of this, and a project has hundreds of pages."""
    return [
        Listed(
            file["filename"],
            file["url"] if is_url(file["url"]) else urljoin(response.url, file["url"]),
            file["hashes"].get("sha256"),
            file.get("requires-python") or "",
            (file.get("upload-time") or "")[:10],
            bool(file.get("yanked")),
        )
        for file in response.json()["files"]
    ]


def _from_html(response: Response, project: str) -> list[Listed]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        page = ProjectPage.from_response(response, project)
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from error
    if not (any(file.version for file in page.packages) or page.repository_version or _LISTING.search(response.text)):
        raise ValueError("does the network or a proxy want a login?")
    return [
        Listed(file.filename, file.url, file.digests.get("sha256"), file.requires_python or "", "", file.is_yanked)
        for file in page.packages
    ]
