"""Reading all the libraries of a wheel or conda package, once for each file."""

from __future__ import annotations

import json
from contextlib import suppress

from gpuenv.backends.archives import members
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http, Watcher
from gpuenv.binaries.library import LIBRARY_NAME, Library, read_library
from gpuenv.errors import InputError
from gpuenv.model.codec import from_json, to_json

_READER = 1
"""It goes up whenever `read_library` gives another result, so that what an earlier one found is not used."""


def _entry(sha256: str) -> Entry:
    return Entry("libraries", f"{_READER} {sha256}")


def cached_libraries(sha256: str) -> tuple[Library, ...] | None:
    """Return the libraries of a package that was read before, or None if it was not."""
    text = _entry(sha256).read()
    return from_json(json.loads(text), tuple[Library, ...]) if text else None


def read_libraries(location: str, sha256: str, http: Http, watch: Watcher | None = None) -> tuple[Library, ...]:
    """Return the libraries in a package. Only they are fetched from a wheel, and each is on disk only while read."""
    libraries = []
    for name, path in members(location, lambda name: bool(LIBRARY_NAME.search(name)), http, watch):
        # A package's tests may hold a file that is damaged on purpose. The loader could not use it either.
        with suppress(InputError):
            libraries.append(read_library(path, name))
    _entry(sha256).write(json.dumps(list(map(to_json, libraries))))
    return tuple(libraries)
