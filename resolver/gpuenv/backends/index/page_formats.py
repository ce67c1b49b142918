"""The two formats of an index's pages, JSON and HTML.

A project's pins have hundreds of pages, with up to thousands of files each. msgspec reads and writes them in far
less time than the standard library or pypi-simple's models, and is imported only when a page has to be fetched.
"""

from __future__ import annotations

import re
from urllib.parse import urljoin

import msgspec
from requests import Response

from gpuenv.backends.index.pages import ListedFile
from gpuenv.errors import ExternalError
from gpuenv.model.urls import is_url

_JSON = "application/vnd.pypi.simple.v1+json"
ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"
_LISTING = re.compile("links for|index of|directory listing", re.IGNORECASE)


class _Hashes(msgspec.Struct):
    sha256: str | None = None


class _JsonFile(msgspec.Struct, rename="kebab"):
    filename: str
    url: str
    hashes: _Hashes
    requires_python: str | None = None
    upload_time: str | None = None
    yanked: bool | str | None = None
    size: int | None = None


class _JsonPage(msgspec.Struct):
    files: list[_JsonFile]


def files_on_page(response: Response, url: str, project: str | None) -> list[ListedFile]:
    """Return the files that a server's answer lists. Raises if it is no index page."""
    try:
        is_json = response.headers.get("Content-Type", "").startswith(_JSON)
        return _from_json(response) if is_json else _from_html(response, project or "")
    except (msgspec.DecodeError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ExternalError(f"{url} is not a package index page: {error}") from error


def as_json(files: list[ListedFile]) -> str:
    """Return the files as JSON, with a list of its fields for each."""
    return msgspec.json.encode(files).decode()


def _from_json(response: Response) -> list[ListedFile]:
    return [
        ListedFile(
            file.filename,
            file.url if is_url(file.url) else urljoin(response.url, file.url),
            file.hashes.sha256,
            file.requires_python or "",
            (file.upload_time or "")[:10],
            bool(file.yanked),
            file.size,
        )
        for file in msgspec.json.decode(response.content, type=_JsonPage).files
    ]


def _from_html(response: Response, project: str) -> list[ListedFile]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        page = ProjectPage.from_response(response, project)
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from error
    if not (any(file.version for file in page.packages) or page.repository_version or _LISTING.search(response.text)):
        raise ValueError("does the network or a proxy want a login?")
    return [
        ListedFile(file.filename, file.url, file.digests.get("sha256"), file.requires_python or "", "", file.is_yanked)
        for file in page.packages
    ]
