"""What gpuenv notes about each package that it has installed, and finding the wheels that uv's cache has spoiled.

uv checks a hash once, on download. A cleaner that deletes old files, or a write through a hard link, then changes what
every later install gets. So each installed wheel is compared with its RECORD.
"""

from __future__ import annotations

import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpuenv.backends.cache import Entry
from gpuenv.backends.threads import side_by_side
from gpuenv.model.package import Package
from gpuenv.runtime.setup.contents import Listed, file_sha256, wheel_listing

_ABSENT = "absent"


class Receipt(NamedTuple):
    size: int
    """The bytes that the package takes when it is unpacked."""
    unlike_record: dict[str, str]
    """The digest of each file that differs from the wheel's RECORD. Some wheels are published so."""


def _entry(package: Package) -> Entry:
    return Entry("receipts", package.sha256)


def receipt_path(package: Package) -> Path:
    return _entry(package).path


def read_receipt(package: Package) -> Receipt | None:
    """Return the receipt of a package that has been installed from this cache."""
    text = _entry(package).read()
    return Receipt(*json.loads(text)) if text else None


def write_conda_receipts(packages: Iterable[Package], prefix: Path) -> None:
    from rattler import PrefixRecord

    for package in (package for package in packages if not read_receipt(package)):
        for record in prefix.glob(f"conda-meta/{package.name}-{package.version}-*.json"):
            size = sum(file.size_in_bytes or 0 for file in PrefixRecord.from_path(record).paths_data.paths)
            _entry(package).write(json.dumps(Receipt(size, {})))


class InstalledWheels:
    """The wheels that uv has just put into an environment, each compared with its RECORD."""

    def __init__(self, wheels: Sequence[Package], site: Path) -> None:
        self._site = site
        by_uv = (path.parent for path in site.glob("*.dist-info/INSTALLER") if path.read_bytes().strip() == b"uv")
        records = {str(canonicalize_name(info.name.partition("-")[0])): info / "RECORD" for info in by_uv}
        self._wheels = [wheel for wheel in wheels if wheel.name in records]
        self._files = {wheel.name: dict(wheel_listing(records[wheel.name])) for wheel in self._wheels}
        self._listings: dict[str, list[Listed]] = defaultdict(list)
        """What the RECORDs say of each file. Where two wheels have the same one, either may have written it last."""
        for files in self._files.values():
            for name, listed in files.items():
                self._listings[name].append(listed)
        self._receipts = dict(zip(self._wheels, side_by_side(self._examine, self._wheels), strict=True))

    def _examine(self, wheel: Package) -> Receipt:
        files, checked_at = self._files[wheel.name], _entry(wheel).written_at
        total, unlike = 0, {}
        if not any(name.endswith(".dist-info/METADATA") for name in files):
            unlike["RECORD"] = _ABSENT
        for name in (name for name in files if not name.endswith(".dist-info/RECORD")):
            try:
                status = os.stat(f"{self._site}/{name}")
            except (FileNotFoundError, NotADirectoryError):
                unlike[name] = _ABSENT
                continue
            total += status.st_size
            hashes = [listed.sha256 for listed in self._listings[name] if listed.size in (None, status.st_size)]
            # A link into the cache has the time of the last write there, so most files need not be read.
            if None in hashes or (hashes and status.st_mtime < checked_at) or stat.S_ISDIR(status.st_mode):
                continue
            if (sha256 := file_sha256(self._site / name)) not in hashes:
                unlike[name] = sha256
        return Receipt(total, unlike)

    def damaged(self, started: float) -> list[Package]:
        """Return the wheels that differ from their RECORD in a way that they are not known to have been published with.

        A file that uv has unpacked since this install `started` is as it was published.
        """

        def is_just_unpacked(path: Path) -> bool:
            return path.exists() and path.stat().st_nlink > 1 and path.stat().st_mtime > started

        def is_sound(wheel: Package, now: Receipt) -> bool:
            if earlier := read_receipt(wheel):
                return now.unlike_record.items() <= earlier.unlike_record.items()
            return all(is_just_unpacked(self._site / name) for name in now.unlike_record)

        return [wheel for wheel, now in self._receipts.items() if not is_sound(wheel, now)]

    def write_receipts(self) -> None:
        """Note the wheels as sound."""
        for wheel, now in self._receipts.items():
            earlier = read_receipt(wheel) or now
            _entry(wheel).write(json.dumps(Receipt(now.size, earlier.unlike_record | now.unlike_record)))
