"""The libraries that doctor follows: CUDA's, and the frameworks' own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpuenv.binaries.loading import Fault, LoaderError
from gpuenv.tables import settings

_SUFFIX = r"(?:[-.][0-9a-f]{8})?\.so\b"
"""What follows a library's name. auditwheel adds a hash to those that it packs into a wheel."""


@dataclass(frozen=True)
class LibraryFamily:
    """One of the libraries in data/doctor.toml. Some consist of several files."""

    name: str
    files: str
    symbols: str
    package: str = ""
    mark: str = ""
    shown: bool = False
    id: str = "library-shadowed"

    def has(self, file: Path | str) -> bool:
        return bool(re.match(f"(?:{self.files}){_SUFFIX}", os.path.basename(file)))

    def user_pattern(self) -> re.Pattern[bytes]:
        """Return a pattern that matches the dynamic strings of any library that is compiled against this one."""
        return re.compile("|".join(filter(None, [f"\0(?:{self.files}){_SUFFIX}", self.mark])).encode())

    def is_blamed(self, error: LoaderError) -> bool:
        """Return whether this is the library that lacks what the loader looked for."""
        if error.fault == Fault.VERSION:
            return self.has(error.file)
        return error.fault in (Fault.SYMBOL, Fault.SYMBOL_VERSION) and bool(re.match(self.symbols, error.name))


@cache
def cuda_families() -> list[LibraryFamily]:
    return [LibraryFamily(name, **entry) for name, entry in settings("doctor")["libraries"].items()]


def framework_family(framework: str) -> LibraryFamily | None:
    """Return the family of the framework's own libraries, which its extensions link."""
    entry = settings("doctor")["interfaces"].get(framework)
    return LibraryFamily(f"lib{framework}", **entry) if entry else None


def family_of(file: Path | str) -> LibraryFamily | None:
    return next((family for family in cuda_families() if family.has(file)), None)
