"""Reading chosen files out of a wheel or conda package, local or remote, without unpacking the rest."""

from __future__ import annotations

import json
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from gpuenv.backends.cache import Entry
from gpuenv.backends.index.downloads import is_whole_archive
from gpuenv.errors import ExternalError, InputError
from gpuenv.model.urls import filename_of, is_url, local_path

if TYPE_CHECKING:
    from email.message import Message

    from gpuenv.backends.index.http import Http, Watcher

CONDA_SUFFIXES = (".conda", ".tar.bz2")
_FEW_REQUESTS = 8
_BYTES_FOR_A_REQUEST = 500_000
"""About as much arrives in the time that a further request waits for its answer."""
Wanted = Callable[[str], bool]
Streams = Generator[tuple[str, IO[bytes], Callable[[], float]], None, None]
"""The name and content of each file, with a function that says how far the reading of the archive has come."""


def members(
    location: str, wanted: Wanted, http: Http, watch: Watcher | None = None, size: int | None = None
) -> Iterator[tuple[str, Path]]:
    """Yield the name and a temporary copy of each wanted file. A copy lasts until the next is asked for."""
    read = _conda_members if filename_of(location).endswith(CONDA_SUFFIXES) else partial(_wheel_members, size=size)
    done: set[str] = set()
    files = read(location, wanted, http, watch)

    def copy_next() -> str | None:
        nonlocal files
        try:
            for name, stream, part_done in files:
                with copy.open("wb") as file:
                    while chunk := stream.read(1 << 20):
                        file.write(chunk)
                        if watch:
                            watch(part_done())
                return name
        except Exception:
            # Another attempt goes on with the files that are left.
            files.close()
            files = read(location, lambda name: name not in done and wanted(name), http, watch)
            raise
        return None

    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder, _reporting_damage(location):
        copy = Path(folder, "member")
        while name := http.transfer(location, copy_next):
            done.add(name)
            yield name, copy


@contextmanager
def _reporting_damage(location: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, LookupError, OSError) as error:
        # bz2 reports bad data as a bare OSError. Its subclasses are about the disk or the network.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        kind = ExternalError if is_url(location) else InputError
        raise kind(f"{location} is damaged or not a package: {error}.") from error


def is_wheel_metadata(name: str) -> bool:
    return name.endswith(".dist-info/METADATA") and name.count("/") == 1


def parse_metadata(content: bytes) -> Message:
    from email.parser import BytesHeaderParser

    return BytesHeaderParser().parsebytes(content)


def published_requirements(wheel_url: str, http: Http) -> list[str]:
    """Return a wheel's Requires-Dist lines. Files on an index never change, so each is read once."""
    cached = Entry("metadata", f"requirements {wheel_url}")
    if text := cached.read():
        return list(json.loads(text))
    requirements = wheel_metadata(wheel_url, http).get_all("Requires-Dist", [])
    cached.write(json.dumps(requirements))
    return requirements


def wheel_metadata(location: str, http: Http) -> Message:
    """Return a wheel's metadata. That takes one request if the server has it beside the wheel, and else several."""
    served = http.transfer(location, lambda: _served_metadata(location, http))
    inside = (path.read_bytes() for _, path in members(location, is_wheel_metadata, http))
    return parse_metadata(served or b"".join(inside))


def _served_metadata(location: str, http: Http) -> bytes | None:
    """Return the copy of a wheel's metadata that PEP 658 lets a server put beside it, or None if there is none."""
    if not is_url(location):
        return None
    request = http.request_for(location)
    parts = urlsplit(request["url"])
    response = http.session.get(**request | {"url": parts._replace(path=f"{parts.path}.metadata").geturl()})
    return response.content if response.ok and response.content.startswith(b"Metadata-Version") else None


def wheel_outline(location: str, http: Http, size: int | None = None) -> tuple[dict[str, int] | None, str]:
    """Return the checksum of each file in a wheel, and the text of its metadata.

    A server without range reads may still offer the metadata alone. The files are then None.
    """

    def read() -> tuple[dict[str, int] | None, str]:
        with ExitStack() as stack:
            archive = http.remote_zip(location, size) if is_url(location) else None
            if not archive and (served := _served_metadata(location, http)):
                return None, served.decode(errors="replace")
            archive = _open_wheel(archive, local_copy(location, http), stack)
            metadata = b"".join(map(archive.read, filter(is_wheel_metadata, archive.namelist())))
            return {file.filename: file.CRC for file in archive.infolist()}, metadata.decode(errors="replace")

    with _reporting_damage(location):
        return http.transfer(location, read)


@contextmanager
def local_copy(location: str, http: Http, watch: Watcher | None = None) -> Iterator[Path]:
    if not is_url(location):
        yield local_path(location)
        return
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        path = http.download(location, Path(folder, "download"), watch)
        if filename_of(location).endswith((".whl", ".zip", ".tar.gz")) and not is_whole_archive(path):
            raise ExternalError(f"{location} is not a whole tar or zip archive.")
        yield path


def _open_wheel(
    remote: zipfile.ZipFile | None, whole: AbstractContextManager[Path], stack: ExitStack
) -> zipfile.ZipFile:
    """Return the wheel as it was opened by range reads, or else a whole copy of it. The stack closes either."""
    return stack.enter_context(remote or zipfile.ZipFile(stack.enter_context(whole)))


def _is_quicker_whole(archive: zipfile.ZipFile, wanted: Wanted) -> bool:
    """Return whether one request for all of a remote wheel is likely to beat one for each wanted file."""
    others = [file.compress_size for file in archive.infolist() if not wanted(file.filename)]
    requests = len(archive.infolist()) - len(others)
    return requests > _FEW_REQUESTS and sum(others) < requests * _BYTES_FOR_A_REQUEST


def _wheel_members(location: str, wanted: Wanted, http: Http, watch: Watcher | None, size: int | None) -> Streams:
    with ExitStack() as stack:
        remote = http.remote_zip(location, size) if is_url(location) else None
        if remote and _is_quicker_whole(remote, wanted):
            remote.close()
            remote = None
        archive = _open_wheel(remote, local_copy(location, http, watch), stack)
        files = [file for file in archive.infolist() if wanted(file.filename)]
        done, total = 0, max(sum(file.file_size for file in files), 1)
        for file in files:
            with archive.open(file) as stream:
                yield file.filename, stream, lambda: (done + stream.tell()) / total  # noqa: B023
            done += file.file_size


def _conda_members(location: str, wanted: Wanted, http: Http, watch: Watcher | None) -> Streams:
    from conda_package_streaming.package_streaming import stream_conda_component

    filename = filename_of(location)
    with local_copy(location, http, watch) as path:
        # A .tar.bz2 is one stream that holds both components.
        for component in ("info", "pkg") if filename.endswith(".conda") else ("pkg",):
            with path.open("rb") as file:
                for tar, member in stream_conda_component(filename, file, component):
                    if member.isfile() and wanted(member.name) and (stream := tar.extractfile(member)):
                        yield member.name, stream, lambda: file.tell() / path.stat().st_size
