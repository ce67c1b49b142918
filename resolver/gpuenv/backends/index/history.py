"""Each release of a project on PyPI: its day, its Pythons and the tags of its wheels."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from typing import Any, NamedTuple

from packaging.utils import canonicalize_version
from packaging.version import InvalidVersion, Version

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import ListedFile, Page, summary_of_page
from gpuenv.backends.threads import side_by_side
from gpuenv.model.machine.target import MAC

_File = tuple[ListedFile, str]
"""A file with its tag, which is empty for a source distribution."""
_WHEEL = re.compile(r"[^-]+-([^-\s]+)-(?:[^-]+-)??([^-]+-[^-]+-[^-]+)\.whl")
_SOURCE = re.compile(r".+-(\d[^-\s]*)\.(?:tar\.\w+|tgz|zip)")
_is_for_linux = cache(re.compile(r"(\S*\.)?(py|cp)3\S*-(\S*linux\S*|any)").fullmatch)
_is_for_mac = cache(re.compile(r"(\S*\.)?(py|cp)3\S*-macosx\S*").fullmatch)


class Published(NamedTuple):
    version: str
    day: str | None
    """None if the index does not say."""
    requires_python: str
    tags: list[str]
    """The tags of its wheels for Python 3 on Linux, as file names have them."""
    has_source: bool
    yanked: bool
    mac_tags: tuple[str, ...] = ()
    """The same for the wheels that are compiled for a Mac."""

    def tags_for(self, platform: str) -> list[str]:
        """Return the tags that show, to a machine of that platform, that the release comes as wheels."""
        return [*self.tags, *self.mac_tags] if platform == MAC else self.tags

    @property
    def date(self) -> date | None:
        return date.fromisoformat(self.day) if self.day else None


class History:
    """The releases on one project's page."""

    def __init__(self, summary: str) -> None:
        """`summary` is what `summarise` gives. A pin needs one of its many lines, so each is parsed when asked for."""
        self._summary = summary
        self._parsed: dict[str, Published | None] = {}

    def __bool__(self) -> bool:
        return bool(self._summary)

    def get(self, version: Version | str) -> Published | None:
        if (text := str(version)) not in self._parsed:
            _, found, rest = self._summary.partition(f"\n{canonicalize_version(text)}\t")
            self._parsed[text] = _published(json.loads(rest.partition("\n")[0])) if found else None
        return self._parsed[text]

    @cached_property
    def releases(self) -> dict[Version, Published]:
        """Every release, the oldest first."""
        rows = (line.partition("\t")[2] for line in self._summary.split("\n")[1:])
        return {Version(row[0]): _published(row) for row in json.loads(f"[{','.join(rows)}]")}


def _published(row: list[Any]) -> Published:
    return Published._make((*row[:-1], tuple(row[-1])))


def summarise(page: Page) -> str:
    """Return a line for each release, the oldest first: its version in one spelling, a tab, and `Published` as JSON."""
    by_spelling = defaultdict[str, list[_File]](list)
    for file in page.files:
        if found := _WHEEL.fullmatch(file.filename):
            by_spelling[found[1]].append((file, found[2]))
        elif found := _SOURCE.fullmatch(file.filename):
            by_spelling[found[1]].append((file, ""))
    # File names may write one version in several ways, such as 1.0 and 1.0.0.
    by_version = defaultdict[Version, list[_File]](list)
    for spelling, files in by_spelling.items():
        with suppress(InvalidVersion):
            by_version[Version(spelling)] += files
    releases = ((version, _release(version, by_version[version])) for version in sorted(by_version))
    return "".join(f"\n{canonicalize_version(version)}\t{json.dumps(release)}" for version, release in releases)


def _release(version: Version, tagged: list[_File]) -> Published:
    files, tags = zip(*tagged, strict=True)
    _, _, _, pythons, days, yanked, _ = zip(*files, strict=True)
    return Published(
        version=str(version),
        day=min(filter(None, days), default=None),
        requires_python=next(filter(None, pythons), ""),
        tags=list(filter(_is_for_linux, tags)),
        has_source="" in tags,
        yanked=all(yanked),
        mac_tags=tuple(filter(_is_for_mac, tags)),
    )


class Histories:
    """The history of each project on PyPI, worked out once in a run."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self._known: dict[str, History] = {}

    def fetch(self, projects: Iterable[str]) -> None:
        """Read many projects' pages side by side."""
        side_by_side(self.of, [project for project in dict.fromkeys(projects) if project not in self._known])

    def of(self, project: str) -> History:
        if project not in self._known:
            self._known[project] = History(summary_of_page(self._http.config.index_url, project, self._http, summarise))
        return self._known[project]
