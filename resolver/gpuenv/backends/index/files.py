"""The wheels and source distributions that a package index lists for a project."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import ListedFile, fetch_page, read_page
from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.backends.threads import side_by_side
from gpuenv.credentials import redact, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.model.machine.tags import glibc_floor, platform_of
from gpuenv.model.release import Release
from gpuenv.model.urls import filename_of

_USABLE = re.compile(r"((linux.*|-any|macosx.*(arm64|universal2))\.whl|\.tar\.gz|\.zip)$")


class IndexWheel(NamedTuple):
    url: str
    version: Version
    python: Release
    platform: str
    glibc: Release | None


class IndexFile(NamedTuple):
    url: str
    version: Version
    sha256: str | None
    tags: frozenset[Tag] = frozenset()
    """Empty for a source distribution."""
    size: int | None = None


def cpython_wheels(index_url: str, project: str, http: Http) -> Iterator[IndexWheel]:
    """Yield the wheels for CPython 3 with the GIL, in the index's order. Yanked ones are left out."""
    for wheel in tagged_wheels(index_url, project, http):
        if needs := _cpython_needs(wheel.tags):
            yield IndexWheel(wheel.url, wheel.version, *needs)


@cache
def _cpython_needs(tags: frozenset[Tag]) -> tuple[Release, str, Release | None] | None:
    """Return the Python, the platform and the glibc of a wheel for CPython 3 with the GIL, or else None."""
    for tag in sorted(tags, key=str):
        python, platform = re.fullmatch(r"cp3(\d+)", tag.interpreter), platform_of(tag)
        if python and platform and not tag.abi.endswith("t"):
            return Release(3, int(python[1])), platform, glibc_floor(tags)
    return None


def tagged_wheels(index_url: str, project: str | None, http: Http) -> Iterator[IndexFile]:
    """Yield the wheels for Linux, for a Mac or for any system, whatever their Python."""
    for file in _files(index_url, project, http):
        with suppress(InvalidWheelFilename, InvalidVersion):
            _, version, _, tags = parse_wheel_filename(file.filename)
            yield IndexFile(file.url, version, file.sha256, tags, file.size)


def linked_wheels(page: str, project: str, http: Http) -> Iterator[IndexFile]:
    """Yield a project's wheels on a page of links, which may list other projects too."""
    return (
        wheel for wheel in tagged_wheels(page, None, http) if parse_wheel_filename(filename_of(wheel.url))[0] == project
    )


def source_distributions(index_url: str, project: str, http: Http) -> Iterator[IndexFile]:
    for file in _files(index_url, project, http):
        with suppress(InvalidSdistFilename, InvalidVersion):
            yield IndexFile(file.url, parse_sdist_filename(file.filename)[1], file.sha256)


def has_files(index_url: str, project: str, http: Http) -> bool:
    return any(_files(index_url, project, http))


def on_mirror(url: str, project: str, http: Http) -> str:
    """Return where the configured index has one of PyPI's files. Any other URL stays as it is."""
    if not (http.config.is_mirror and is_pypi_file(url)):
        return url
    for file in _files(http.config.index_url, canonicalize_name(project), http):
        if file.filename == filename_of(url):
            return file.url
    raise ExternalError(f"The index at {http.config.index_url} does not have {filename_of(url)}.")


def unhashed_on_mirror(projects: Mapping[str, str], http: Http) -> dict[str, str]:
    """Return the mirror's address for each of PyPI's files that it lists without a SHA-256.

    `projects` leads from each file's URL to its project. Asked for such a release by version and hash, uv cannot tell
    which of its files is meant, and takes the one that it likes best.
    """

    def links(url: str) -> list[tuple[str, str]]:
        files = _files(http.config.index_url, projects[url], http)
        return [(url, file.url) for file in files if file.filename == filename_of(url) and not file.sha256]

    with suppress(ExternalError):
        mirrored = filter(is_pypi_file, projects) if http.config.is_mirror else ()
        return dict(pair for pairs in side_by_side(links, mirrored) for pair in pairs)
    return {}


def signed_links(
    projects: Mapping[str, str], indexes: Sequence[str], pages: Sequence[str], http: Http
) -> dict[str, str]:
    """Return the link with its token for each locked file that one of the indexes or pages of links puts a token on.

    `projects` leads from each file's URL to its project.
    """
    names = {name for url, name in projects.items() if not is_pypi_file(url)}
    listings = [*((index, name) for index in indexes for name in names), *((url, None) for url in pages)]
    found: dict[str, str] = {}
    for source, name in listings if names else ():
        with suppress(ExternalError):
            found |= {redact(file.url): file.url for file in fetch_page(source, name, http).files if "?" in file.url}
    return {url: link for url, link in found.items() if url in projects}


def _files(index_url: str, project: str | None, http: Http) -> Iterator[ListedFile]:
    """Return a project's files for Linux or a Mac that are not yanked, each with the token that its link needs."""
    return (
        file._replace(url=http.with_token(without_userinfo(file.url)))
        for file in read_page(index_url, project, http).files
        if _USABLE.search(file.filename) and not file.yanked
    )
