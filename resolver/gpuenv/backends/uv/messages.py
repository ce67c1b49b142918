"""What uv's errors and its log mean. No other module reads them.

uv blames a package for a download that broke off. And where an index refuses a page, sends a login page instead, or
is not in the cache, uv takes an older release that does without the page, and succeeds. Only its log tells.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version

from gpuenv.backends.cache import not_cached
from gpuenv.backends.index.git import git_failure
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import fetch_page, page_url, read_page
from gpuenv.backends.problems import Unsatisfiable, names_in
from gpuenv.backends.threads import side_by_side
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.model.outcome import Conflict, Dependency, Failure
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
_TRANSFER_FAILED = re.compile(r"Failed to fetch|HTTP status|error sending request|[Nn]etwork connectivity is disabled")
_DAMAGED_RECORD = re.compile(r"error: Failed to \w+ `(\w[\w.-]*).*Failed to deserialize cache entry", re.DOTALL)
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([\w.+-]+)(?:==([^`\s]+)| @ ([^`\s]+))?")
# uv words these as a failure to resolve, though it never saw the packages.
_UNSEEN = re.compile(
    r"lack of valid authentication|\b40[13] [A-Z]|network was disabled|not found in the cache|needs to be downloaded"
)
_EXTRAS_AND_MARKER = r"(?:\[\S*\])?(?:\{[^}]*\})?"
"""What uv may write between a package's name and its range."""
_DEPENDS = re.compile(
    rf"([\w.-]+)(?:\[\S*\])?(\S*) depends? on ([\w.-]+){_EXTRAS_AND_MARKER}([<>=!~][\w<>=!~.,*+]*[\w*])"
)
_PIECES = re.compile(rf"(?<= on )one of:((?:\n +[\w.-]+{_EXTRAS_AND_MARKER}[<>=]\S*$)+)", re.MULTILINE)
_GAP = re.compile(rf"<([^\s,=]+)\n +[\w.-]+{_EXTRAS_AND_MARKER}>\1(?=,|$)", re.MULTILINE)
_LOGGED_DEPENDENCY = re.compile(
    r"Adding transitive dependency for ([\w.-]+)[^=\n]*(?:\{.*?\})?==\S+: ([\w.-]+)(?:\[.*?\])?(?:\{.*\})?(.*)"
)
_SEARCHED = re.compile(r"Searching for a compatible version of ([a-z0-9-]+)")
_NONE_FOUND = re.compile(r"No compatible version found for: ([a-z0-9-]+)")
_SELECTED = re.compile(r"Selecting: ([a-z0-9-]+)")
_YANK_REASON = re.compile(r"(?<=yanked) \(reason: .*?\)(?=[,.]? and |[,.] |\.?$)", re.DOTALL | re.MULTILINE)
_NO_RELEASE = re.compile(r"there (?:is|are) no versions? of ([\w.-]*\w)|only ([\w.-]*\w)\S* is available")


class BuildNeeded(Exception):
    """uv cannot go on without building a source distribution, or has found a fault in one."""

    def __init__(self, name: str, version: str | None, url: str | None, text: str, log: str) -> None:
        """A release from an index has a version, and any other source a URL."""
        super().__init__(text)
        self.name, self.version, self.url = canonicalize_name(name), version, url
        self.users: list[str] = re.findall(r"was included because `([\w.-]+)", text)[:1]
        self.is_malformed = "The build backend returned an error" not in text
        self.also_begun = _sources_in(log)
        """The name and version of each source distribution that uv had begun to read by then."""


def _sources_in(log: str) -> list[tuple[str, Version]]:
    releases = []
    for url in re.findall(r"for: (\S+\.(?:tar\.gz|zip))$", log, re.MULTILINE):
        with suppress(InvalidSdistFilename):
            releases.append(parse_sdist_filename(filename_of(url)))
    return list(dict.fromkeys(releases))


class Result:
    """How one run of uv ended."""

    def __init__(self, returncode: int, stdout: str, log: str) -> None:
        self.failed, self.stdout, self.log = bool(returncode), stdout, log
        errors = _LOG_LINE.sub("", log)
        self.said = redact(errors[max(errors.find("error:"), 0) :].strip())
        """What uv said from its first error on, without credentials."""
        self.transfer_failed = bool(_TRANSFER_FAILED.search(self.said))

    def output(self, reached: Iterable[str] = ()) -> str:
        """Return what uv printed. Raises BuildNeeded or Unsatisfiable only if it has seen all that it asked for.

        `reached` has the packages that uv came to, for a run whose log was not kept.
        """
        if not self.failed:
            return self.stdout
        if (build := _BUILD_FAILED.search(self.said)) and not self.transfer_failed:
            raise BuildNeeded(build[1], build[2], build[3], self.said, self.log)
        if self.said.startswith("error: No solution found") and not _UNSEEN.search(self.said):
            logged = (name for _, name, _ in dependencies_in(self.log))
            raise Unsatisfiable(replace(_read_conflict(self.said), reached=frozenset((*reached, *logged))))
        raise ExternalError(f"uv could not read the package index. It said:\n{self.said}")

    def pages_used(self, *, fetched: bool) -> dict[str, str]:
        """Return the project of each page that uv has picked from, by URL: those `fetched`, or else its copies."""
        used = {*_SEARCHED.findall(self.log), *_NONE_FOUND.findall(self.log)}
        how = "Sending (?:fresh GET|revalidation) request" if fetched else "Found fresh response"
        pages = re.findall(rf"{how} for: (\S+/([a-z0-9-]+)/)$", self.log, re.MULTILINE)
        return {url: name for url, name in pages if name in used}

    def check_network_and_disk(self, index_url: str) -> None:
        """Raise if uv holds a package at fault for what the network or the disk did."""
        if _GIT_FAILED.search(self.said):
            raise git_failure(f"uv could not fetch a git repository. It said:\n{self.said}")
        if _NEVER_BUILT.search(self.said):
            raise ExternalError(f"uv could not fetch or store a file of {index_url}. It said:\n{self.said}")

    def damaged_record(self) -> str | None:
        """Return the package for which uv could not read its own record in its cache."""
        return _name(_DAMAGED_RECORD.search(self.said))

    def damaged_wheel(self) -> str | None:
        """Return the package whose files uv could not install from its cache."""
        found = re.search(r"Failed to (?:install: |read `)([\w.-]+?)(?:-\d\S*\.whl|==| @)", self.said)
        return None if re.search(DISK_FULL, self.said) else _name(found)

    def not_fetched(self) -> str | None:
        """Return the package that uv could not download."""
        return _name(re.search(r"Failed to download `([\w.-]+)", self.said))

    def not_built(self) -> str | None:
        """Return the package whose source did not build."""
        return _name(re.search(r"Failed to build `([\w.-]+)", self.said))

    def without_routine_lines(self) -> str:
        """Return what was said, less the line that setuptools prints for each file."""
        return re.sub(r"(?m)^ +(copying|creating|adding|writing|reading|running) .*\n", "", self.said)


