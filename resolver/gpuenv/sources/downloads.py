"""Source archives, fetched once into the cache."""

from pathlib import Path

from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, file_digest, short_digest, temporary_sibling
from gpuenv.sources.http import Http
from gpuenv.sources.urls import filename_of, redact


def cached_archive(url: str, sha256: str | None) -> Path:
    """Where an archive is kept. One without a hash is known by its URL, which names a commit."""
    return cache_dir("sources", sha256 or short_digest(redact(url))) / filename_of(url)


def fetch_archive(url: str, sha256: str | None, http: Http) -> Path:
    path = cached_archive(url, sha256)
    if path.exists() and sha256 in (None, file_digest(path)):
        return path
    draft = temporary_sibling(path)
    try:
        found = file_digest(http.download(url, draft))
        if sha256 not in (None, found):
            raise ExternalError(f"{redact(url)} has the hash {found}, and {sha256} was expected.")
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
