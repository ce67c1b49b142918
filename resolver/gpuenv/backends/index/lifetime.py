"""The lifetime that uv is told to give a mirror's pages and files, where the mirror's headers give them none.

Without one, uv fetches every page and every wheel's metadata again for each question. All that uv reads in one period
of ten minutes expires at the end of that period, so an answer that is remembered from it can expire then too.
"""

from __future__ import annotations

import time

from gpuenv.backends.cache import FRESH_SECONDS, Entry
from gpuenv.backends.index.http import Http


def _start(http: Http) -> Entry:
    """Return the entry that is written when a period starts. uv's copies last for ten minutes from then."""
    return Entry("metadata", f"start of uv's copies of {http.config.index_url}")


def _trust(http: Http) -> Entry:
    """Return the entry that is there for as long as the period's copies may be used."""
    return Entry("pages", f"trust in uv's copies of {http.config.index_url}")


def seconds_left(http: Http) -> int:
    """Return for how long uv may keep what it reads now. If the last period is over, this starts the next."""
    start = _start(http)
    if time.time() >= start.written_at + FRESH_SECONDS:
        _trust(http).write()
        start.write()
    return max(0, int(start.written_at + FRESH_SECONDS - time.time()))


def trusts_copies(http: Http) -> bool:
    """Return whether uv may use the pages that it has kept in this period. `--upgrade` ends that for later runs too."""
    seconds_left(http)
    if http.freshness.refresh and not http.freshness.holds(_trust(http)):
        _trust(http).path.unlink(missing_ok=True)
    return http.freshness.read(_trust(http)) is not None


def distrust_copies(http: Http) -> None:
    """Have each page fetched again before it is used in this period, since uv may have kept a wrong one."""
    _trust(http).path.unlink(missing_ok=True)
    http.renewed_pages.clear()


def pages_read_since(http: Http) -> float:
    """Return the time before which an answer of uv's may rest on copies that have since expired."""
    start = _start(http).written_at
    return start if time.time() < start + FRESH_SECONDS else start + FRESH_SECONDS
