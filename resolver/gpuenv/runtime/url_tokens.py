"""Putting a token back into a URL from a lock, which has `***` in place of each folder that is one."""

import os
import re
from typing import Iterable, List, Optional

MASK = "***"
VARIABLE = "GPUENV_SOURCE_URLS"
"""The variable in which the user gives the whole URLs of a lock's private sources, separated by spaces."""


def listed_urls() -> List[str]:
    return os.environ.get(VARIABLE, "").split()


def is_masked(url: str) -> bool:
    return f"/{MASK}" in url


def filled_from(sources: Iterable[str], url: str) -> Optional[str]:
    """Return the URL with the tokens of the source that shares most of its path, or None if no source fits.

    A source fits only if it is the same up to the last token, so a lock cannot have a token sent to another server.
    """
    parts = url.split("/")
    end = max(index for index, part in enumerate(parts) if part.startswith(MASK)) + 1
    best, longest = None, end - 1
    for source in sources:
        known = source.split("/")
        alike = [
            _without_login(ours) == _without_login(theirs) or (index > 2 and ours.startswith(MASK))
            for index, (ours, theirs) in enumerate(zip(parts, known))
        ]
        shared = [*alike, False].index(False)
        if shared > longest and not is_masked(source):
            best, longest = "/".join(parts[:3] + known[3:end] + parts[end:]), shared
    return best


def missing_token(url: str) -> str:
    return (
        f"{url} needs the token that {MASK} stands for, which a lock never holds. "
        f"Set {VARIABLE} to the source's whole URL, or to several with spaces between them."
    )


def _without_login(host: str) -> str:
    return re.sub(".*@", "", host)
