"""Source archives, fetched once into the cache."""

import tarfile
import zipfile
import zlib
from pathlib import Path

from gpuenv.backends.cache import require_locks
from gpuenv.backends.index.http import Http
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError, InputError
from gpuenv.files import short_digest
from gpuenv.model.urls import filename_of
from gpuenv.runtime.setup.contents import file_sha256
from gpuenv.user_settings import cache_dir


def cached_archive(url: str, sha256: str | None) -> Path:
    """Return where an archive is kept. One without a hash is known by its URL, which names a commit."""
    if filename_of(url) in ("", "..") or "\0" in filename_of(url):
        raise InputError(f"{url} does not name a file.")
    return cache_dir("sources", sha256 or short_digest(redact(url))) / filename_of(url)


def intact_archive(url: str, sha256: str | None) -> Path | None:
    """Return the cached copy, if it is sound. A solve that had no hash to go by left it under its URL."""
    paths = dict.fromkeys([cached_archive(url, sha256), cached_archive(url, None)])
    return next((path for path in paths if path.exists() and not _fault(path, sha256)), None)


def fetch_archive(url: str, sha256: str | None, http: Http) -> Path:
    """Return the cached copy of an archive, downloading it first if there is no sound one."""
    from filelock import FileLock

    path = cached_archive(url, sha256)
    require_locks()
    with FileLock(path.parent / ".lock"):
        if cached := intact_archive(url, sha256):
            return cached
        draft = path.with_name(".draft")
        try:
            if fault := _fault(http.download(url, draft), sha256):
                raise ExternalError(f"{url} {fault}.")
            return draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _fault(path: Path, sha256: str | None) -> str | None:
    if not sha256:
        return None if is_whole_archive(path) else "is not a whole tar or zip archive"
    found = file_sha256(path)
    return None if found == sha256 else f"has the hash {found}, and {sha256} was expected"


def is_whole_archive(path: Path) -> bool:
    """Return whether a download is a complete archive, and not a part of one or a network's login page."""
    if zipfile.is_zipfile(path):
        return True
    try:
        with tarfile.open(path) as tar:
            return bool(tar.getmembers())
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        return False
