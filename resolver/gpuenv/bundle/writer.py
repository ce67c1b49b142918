"""Writing the tar file: setup.sh with the hash of every other file, and then one folder with those files."""

from __future__ import annotations

import io
import re
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.bundle.builds import Builder, needs_building, without_the_project
from gpuenv.bundle.downloads import Downloads
from gpuenv.errors import InputError
from gpuenv.export.exporter import Written, check_path, without_private_parts
from gpuenv.export.outputs import stamped
from gpuenv.export.rendering import require_linux
from gpuenv.export.setup_script.bundled import FOLDER_START, Bundled
from gpuenv.export.setup_script.script import SCRIPT_NAME, render_script
from gpuenv.files import temporary_sibling
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.progress import SILENT, Progress
from gpuenv.runtime.setup.contents import file_sha256

_OWNER = "gpuenv"
"""The owner's name of every entry, by which gpuenv knows its own bundles."""
_PLAIN_NAME = re.compile(r"\w[\w.+!~=,@-]*", re.ASCII)


def write_bundle(
    lock: Lock,
    path: Path,
    *,
    force: bool = False,
    build_from: Mapping[str, Path] | None = None,
    progress: Progress = SILENT,
) -> Written:
    """Write the bundle. Until it is whole, the path stays as it was."""
    lock = lock.parts[0]
    require_linux(lock, "A bundle")
    _check_replaceable(path, force)
    published = {package: _place(package) for package in lock.packages if not needs_building(package)}
    http = Http(PipConfig.load(), logins=lock.request.urls())
    downloads = Downloads(lock, http)
    with _work_folder(path.resolve()) as work:
        built = Builder(without_the_project(lock), work, downloads, http, progress).build_all(build_from or {})
        made = {"micromamba": downloads.installer(work / "micromamba"), **built.files}
        fetched = {place: work / place for place in published.values()}
        with progress.transient() as downloading:
            downloads.fetch_all({package: fetched[place] for package, place in published.items()}, downloading)
        hashes = {place: file_sha256(file) for place, file in made.items()}
        hashes |= {place: package.sha256 for package, place in published.items()}
        wheels = tuple(_requirement(place, hashes[place]) for place in hashes if place.startswith("wheels/"))
        bundled = Bundled(
            file_name=path.name, hashes=hashes, wheels=wheels, built=built.keys, checkouts=built.checkouts
        )
        script = render_script(without_private_parts(lock), _project_folder(lock, path), bundled)
        progress.step(f"Writing {path}")
        with tarfile.open(work / "bundle.tar", "w") as tar:
            _add(tar, SCRIPT_NAME, io.BytesIO(stamped(script.text).encode()), 0o755)
            for place, file in (made | fetched).items():
                with file.open("rb") as content:
                    _add(tar, f"{bundled.folder}/{place}", content, 0o644)
                if place in fetched:
                    file.unlink()
        # The downloads may have taken an hour.
        _check_replaceable(path, force)
        if path.exists():
            shutil.copymode(path, work / "bundle.tar")
        (work / "bundle.tar").replace(path.resolve())
    return Written((path,), script.notes)


def _check_replaceable(path: Path, force: bool) -> None:
    check_path(path)
    if path.name == SCRIPT_NAME:
        raise InputError(f"{SCRIPT_NAME} is the script that a bundle unpacks. Choose another file with -o.")
    if path.exists() and not force and not _is_own_bundle(path):
        raise InputError(
            f"{path} is not a bundle as gpuenv wrote it. Choose another place with -o, or replace it with --force."
        )


def _is_own_bundle(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as tar:
            entries = tar.getmembers()
    except tarfile.TarError:
        return False
    is_laid_out = len(entries) > 1 and all(entry.name.startswith(FOLDER_START) for entry in entries[1:])
    return is_laid_out and all(entry.uname == _OWNER for entry in entries)


@contextmanager
def _work_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder beside the path. /tmp may be too small, and a rename cannot leave its file system."""
    folder = temporary_sibling(path)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        # After a failure other downloads are still running. Once the folder has another name, they can add no file.
        shutil.rmtree(folder.rename(temporary_sibling(path)), ignore_errors=True)


def _place(package: Package) -> str:
    if not _PLAIN_NAME.fullmatch(package.filename):
        raise InputError(f"A bundle cannot hold {package.name}, whose file has the odd name {package.filename!r}.")
    return f"{'conda' if package.manager == 'conda' else 'wheels'}/{package.filename}"


def _requirement(place: str, sha256: str) -> str:
    name, version = Path(place).name.split("-")[:2]
    return f"{name}=={version} --hash=sha256:{sha256}"


def _project_folder(lock: Lock, path: Path) -> Path:
    """Return the folder in which the script expects to be: the bundle's, or the current one if that has the project."""
    folders = (path.parent, Path())
    holds = (all(each.folder.is_relative_to(folder.resolve()) for each in lock.editables) for folder in folders)
    return next((folder for folder, does_hold in zip(folders, holds, strict=True) if does_hold), path.parent)


def _add(tar: tarfile.TarFile, name: str, content: IO[bytes], mode: int) -> None:
    """Append a file. Nothing of this machine or of today is recorded, so the same files give the same bundle."""
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.uname = content.seek(0, io.SEEK_END), mode, _OWNER
    # tar warns of a time of 0, and zip, which a copy may be put into, has no year before 1980.
    entry.mtime = 946_684_800
    content.seek(0)
    tar.addfile(entry, content)
