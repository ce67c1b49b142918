"""Each release of a project on PyPI: its day, its Pythons and the tags of its wheels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import Page, read_page
from gpuenv.backends.threads import side_by_side
from gpuenv.model.machine.target import MAC

_PYTHON_3_ON_LINUX = re.compile(r"(\S*\.)?(py|cp)3\S*-(\S*linux\S*|any)")
_PYTHON_3_ON_MAC = re.compile(r"(\S*\.)?(py|cp)3\S*-macosx\S*")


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

    def __init__(self, page: Page) -> None:
        self._page = page
        self._spellings: dict[Version, list[str]] = defaultdict(list)
        """The ways in which file names write each version, such as 1.0 and 1.0.0."""
        for text in page.versions:
            with suppress(InvalidVersion):
                self._spellings[Version(text)].append(text)
        self._summaries: dict[Version, Published] = {}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def get(self, version: Version | str) -> Published | None:
        with suppress(InvalidVersion):
            if (parsed := Version(str(version))) in self._spellings:
                return self._release(parsed)
        return None

    @cached_property
    def releases(self) -> dict[Version, Published]:
        """Every release, the oldest first."""
        return {version: self._release(version) for version in sorted(self._spellings)}

    def _release(self, version: Version) -> Published:
        if version not in self._summaries:
            spellings = self._spellings[version]
            files = [file for text in spellings for file in self._page.files_of(text)]
            tags = ["-".join(file.filename[:-4].split("-")[-3:]) for file in files if file.filename.endswith(".whl")]
            self._summaries[version] = Published(
                version=str(Version(spellings[0])),
                day=min((file.day for file in files if file.day), default=None),
                requires_python=next((file.requires_python for file in files if file.requires_python), ""),
                tags=list(filter(_PYTHON_3_ON_LINUX.fullmatch, tags)),
                has_source=len(tags) < len(files),
                yanked=all(file.yanked for file in files),
                mac_tags=tuple(filter(_PYTHON_3_ON_MAC.fullmatch, tags)),
            )
        return self._summaries[version]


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
            self._known[project] = History(read_page(self._http.config.index_url, project, self._http))
        return self._known[project]
