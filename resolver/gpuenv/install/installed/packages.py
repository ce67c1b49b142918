"""The packages of an environment, from the records that pip, uv and conda keep."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv.binaries.library import LIBRARY_NAME
from gpuenv.model.machine.tags import glibc_floor
from gpuenv.model.names import pypi_name
from gpuenv.model.release import Release
from gpuenv.model.versions import as_version
from gpuenv.runtime.setup.contents import Listed, conda_package, wheel_listing


def text_of(path: Path) -> str:
    """Return the text of one of a package's files, or "" if it cannot be read."""
    with suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    record: Path
    """The path of its .dist-info or .egg-info, or of its file in conda-meta."""

    @property
    def is_conda(self) -> bool:
        return self.record.suffix == ".json"

    @property
    def release(self) -> Version | None:
        return as_version(self.version)

    @property
    def build(self) -> str:
        return self.record.stem.rpartition("-")[2] if self.is_conda else ""

    @cached_property
    def installer(self) -> str:
        return "conda" if self.is_conda else text_of(self.record / "INSTALLER").strip()

    @cached_property
    def _conda(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self.record.read_bytes()))
        return {}

    @property
    def channel(self) -> str:
        return re.sub(r"/(linux-\w+|noarch)$", "", str(self._conda.get("channel")).rstrip("/")).rpartition("/")[2]

    @cached_property
    def requires(self) -> list[str]:
        with suppress(OSError, ValueError):
            return list((self._conda.get("depends") if self.is_conda else PathDistribution(self.record).requires) or ())
        return []

    @cached_property
    def libraries(self) -> dict[str, Path]:
        """Its shared libraries, by their paths within the package. Links are left out."""
        if self.is_conda:
            root, names = self.record.parent.parent, self._conda.get("files") or ()
        else:
            root, names = self.record.parent, (name for name, _ in wheel_listing(self.record / "RECORD"))
        files = {name: root / name for name in names if LIBRARY_NAME.search(name) and "/sysroot/" not in name}
        return {name: path for name, path in files.items() if not (self.is_conda and path.is_symlink())}

    @cached_property
    def files(self) -> dict[str, Listed]:
        """What its record says of each of its files, by the file's whole path."""
        if self.is_conda:
            root, rows = self.record.parent.parent, list(conda_package(self.record).files.items())
        else:
            root, rows = self.record.parent, list(wheel_listing(self.record / "RECORD"))
        folder = os.path.realpath(root)
        return {os.path.normpath(f"{folder}/{name}"): listed for name, listed in rows if not name.endswith(".pyc")}

    @property
    def glibc(self) -> Release | None:
        """The oldest glibc that its wheel is for, if it came as a manylinux wheel."""
        tags = re.findall(r"^Tag: *([\w.]+-[\w.]+-[\w.]+)\s*$", text_of(self.record / "WHEEL"), re.MULTILINE)
        return glibc_floor(tag for text in tags for tag in parse_tag(text))

    @property
    def is_from_index(self) -> bool:
        """Whether it was installed by its name, and not from a folder, a repository or a file."""
        return self.installer == "conda" or not (self.record / "direct_url.json").exists()

    @cached_property
    def project(self) -> Path | None:
        """The folder that it was installed from, if that is still there."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            origin = json.loads(text_of(self.record / "direct_url.json"))
            folder = Path(unquote(urlsplit(origin["url"]).path))
            return folder if "dir_info" in origin and folder.is_dir() else None
        return None

    @property
    def is_editable(self) -> bool:
        return bool(re.search(r'"editable": *true', text_of(self.record / "direct_url.json")))

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def _python_records(folder: Path) -> Iterator[InstalledPackage]:
    records = [*folder.glob("*.dist-info"), *folder.glob("*.egg-info")]
    for record, label in [*((record, record.stem) for record in sorted(records)), (folder / "EGG-INFO", folder.stem)]:
        name, version, *_ = *label.split("-"), ""
        # An uninstall that was cut short leaves a record such as ~umpy-1.26.4.dist-info, which pip passes over too.
        if record.exists() and re.fullmatch(r"[a-zA-Z0-9]([\w.]*[a-zA-Z0-9])?", name, re.ASCII):
            yield InstalledPackage(canonicalize_name(name), version, record)


class Packages:
    def __init__(self, prefix: Path, path: Iterable[Path]) -> None:
        self.python = [package for folder in path for package in _python_records(folder)]
        """The packages on Python's path, in that order."""
        records = ((record.stem.rsplit("-", 2), record) for record in sorted(prefix.glob("conda-meta/*-*-*.json")))
        self.conda = [InstalledPackage(name, version, record) for (name, version, _), record in records]

    def get(self, *names: str) -> InstalledPackage | None:
        """Return the package that Python imports under one of these PyPI names. pip's wins if it overwrote conda's."""
        python = [package for package in self.python if package.name in names]
        wheels = [p for p in python if p.record.parent == python[0].record.parent and p.installer in ("pip", "uv")]
        conda = [package for package in self.conda if pypi_name(package.name) in names]
        # Some conda packages are wheels that were installed with pip and packed up again.
        repacked = any(wheel.version == package.version for wheel in wheels[:1] for package in conda)
        return next(iter([*([] if repacked else wheels), *conda, *python]), None)

    def matching(self, pattern: str) -> list[InstalledPackage]:
        return [package for package in (*self.python, *self.conda) if re.fullmatch(pattern, package.name)]

    def owner(self, folder: Path, file: Path) -> str:
        """Return the name of the package that installed a file, or else the name of the file's top-level module."""
        relative = file.relative_to(folder)
        module = relative.parts[0].partition(".")[0]
        beside = [package for package in self.python if folder in (package.record.parent, package.record)]
        if any(package.name == canonicalize_name(module) for package in beside):
            return canonicalize_name(module)
        owners = (
            p
            for p in beside
            if f"{relative}," in text_of(p.record / "RECORD") or module in text_of(p.record / "top_level.txt").split()
        )
        return next((package.name for package in owners), module)
