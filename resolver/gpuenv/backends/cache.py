"""What gpuenv remembers between runs, and for how long.

rattler and uv have folders of their own in gpuenv's cache. Only they write there, and only storage/ deletes.
"""

from __future__ import annotations

import errno
import math
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest, write_atomically
from gpuenv.runtime.turns import taking_turns
from gpuenv.user_settings import cache_dir

FRESH_SECONDS = 600
"""How long what an index said is used without asking again. PyPI gives its pages the same lifetime."""
_IN_USE = ".lock"
"""Each process that uses the cache holds a shared lock on this file, and so does setup.sh."""
_locks: list[int] = []
_changing_locks = threading.Lock()


class Entry:
    """One text in the cache. It is stored under a checksum, so a damaged entry reads as an absent one."""

    def __init__(self, folder: str, key: str) -> None:
        """Find the entry for a key. Credentials in the key's URLs do not count."""
        self.path = cache_dir(folder) / short_digest(redact(key))

    @property
    def written_at(self) -> float:
        """The time of the last write, or minus infinity if there was none."""
        with suppress(FileNotFoundError):
            return self.path.stat().st_mtime
        return -math.inf

    def read(self) -> str | None:
        with suppress(FileNotFoundError):
            checksum, _, data = self.path.read_bytes().partition(b"\n")
            if checksum == b"%d" % zlib.crc32(data):
                return data.decode()
        return None

    def write(self, text: str = "") -> None:
        write_atomically(self.path, f"{zlib.crc32(text.encode())}\n{text}")

    def write_unless_secret(self, text: str) -> None:
        """Write the text unless one of its URLs has credentials."""
        if redact(text) == text:
            self.write(text)


@dataclass(frozen=True)
class Freshness:
    """The rule for when a run may use an entry in place of asking again."""

    offline: bool = False
    """Whether an entry of any age will do."""
    refresh: bool = False
    """Whether only an entry that this run has written will do."""
    started: float = field(default_factory=time.time)

    def holds(self, entry: Entry, lifetime: float = FRESH_SECONDS) -> bool:
        """Return whether an entry is recent enough."""
        return self.offline or entry.written_at > (self.started if self.refresh else time.time() - lifetime)

    def read(self, entry: Entry, lifetime: float = FRESH_SECONDS) -> str | None:
        """Return the entry's text, or None if it is absent or too old."""
        return entry.read() if self.holds(entry, lifetime) else None


def not_cached(names: Sequence[str]) -> ExternalError:
    return ExternalError("Not in the cache, and --offline forbids fetching:\n  " + "\n  ".join(names))


def require_locks() -> None:
    """Mark the cache as in use until this process ends, which makes `gpuenv cache prune` and `clean` wait.

    Raises if the cache is on a file system without flock, where neither rattler nor uv can work.
    """
    if sys.platform == "win32":
        return
    import fcntl

    folder = cache_dir()
    try:
        # In a cache that several people share, the file may be somebody else's.
        descriptor = os.open(folder / _IN_USE, os.O_RDONLY | os.O_CREAT, 0o666)
        with _changing_locks:
            _locks.append(descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        _let_go(keep=1)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise ExternalError(
                f"The cache {folder} is on a file system with no file locks (flock), which rattler and uv need. Set "
                "GPUENV_CACHE_DIR to a folder on another one, such as a local disk. The project can stay where it is."
            ) from error


@contextmanager
def having_cache_alone(say: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other process uses the cache, and make those that come wait in turn."""
    require_locks()
    _let_go(keep=0)
    with taking_turns(cache_dir() / _IN_USE, f"Waiting for the other runs that use {cache_dir()}", say):
        yield


def _let_go(keep: int) -> None:
    """Give up this process's locks on the cache, but for the last `keep` of them."""
    with _changing_locks:
        while len(_locks) > keep:
            os.close(_locks.pop(0))
