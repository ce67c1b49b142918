"""The locations of files, which may be URLs or paths."""

import re
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from gpuenv.credentials import with_known_tokens
from gpuenv.errors import ExternalError
from gpuenv.runtime.url_tokens import is_masked, missing_token


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def as_url(location: str) -> str:
    """Return a setting that may be a URL or a folder as a URL."""
    return location if "://" in location else Path(location).expanduser().absolute().as_uri()


def local_path(location: str) -> Path:
    """Return the file that a path or a file:// URL names."""
    return Path(unquote(urlsplit(location).path) if location.startswith("file:") else location)


@cache
def filename_of(location: str) -> str:
    return PurePosixPath(unquote(urlsplit(location).path) if "://" in location else location).name


def repository_of(url: str) -> str:
    """Return a repository's host and path in lower case, without a scheme, login, revision or `.git`."""
    host, _, path = re.sub(r"^[\w+]+://", "", url).partition("#")[0].partition("/")
    place = f"{host.rpartition('@')[2].removeprefix('www.').replace(':', '/')}/{path.partition('@')[0]}"
    return place.rstrip("/").removesuffix(".git").lower()


def subdirectory_of(url: str) -> str:
    """Return the folder within a repository that a requirement's URL names, if it names one."""
    return parse_qs(url.partition("#")[2]).get("subdirectory", [""])[0].strip("/")


def unmasked(url: str) -> str:
    """Return a lock's URL with its tokens, taken from a source that the user has named. Raises if none has them."""
    whole = with_known_tokens(url) if is_url(url) and is_masked(url) else url
    if not whole:
        raise ExternalError(missing_token(url))
    return whole
