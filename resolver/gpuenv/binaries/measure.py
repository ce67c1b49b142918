"""Reading all the libraries of a wheel or conda package, once for each file."""

from __future__ import annotations

import json

from gpuenv.backends.archives import Watcher, members
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.binaries.library import LIBRARY_NAME, Library, is_elf, read_library
from gpuenv.model.codec import from_json, to_json

_READER = 1
"""It goes up whenever `read_library` gives another result, so that what an earlier one found is not used."""


def libraries_of(location: str, sha256: str, http: Http, watch: Watcher | None = None) -> tuple[Library, ...]:
    """Return the libraries in a package. Only they are fetched from a wheel, and each is on disk only while read."""
    cached = Entry("libraries", f"{_READER} {sha256}")
    if text := cached.read():
        return from_json(json.loads(text), tuple[Library, ...])
    files = members(location, lambda name: bool(LIBRARY_NAME.search(name)), http, watch)
    libraries = tuple(read_library(path, name) for name, path in files if is_elf(path))
    cached.write(json.dumps([to_json(library) for library in libraries]))
    return libraries
