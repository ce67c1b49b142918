"""Telling a failure of the network or the disk from what uv makes of it.

uv blames a package for a download that broke off. And where an index refuses a page, sends a login page instead, or
is not in the cache, uv takes an older release that does without the page, and succeeds. Only its log tells.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from gpuenv.backends.cache import not_cached
from gpuenv.backends.index.git import git_failure
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import fetch_page, page_url, read_page
from gpuenv.backends.threads import side_by_side
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.model.urls import filename_of

LOG_FILTER = "uv_resolver::resolver=debug,uv_client::registry_client=debug,uv_client::cached_client=debug"
"""The value of RUST_LOG under which uv logs what is read here."""

DISK_FULL = "No space left|quota exceeded"
_LOG_LINE = re.compile(r"^(?:DEBUG|INFO|WARN) .*\n", re.MULTILINE)
_NEVER_BUILT = re.compile(
    r"Failed to (?:download and )?build.*"
    rf"(Failed to extract archive|response body|network timeout|Hash mismatch|{DISK_FULL})",
    re.DOTALL,
)
_GIT_FAILED = re.compile("Git operation failed|Git executable not found")


def without_log(errors: str) -> str:
    return _LOG_LINE.sub("", errors)


def from_first_error(errors: str) -> str:
    """Return what uv said from its first error on, without credentials."""
    said = without_log(errors)
    return redact(said[max(said.find("error:"), 0) :].strip())


def damaged_in_cache(errors: str) -> str | None:
    """Return the name of a package for which uv could not read its own record in its cache."""
    found = re.search(r"error: Failed to \w+ `(\w[\w.-]*).*Failed to deserialize cache entry", errors, re.DOTALL)
    return found[1] if found else None


def check_network_and_disk(errors: str, http: Http) -> None:
    """Raise if a uv that failed holds a package at fault for what the network or the disk did."""
    said = from_first_error(errors)
    if _GIT_FAILED.search(said):
        raise git_failure(f"uv could not fetch a git repository. It said:\n{said}")
    if _NEVER_BUILT.search(said):
        raise ExternalError(f"uv could not fetch or store a file of {http.config.index_url}. It said:\n{said}")


def check_pages_were_read(log: str, requirements: str, http: Http) -> None:
    """Raise if uv has chosen, or found nothing to choose, without having seen all the pages that it asked for."""

    def names(pattern: str) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern + r"([a-z0-9-]+)", log)))

    index, lacking = http.config.index_url, names("No compatible version found for: ")
    if http.offline:
        missing = re.findall(r"`(\S+)` needs to be downloaded", log)
        missing += (name for name in lacking if re.search(rf"Sending fresh GET request for: \S+/{name}/\n", log))
        if missing:
            raise not_cached(list(dict.fromkeys(missing)))
        return
    never_chosen = [name for name in lacking if name not in names("Selecting: ")]
    if never_chosen and (status := re.search("status code failure: (.*)", log)):
        raise ExternalError(f"Cannot fetch {page_url(index, never_chosen[0])}: HTTP {status[1]}.")
    for name in never_chosen:
        # Reading a page raises if the server sends a login page or the like in its place.
        read_page(index, name, http)
        _check_skipped_links(name, re.findall(rf'Skipping file for {name}: "(.*?)"', log), http)
    # uv passes over a further index that wants a login, and takes the package of that name from another.
    further = re.findall(r"^--extra-index-url (\S+)", requirements, re.MULTILINE)
    pages = [(url, name) for url in further for name in names("Searching for a compatible version of ")]
    side_by_side(lambda page: read_page(page[0], page[1], http, forbidden_is_absent=True), pages)
    for url in re.findall(r"^--find-links (https?://\S+)", requirements, re.MULTILINE):
        read_page(url, None, http)


def _check_skipped_links(name: str, links: Iterable[str], http: Http) -> None:
    """Raise if the page that uv was sent had links that are neither the project's files nor on the real page."""
    index = http.config.index_url
    foreign = [link for link in links if link.strip("./") and not canonicalize_name(link).startswith(name)]
    if foreign and not any(filename_of(file.url) in foreign for file in fetch_page(index, name, http).files):
        raise ExternalError(
            f"{page_url(index, name)} is not a package index page: does the network or a proxy want a login?"
        )
