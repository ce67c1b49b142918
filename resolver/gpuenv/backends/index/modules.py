"""Which modules a published package has, going by the list of its files."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.version import Version

from gpuenv.backends.archives import members
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.files import IndexFile, source_distributions, tagged_wheels
from gpuenv.backends.index.http import Http
from gpuenv.backends.source_metadata import archive_files
from gpuenv.tables import settings

_MODULE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)(?:\.py|(?:\.[\w-]+)?\.so)")
_TOP_LEVEL = re.compile(r"[^/]+/(?:\w+/)?[^/]+\.egg-info/top_level\.txt")


def modules_in(files: Iterable[str]) -> list[str]:
    """Return the outermost modules among a wheel's files. Within a namespace package they are dotted."""
    paths = {tuple(found[1].split("/")) for found in map(_MODULE.fullmatch, files) if found}
    shared = settings("modules")["namespaces"]
    packages = {path[:-1] for path in paths if path[-1] == "__init__" and ".".join(path[:-1]) not in shared}
    outermost = (next((path[:end] for end in range(1, len(path)) if path[:end] in packages), path) for path in paths)
    return sorted({".".join(module) for module in outermost if module[-1] != "__init__"})


def newest_file(project: str, http: Http) -> IndexFile | None:
    """Return a file of a project's newest release, and a wheel if that has one."""
    index = http.config.index_url
    files = (*source_distributions(index, project, http), *tagged_wheels(index, project, http))

    def rank(file: IndexFile) -> tuple[bool, Version, bool]:
        return not file.version.is_prerelease, file.version, bool(file.tags)

    return max(files, key=rank, default=None)


def published_modules(file: IndexFile, http: Http) -> list[str]:
    """Return the modules of a wheel or a source distribution. Files on an index never change, so each is read once."""
    cached = Entry("metadata", f"modules {file.sha256 or file.url}")
    if (text := cached.read()) is None:
        if file.tags:
            text = " ".join(modules_in(_files_in_wheel(file.url, http)))
        else:
            lists = archive_files(fetch_archive(file.url, file.sha256, http), _TOP_LEVEL.fullmatch)
            text = " ".join(content.decode(errors="replace") for _, content in lists)
        cached.write(text)
    return text.split()


def _files_in_wheel(url: str, http: Http) -> set[str]:
    names: set[str] = set()

    def note(name: str) -> bool:
        names.add(name)
        return False

    list(members(url, note, http))
    return names