def _name(found: re.Match[str] | None) -> str | None:
    return canonicalize_name(found[1]) if found else None


def _read_conflict(said: str) -> Conflict:
    # Why a release was yanked is its author's prose, which may name packages that have no part in the conflict.
    log = _YANK_REASON.sub("", said)
    return Conflict(
        failure=Failure.WHEELS,
        names=names_in(log),
        dependencies=tuple(Dependency(*found) for found in _DEPENDS.findall(_PIECES.sub(_as_one_range, log))),
        unknown=frozenset(re.findall(r"([\w.-]+) was not found in the package registry", log)),
        without_release=frozenset(map("".join, _NO_RELEASE.findall(log))),
        hidden_by_date=names_in("\n".join(line for line in log.splitlines() if "exclude-newer" in line)),
        lacks_wheels=bool(re.search("no (usable )?wheels|requested Python version", log)),
        log=said,
    )


def _as_one_range(pieces: re.Match[str]) -> str:
    """Return `a>=1,!=2,<3` for the pieces into which uv cuts that. Pieces that lie further apart stay as they are."""
    joined = _GAP.sub(r"!=\1", pieces[1]).strip()
    return pieces[0] if "\n" in joined else joined


def dependencies_in(log: str) -> list[tuple[str, str, str]]:
    """Return each requirement that uv has come to: who needs which package, and a range for `ranges_in`."""
    return _LOGGED_DEPENDENCY.findall(log)


@cache
def ranges_in(text: str) -> list[SpecifierSet]:
    """Return the alternatives of a range as uv logs it, such as `>=1, <2 | >2+`. Unreadable, it is any version.

    A version with a `+` at its end stands for the last of its local versions.
    """
    plain = re.sub(r"<([^\s,=]+)\+(?=,|\s|$)", r"<=\1", text)
    try:
        return [SpecifierSet(part) for part in re.sub(r"\+(?=,|\s|$)|^\*$", "", plain).split("|")]
    except InvalidSpecifier:
        return [SpecifierSet()]


def check_pages_were_read(log: str, requirements: str, http: Http) -> None:
    """Raise if uv has chosen, or found nothing to choose, without having seen all the pages that it asked for."""

    def names(line: re.Pattern[str]) -> list[str]:
        return list(dict.fromkeys(line.findall(log)))

    index, lacking = http.config.index_url, names(_NONE_FOUND)
    if http.offline:
        missing = re.findall(r"`(\S+)` needs to be downloaded", log)
        missing += (name for name in lacking if re.search(rf"Sending fresh GET request for: \S+/{name}/\n", log))
        if missing:
            raise not_cached(list(dict.fromkeys(missing)))
        return
    never_chosen = [name for name in lacking if name not in names(_SELECTED)]
    if never_chosen and (status := re.search("status code failure: (.*)", log)):
        raise ExternalError(f"Cannot fetch {page_url(index, never_chosen[0])}: HTTP {status[1]}.")
    for name in never_chosen:
        # Reading a page raises if the server sends a login page or the like in its place.
        read_page(index, name, http)
        _check_skipped_links(name, log, http)
    # uv passes over a further index that wants a login, and takes the package of that name from another.
    further = re.findall(r"^--extra-index-url (\S+)", requirements, re.MULTILINE)
    pages = [(url, name) for url in further for name in names(_SEARCHED)]
    side_by_side(lambda page: read_page(page[0], page[1], http, forbidden_is_absent=True), pages)
    for url in re.findall(r"^--find-links (https?://\S+)", requirements, re.MULTILINE):
        read_page(url, None, http)


def _check_skipped_links(name: str, log: str, http: Http) -> None:
    """Raise if the page that uv was sent had links that are neither the project's files nor on the real page."""
    index, links = http.config.index_url, re.findall(rf'Skipping file for {name}: "(.*?)"', log)
    foreign = [link for link in links if link.strip("./") and not canonicalize_name(link).startswith(name)]
    if foreign and not any(filename_of(file.url) in foreign for file in fetch_page(index, name, http).files):
        raise ExternalError(
            f"{page_url(index, name)} is not a package index page: does the network or a proxy want a login?"
        )
