"""The addresses that a published package gives for itself."""

from __future__ import annotations

import re

from gpuenv.backends.archives import parse_metadata, wheel_metadata
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.files import IndexFile
from gpuenv.backends.index.http import Http
from gpuenv.backends.source_metadata import archive_files

_FIELDS = ("Home-page", "Download-URL", "Project-URL")


def home_pages(file: IndexFile, http: Http) -> list[str]:
    """Return the addresses in a file's metadata, without those in its description. Each file is read once."""
    cached = Entry("metadata", f"home pages {file.sha256 or file.url}")
    if (text := cached.read()) is None:
        if file.tags:
            headers = wheel_metadata(file.url, http)
        else:
            found = archive_files(fetch_archive(file.url, file.sha256, http), re.compile("[^/]+/PKG-INFO").fullmatch)
            headers = parse_metadata(b"".join(content for _, content in found))
        text = " ".join(str(value) for field in _FIELDS for value in headers.get_all(field, ()))
        cached.write(text)
    return re.findall(r"\w+://[^\s,]+", text)
