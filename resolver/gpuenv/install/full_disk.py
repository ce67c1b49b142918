"""The advice for an install that has run out of room, whichever of its tools met the limit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuenv.backends.uv.messages import DISK_FULL
from gpuenv.errors import ExternalError
from gpuenv.user_settings import cache_dir


@contextmanager
def advising_on_full_disk(prefix: Path) -> Iterator[None]:
    cache = cache_dir()
    try:
        yield
    except (ExternalError, OSError) as error:
        if not re.search(DISK_FULL, str(error)):
            raise
        raise ExternalError(
            f"{error}\nA disk is full, or a quota of bytes or files is used up. Nothing was lost. "
            "Free some room, or move what does not fit:\n"
            f"  the cache, {cache}, with GPUENV_CACHE_DIR\n"
            f"  the environment, {prefix}, with -p\n"
            "  temporary files with TMPDIR"
        ) from error
