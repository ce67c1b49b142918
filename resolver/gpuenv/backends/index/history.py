"""Each release of a project on PyPI: its day, its Pythons and the tags of its wheels."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_version
from packaging.version import InvalidVersion, Version

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import FRESH_SECONDS, Listed, fetch_page, page_url
from gpuenv.files import cache_dir, short_digest, write_atomically
from gpuenv.model.urls import redact

_PINNED_FRESH_SECONDS = 24 * 3600
"""A release that is there already rarely gains a wheel."""

_WHEEL = re.compile(r"[^-]+-(?P<version>[^-]+)(?:-[^-]+)?-(?P<tag>[^-]+-[^-]+-[^-]+)\.whl")
_SOURCE = re.compile(r".+-(?P<version>\d[^-]*)\.(?:tar\.\w+|tgz|zip)")
_OURS = re.compile(r"(\S*\.)?(py|cp)3\S*-(\S*linux\S*|any)")


class Published(NamedTuple):
    version: str
    day: str | None
    """None if the index does not say."""
    requires_python: str
    tags: list[str]
    """Of its wheels for Python 3 on Linux, as file names have them."""
    has_source: bool
    yanked: bool

    @property
    def date(self) -> date | None:
        return date.fromisoformat(self.day) if self.day else None


class History:
    def __init__(self, rows: Mapping[str, Any]) -> None:
        self._rows = rows

    def __bool__(self) -> bool:
        return bool(self._rows)

    def get(self, version: Version | str) -> Published | None:
        row = self._rows.get(canonicalize_version(version))
        return Published(*row) if row else None

    @cached_property
    def releases(self) -> dict[Version, Published]:
        """Oldest first."""
        return dict(sorted((Version(row[0]), Published(*row)) for row in self._rows.values()))


class Histories:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._known: dict[str, tuple[History, bool]] = {}

    def fetch(self, projects: Mapping[str, str | None]) -> None:
        """Read many pages side by side. Each project comes with its pinned version, if it has one."""
        if missing := [(project, pin) for project, pin in projects.items() if not self._cached(project, pin)]:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda pair: self.of(*pair), missing))

    def of(self, project: str, pin: str | None = None) -> History:
        """With `pin`, only that release need be up to date."""
        if not self._cached(project, pin):
            rows = _summarise(fetch_page(self._http.config.index_url, project, self._http))
            write_atomically(self._path(project), json.dumps(rows))
            self._known[project] = History(rows), True
        return self._known[project][0]

    def _path(self, project: str) -> Path:
        url = page_url(self._http.config.index_url, project)
        return cache_dir("history") / f"{project}-{short_digest(redact(url))}.json"

    def _cached(self, project: str, pin: str | None) -> bool:
        if project not in self._known:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                path = self._path(project)
                rows = json.loads(path.read_bytes())
                if self._http.is_fresh(path, _PINNED_FRESH_SECONDS) and all(
                    len(row) == len(Published._fields) for row in rows.values()
                ):
                    self._known[project] = History(rows), self._http.is_fresh(path, FRESH_SECONDS)
        history, fresh = self._known.get(project, (None, False))
        return fresh or bool(history and pin and history.get(pin))


def _summarise(files: Iterable[Listed]) -> dict[str, Published]:
    by_spelling: dict[str, list[Listed]] = {}
    for file in files:
        if name := _WHEEL.fullmatch(file.filename) or _SOURCE.fullmatch(file.filename):
            by_spelling.setdefault(name["version"], []).append(file)
    releases: dict[Version, list[Listed]] = {}
    for text, group in by_spelling.items():
        with suppress(InvalidVersion):
            releases.setdefault(Version(text), []).extend(group)
    return {canonicalize_version(version): _release(version, group) for version, group in releases.items()}


def _release(version: Version, files: list[Listed]) -> Published:
    wheels = [name["tag"] for file in files if (name := _WHEEL.fullmatch(file.filename))]
    return Published(
        version=str(version),
        day=min((file.day for file in files if file.day), default=None),
        requires_python=next((file.requires_python for file in files if file.requires_python), ""),
        tags=list(filter(_OURS.fullmatch, wheels)),
        has_source=len(wheels) < len(files),
        yanked=all(file.yanked for file in files),
    )
