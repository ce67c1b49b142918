"""Whether a wheel may have GPU code, going by its name, its metadata and its file list."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from fnmatch import translate
from functools import cache
from typing import Literal

from gpuenv.backends.archives import wheel_outline
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.binaries.library import LIBRARY_NAME
from gpuenv.rules.nvidia import is_part_of_cuda
from gpuenv.tables import settings


@dataclass(frozen=True)
class Outline:
    """What can be learnt of a wheel without downloading it."""

    files: dict[str, int] | None
    """The checksum of each library and each `__init__.py`. None if the index allows no range reads."""
    speaks_of_gpus: bool
    """Whether its metadata does."""

    @property
    def may_have_gpu_code(self) -> bool:
        libraries = list(filter(LIBRARY_NAME.search, self.files or ()))
        if self.files is not None and not libraries:
            return False
        return self.speaks_of_gpus or any(has_sign("library", name) for name in libraries)


def has_sign(kind: Literal["name", "library", "metadata"], text: str) -> bool:
    return bool(re.search(settings("examine")["signs"][kind], text, re.IGNORECASE | re.MULTILINE))


def is_skipped(kind: Literal["wheels", "conda"], name: str) -> bool:
    """Return whether a package is one that a solve does not examine."""
    return bool(_skipped(kind).match(name)) or (kind == "wheels" and is_part_of_cuda(name))


@cache
def _skipped(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, settings("examine")["skip"][kind])))


def cached_outline(sha256: str) -> Outline | None:
    text = Entry("outlines", sha256).read()
    return Outline(**json.loads(text)) if text else None


def read_outline(location: str, sha256: str, size: int | None, http: Http) -> Outline:
    """Read a wheel's outline, which takes a few small requests, and keep it in the cache."""
    files, metadata = wheel_outline(location, http, size)
    kept = files and {
        name: crc for name, crc in files.items() if LIBRARY_NAME.search(name) or name.endswith("/__init__.py")
    }
    outline = Outline(kept, has_sign("metadata", metadata))
    Entry("outlines", sha256).write(json.dumps(asdict(outline)))
    return outline
