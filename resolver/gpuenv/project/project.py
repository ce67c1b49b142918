"""A project's files, each read by the reader of its kind."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.files import short_digest
from gpuenv.model.origin import shown
from gpuenv.project.folders import files_to_read, report_unread, why_unreadable
from gpuenv.project.formats.dockerfile import read_dockerfile
from gpuenv.project.formats.environment_yml import read_environment
from gpuenv.project.formats.pyproject_toml import read_toml
from gpuenv.project.formats.requirements_txt import read_requirements
from gpuenv.project.machines import EVERY_PLATFORM, platforms_in_name
from gpuenv.project.scan import Kind, Line, Reader, Scan, beside
from gpuenv.project.shell.installs import read_script


@dataclass(frozen=True)
class Project:
    files: tuple[Path, ...]
    lines: tuple[Line, ...]

    def digests(self) -> dict[Path, str]:
        """Return a digest of what each file asks for, in which comments, order and encoding do not count."""
        requests: dict[Path, set[str]] = {path: set() for path in self.files}
        for line in self.lines:
            if line.kind != Kind.UNUSED and not line.replaced:
                platforms = () if line.platforms == EVERY_PLATFORM else ("on", *sorted(line.platforms))
                details = (*line.alternatives, *platforms, *[str(line.month)] * bool(line.month))
                requests[line.origin.path].add(" ".join((line.kind.value, redact(line.text), *details)))
        return {path.resolve(): short_digest("\n".join(sorted(texts))) for path, texts in requests.items() if texts}


def read_project(paths: Iterable[Path]) -> Project:
    """Read files and folders. Nothing in them is run, and nothing that they name is fetched."""
    paths, extras = list(paths), dict[Path, set[str]]()
    # A line that installs a folder may come after that folder's pyproject.toml was read, so all is read again.
    while (found := _installed_folders(scan := _read(paths, extras))) != extras:
        extras = found
    for folder in filter(Path.is_dir, paths):
        report_unread(scan, folder)
    return Project(tuple(scan.files), tuple(scan.lines))


def _installed_folders(scan: Scan) -> dict[Path, set[str]]:
    """Return the pyproject.toml of each folder that a line installs, with the extras that are asked of it."""
    found = {path: set(extras) for path, extras in scan.extras.items()}
    for line in scan.lines:
        # One with a marker, or for one platform, stays left out as a whole.
        if line.kind == Kind.LOCATION and " ; " not in line.text and line.platforms == EVERY_PLATFORM:
            manifest = beside(line.origin, line.text.removeprefix("file:").partition("[")[0]) / "pyproject.toml"
            if os.path.isfile(manifest):
                found.setdefault(manifest.resolve(), set()).update(map(canonicalize_name, line.extras))
    return found


def _read(paths: list[Path], extras: dict[Path, set[str]]) -> Scan:
    scan = Scan(extras)
    for path in paths:
        if not path.is_dir():
            scan.read(_reader(path), path)
            continue
        files = files_to_read(path)
        for file in files:
            with scan.with_fields(platforms=platforms_in_name(file.name) if files[1:] else EVERY_PLATFORM):
                scan.read(_reader(file), file)
    for manifest in extras:
        scan.read(read_toml, manifest)
    return scan


def _reader(path: Path) -> Reader:
    name = path.name.lower()
    if why := why_unreadable(path):
        raise InputError(f"{shown(path)} cannot be read: {why}. Give its requirements as arguments.")
    if name.endswith((".yml", ".yaml")):
        return read_environment
    if name.endswith(".toml") or name == "pipfile":
        return read_toml
    if name.endswith((".sh", ".bash")):
        return read_script
    return read_dockerfile if re.search("(docker|container)file", name) else read_requirements
