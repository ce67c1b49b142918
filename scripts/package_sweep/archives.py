"""Reading wheels and conda packages. What is learnt from a file is cached by its hash, and the file is not kept."""

from __future__ import annotations

import email
import gzip
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import platformdirs
import requests
from conda_package_streaming.package_streaming import stream_conda_component
from conda_package_streaming.url import stream_conda_info
from remotezip import RemoteZip

from .libraries import Library, read_library

# Raise the number after a change to what is read.
CACHE = platformdirs.user_cache_path("gpuenv-package-sweep") / "1"
LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
SESSION = requests.Session()


@dataclass(frozen=True)
class Archive:
    """One file of a lock or of an index."""

    name: str
    version: str
    url: str
    sha256: str

    @property
    def is_wheel(self) -> bool:
        return self.url.endswith(".whl")

    @property
    def is_conda(self) -> bool:
        return self.url.endswith((".conda", ".tar.bz2"))

    @property
    def may_hold_libraries(self) -> bool:
        """Whether this is a wheel for one platform."""
        return self.is_wheel and not self.url.endswith("-any.whl")

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass
class Contents:
    libraries: list[Library] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    """The requirements of a wheel."""
    torch_cuda: str | None = None
    """`torch.version.cuda`, if this is torch."""


def cached(archive: Archive, kind: str, read: Callable[[Archive], object]) -> Any:
    file = CACHE / f"{archive.sha256}-{kind}.json.gz"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        text = json.dumps(read(archive))
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as draft:
            draft.write(gzip.compress(text.encode(), 3))
        Path(draft.name).replace(file)
    return json.loads(gzip.decompress(file.read_bytes()))


def read_paths(archive: Archive) -> list[str]:
    if archive.is_wheel:
        with RemoteZip(archive.url, session=SESSION, timeout=120) as wheel:
            paths = wheel.namelist()
    else:
        paths = next(
            [entry["_path"] for entry in json.load(tar.extractfile(member))["paths"]]
            for tar, member in stream_conda_info(archive.url, SESSION)
            if member.name == "info/paths.json"
        )
    return [path for path in paths if LIBRARY_NAME.search(path)]


def members(archive: Archive, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.is_wheel:
        with zipfile.ZipFile(file) as wheel:
            for path in wheel.namelist():
                with wheel.open(path) as member:
                    yield path, member
    else:
        for tar, entry in stream_conda_component(archive.url.rpartition("/")[2], file):
            if entry.isfile():
                yield entry.name, tar.extractfile(entry)


def read_contents(archive: Archive) -> dict[str, Any]:
    contents = Contents()
    with tempfile.TemporaryFile() as file, tempfile.TemporaryDirectory() as folder:
        with SESSION.get(archive.url, stream=True, timeout=120) as response:
            response.raise_for_status()
            file.writelines(response.iter_content(1 << 20))
        file.seek(0)
        unpacked = Path(folder, "library")
        for path, member in members(archive, file):
            if LIBRARY_NAME.search(path):
                with unpacked.open("wb") as copy:
                    shutil.copyfileobj(member, copy, 1 << 20)
                contents.libraries += filter(None, [read_library(unpacked, path)])
            elif re.fullmatch(r"[^/]+\.dist-info/METADATA", path):
                contents.requires = email.message_from_bytes(member.read()).get_all("Requires-Dist", [])
            elif re.fullmatch(r"(.*/site-packages/)?torch/version\.py", path):
                found = re.search(r"^cuda\b.*= *['\"]([\d.]+)", member.read().decode(), re.MULTILINE)
                contents.torch_cuda = found[1] if found else None
    return asdict(contents)


@lru_cache(maxsize=4096)
def library_paths(archive: Archive) -> list[str]:
    """Return the paths of the archive's shared libraries, from its list of files alone."""
    return list(cached(archive, "paths", read_paths))


@lru_cache(maxsize=512)
def contents_of(archive: Archive) -> Contents:
    """Return what the archive holds. The first call downloads all of it."""
    found = cached(archive, "contents", read_contents)
    return Contents(**found | {"libraries": [Library(**library) for library in found["libraries"]]})
