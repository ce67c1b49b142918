"""The Linux wheels and source distributions that a package index lists for a project."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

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
from gpuenv.backends.index.pages import FRESH_SECONDS, fetch_listing, page_url
from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, short_digest, write_atomically
from gpuenv.model.machine.tags import glibc_floor, platform_of
from gpuenv.model.release import Release
from gpuenv.model.urls import filename_of, redact, without_userinfo


@dataclass(frozen=True)
class IndexWheel:
    filename: str
    url: str
    version: Version
    python: Release
    platform: str
    glibc: Release | None


@dataclass(frozen=True)
class TaggedWheel:
    url: str
    version: Version
    tags: frozenset[Tag]
    sha256: str | None


@dataclass(frozen=True)
class SourceDistribution:
    url: str
    version: Version
    sha256: str | None


File = tuple[str, str, str | None]
"""A name, a URL and a SHA-256."""


def linux_wheels(index_url: str, project: str, http: Http) -> list[IndexWheel]:
    """The wheels for CPython 3 with the GIL, in the index's order. Yanked ones are left out."""
    return [wheel for filename, url, _ in _files(index_url, project, http) for wheel in _read_name(filename, url)]


def tagged_wheels(index_url: str, project: str, http: Http) -> Iterator[TaggedWheel]:
    """Yield the wheels for Linux or for any system, whatever their Python."""
    for filename, url, sha256 in _files(index_url, project, http):
        if name := _parse(filename):
            yield TaggedWheel(url, *name, sha256)


def wheel_urls(index_url: str, project: str, version: Version, platform: str, http: Http) -> list[str]:
    """Those of one release and platform, whatever their Python."""
    wheels = tagged_wheels(index_url, project, http)
    return [wheel.url for wheel in wheels if wheel.version == version and platform in map(platform_of, wheel.tags)]


def source_distributions(index_url: str, project: str, http: Http) -> Iterator[SourceDistribution]:
    for filename, url, sha256 in _files(index_url, project, http):
        with suppress(InvalidSdistFilename, InvalidVersion):
            yield SourceDistribution(url, parse_sdist_filename(filename)[1], sha256)


def check_page(index_url: str, project: str, http: Http, *, forbidden_is_absent: bool = False) -> None:
    """Raise if what the index sends for a project is no index page. A recent sound one settles it."""
    _files(index_url, project, http, forbidden_is_absent=forbidden_is_absent)


def has_files(index_url: str, project: str, http: Http) -> bool:
    return bool(_files(index_url, project, http))


def check_links(url: str, http: Http) -> None:
    """Raise if a page of links (pip's --find-links) is a login page or the like. A recent sound one settles it."""
    checked = cache_dir("index") / f"{short_digest(redact(url))}.checked"
    if not (checked.exists() and http.is_fresh(checked, FRESH_SECONDS)):
        fetch_listing(url, None, http)
        checked.touch()


def on_mirror(url: str, project: str, http: Http) -> str:
    """Where the configured index has one of PyPI's files. Any other URL stays as it is."""
    if not (http.config.is_mirror and is_pypi_file(url)):
        return url
    for filename, link, _ in _files(http.config.index_url, canonicalize_name(project), http):
        if filename == filename_of(url):
            return link
    raise ExternalError(f"The index at {redact(http.config.index_url)} does not have {filename_of(url)}.")


def unhashed_on_mirror(projects: Mapping[str, str], http: Http) -> dict[str, str]:
    """Return the mirror's address for each of PyPI's files that it lists without a SHA-256.

    `projects` leads from each file's URL to its project. Asked for such a release by version and hash, uv cannot tell
    which of its files is meant, and takes the one that it likes best.
    """

    def links(url: str) -> list[tuple[str, str]]:
        files = _files(http.config.index_url, projects[url], http)
        return [(url, link) for filename, link, sha256 in files if filename == filename_of(url) and not sha256]

    with ThreadPoolExecutor(8) as pool, suppress(ExternalError):
        mirrored = filter(is_pypi_file, projects) if http.config.is_mirror else ()
        return dict(pair for pairs in pool.map(links, mirrored) for pair in pairs)
    return {}


def signed_links(
    projects: Mapping[str, str], indexes: Sequence[str], pages: Sequence[str], http: Http
) -> dict[str, str]:
    """Return the link with its token for each locked file that one of the indexes or pages of links puts a token on.

    `projects` leads from each file's URL to its project.
    """
    names = {name for url, name in projects.items() if not is_pypi_file(url)}
    listings = [
        *((page_url(index, name), name) for index in indexes for name in names),
        *((url, None) for url in pages),
    ]
    found: dict[str, str] = {}
    for url, name in listings if names else ():
        with suppress(ExternalError):
            found |= {redact(file.url): file.url for file in fetch_listing(url, name, http) if "?" in file.url}
    return {url: link for url, link in found.items() if url in projects}


def _parse(filename: str) -> tuple[Version, frozenset[Tag]] | None:
    try:
        _, version, _, tags = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    return version, tags


def _read_name(filename: str, url: str) -> Iterator[IndexWheel]:
    if not (name := _parse(filename)):
        return
    version, tags = name
    for tag in sorted(tags, key=str):
        python, platform = re.fullmatch(r"cp3(\d+)", tag.interpreter), platform_of(tag)
        if python and platform and not tag.abi.endswith("t"):
            yield IndexWheel(filename, url, version, Release(3, int(python[1])), platform, glibc_floor(tags))
            return


def _files(index_url: str, project: str, http: Http, *, forbidden_is_absent: bool = False) -> list[File]:
    url = page_url(index_url, project)
    cached = cache_dir("index") / f"{project}-{short_digest(redact(url))}.json"
    if url in http.signed_pages:
        return list(http.signed_pages[url])
    with suppress(OSError, ValueError, TypeError, KeyError):
        page = json.loads(cached.read_bytes())
        # Offline, a link serves only as the name of what is in the cache.
        if http.is_fresh(cached, FRESH_SECONDS) and (http.offline or not page["signed"]):
            return [(filename, http.with_token(link), sha256) for filename, link, sha256 in page["files"]]
    files = [
        (file.filename, without_userinfo(file.url), file.sha256)
        for file in fetch_listing(url, project, http, forbidden_is_absent=forbidden_is_absent)
        if re.search(r"((linux.*|-any)\.whl|\.tar\.gz|\.zip)$", file.filename) and not file.yanked
    ]
    bare = [(filename, redact(link), sha256) for filename, link, sha256 in files]
    signed = any(http.with_token(kept[1]) != file[1] for kept, file in zip(bare, files, strict=True) if kept != file)
    if signed:
        http.signed_pages[url] = files
    write_atomically(cached, json.dumps({"signed": signed, "files": bare}))
    return files
