"""A project's files, each read by the reader of its kind."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.files import short_digest
from gpuenv.model.brief import Brief
from gpuenv.model.origin import Origin, shown
from gpuenv.project.checkout import BUILD_FILES, Checkout, is_package, package_name
from gpuenv.project.folders import Folder, why_unreadable
from gpuenv.project.formats.dockerfile import read_dockerfile
from gpuenv.project.formats.environment_yml import read_environment
from gpuenv.project.formats.locks import read_lock
from gpuenv.project.formats.pyproject_toml import read_toml
from gpuenv.project.formats.requirements_txt import read_requirements
from gpuenv.project.formats.setuptools_files import read_setup
from gpuenv.project.installable import build_tools, can_be_installed, has_nothing_to_build, installs_itself
from gpuenv.project.machines import EVERY_LINUX, EVERY_PLATFORM, platforms_in_name
from gpuenv.project.pages.steps import read_page
from gpuenv.project.precedence import in_order_of_strength
from gpuenv.project.scan import Kind, Line, Reader, Scan, beside, is_lock, is_page, root_of
from gpuenv.project.shell.installs import read_script
from gpuenv.project.specs.settings import ProjectSettings, settings_of, with_settings
from gpuenv.wording import listing

OF_ALL_FILES = "2:"
"""Begins each digest of a full reading. A lock whose digests lack it was solved from the lists alone."""


@dataclass(frozen=True)
class Project:
    files: tuple[Path, ...]
    lines: tuple[Line, ...]
    """The strongest come first."""
    as_written: tuple[Line, ...] = ()
    """The lines before any disagreement was settled, which does not depend on the project's history."""
    lists_only: bool = False
    own_folders: tuple[Path, ...] = ()
    """The project's own folders that are installed though no line asks for them."""
    empty_folders: tuple[Path, ...] = ()
    """Those that would be, but have no package for their build system."""
    build_needs: dict[Path, str] = field(default_factory=dict, hash=False)
    """For the build file of each folder that is installed, the package's name and what it is built with."""
    settings: ProjectSettings | None = None

    def digests(self) -> dict[Path, str]:
        """Return a digest of what each file asks for, in which comments, order and encoding do not count."""
        requests: dict[Path, set[str]] = {}
        for line in filter(lambda line: line.is_active, self.as_written):
            # Released locks have digests in which a Mac has no part.
            platforms = () if line.platforms >= EVERY_LINUX else ("on", *sorted(line.platforms & EVERY_LINUX))
            details = (*line.alternatives, *platforms, *[str(line.month)] * bool(line.month))
            requests.setdefault(line.origin.path, set()).add(" ".join((line.kind.value, redact(line.text), *details)))
        for path, text in self.build_needs.items():
            requests.setdefault(next((its for its in requests if its.resolve() == path), path), set()).add(text)
        if self.settings:
            requests.setdefault(self.settings.path, set()).add(self.settings.text)
        mark = "" if self.lists_only else OF_ALL_FILES
        return {path.resolve(): mark + short_digest("\n".join(sorted(texts))) for path, texts in requests.items()}


def project_of(brief: Brief) -> Project:
    """Read a brief's project. To revive one, its imports may be all there is to go by."""
    settings = settings_of(brief.paths)
    groups = with_settings(brief, settings).given.groups
    project = read_project(brief.paths, groups=groups, may_be_empty=brief.revive or bool(settings))
    return replace(project, settings=settings)


def read_project(
    paths: Iterable[Path], *, groups: Iterable[str] = (), may_be_empty: bool = False, lists_only: bool = False
) -> Project:
    """Read files and folders. Nothing in them is run, and nothing that they name is fetched.

    `groups` are the dependency groups and extras to take. A folder that says nothing is an error, unless
    `may_be_empty`. `lists_only` passes over setup.py, pages, subfolders and locks.
    """
    reading = _Reading(list(paths), {canonicalize_name(group) for group in groups}, may_be_empty, lists_only)
    extras: dict[Path, set[str]] = {}
    # A line that installs a folder may come after that folder's build files were read, so all is read again.
    while (found := _installed_folders(scan := reading.scan(extras))) != extras:
        extras = found
    if unknown := sorted(scan.groups - scan.groups_offered):
        known = sorted(scan.groups_offered)
        there = f"It has {listing(known, len(known))}." if known else "It has none."
        raise InputError(f"--group {unknown[0]}: the project has no dependency group or extra of that name. {there}")
    for folder in reading.folders.values():
        folder.report_unread(scan)
    lines = in_order_of_strength(scan.lines)
    # A page that asks for nothing is not worth naming, and nor is a file that was set aside as a whole.
    unused = ({*scan.files} - scan.main_files) | {line.origin.path for line in scan.lines if line.is_active}
    unused -= {line.origin.path for line in lines if line.kind != Kind.UNUSED}
    candidates = () if lists_only else tuple(filter(installs_itself, reading.roots))
    empty = tuple(filter(has_nothing_to_build, candidates))
    own = tuple(folder for folder in candidates if folder not in empty)
    installed = () if lists_only else (*own, *filter(can_be_installed, extras))
    files = tuple(path for path in scan.files if path not in unused)
    return Project(files, tuple(lines), tuple(scan.lines), lists_only, own, empty, dict(map(_build_need, installed)))


def _build_need(folder: Path) -> tuple[Path, str]:
    path = next(folder / name for name in BUILD_FILES if os.path.isfile(folder / name))
    return path, " ".join(["package", package_name(folder) or "", *sorted(map(str, build_tools(folder)))])


def _installed_folders(scan: Scan) -> dict[Path, set[str]]:
    """Return each folder that a line installs, with the extras that are asked of it."""
    found = {path: set(extras) for path, extras in scan.extras.items()}
    for line in scan.lines:
        # One with a marker, or for one platform, stays left out as a whole.
        if line.kind == Kind.LOCATION and " ; " not in line.text and line.platforms >= EVERY_LINUX:
            folder = beside(line.origin, line.text.removeprefix("file:").partition("[")[0])
            if any(os.path.isfile(folder / name) for name in BUILD_FILES):
                found.setdefault(folder.resolve(), set()).update(map(canonicalize_name, line.extras))
    return found


class _Reading:
    def __init__(self, paths: list[Path], groups: set[str], may_be_empty: bool, lists_only: bool) -> None:
        self.folders = {path: Folder(path) for path in paths if path.is_dir()}
        roots = (path if path.is_dir() else path.parent for path in paths if path.is_dir() or path.name in BUILD_FILES)
        self.roots = list(dict.fromkeys(root.resolve() for root in roots))
        self._checkouts = {path: Checkout(path if path.is_dir() else root_of(path)) for path in paths}
        self._groups, self._may_be_empty, self._lists_only = groups, may_be_empty, lists_only

    def scan(self, extras: dict[Path, set[str]]) -> Scan:
        scan = Scan(extras, self._groups)
        # A lock gives the versions of what the other files ask for, so it is read after them.
        locks = [path for path in self._checkouts if is_lock(path)]
        for path, checkout in self._checkouts.items():
            scan.checkout = None if self._lists_only else checkout
            if path not in locks:
                _read_files(scan, self.folders[path].lists() if path in self.folders else [path])
        scan.main_files = {*scan.files, *locks}
        if self._lists_only:
            _read_files(scan, [file for folder in extras if os.path.isfile(file := folder / "pyproject.toml")])
            return scan
        with scan.with_fields(is_firm=False):
            for path, folder in self.folders.items():
                scan.checkout = self._checkouts[path]
                _read_if_possible(scan, [*folder.setup_files(), *folder.other_dockerfile(scan)])
                _read_if_possible(scan, folder.pages())
                for subfolder in folder.main_subfolders(scan):
                    _read_subfolder(scan, subfolder)
            # The project's `dev` group is not that of each package that it installs.
            scan.groups = self._groups - scan.groups_offered
            _read_files(scan, [file for f in extras for name in BUILD_FILES if os.path.isfile(file := f / name)])
            scan.groups = self._groups
            for checkout in self._checkouts.values():
                scan.lines[:] = checkout.with_own_folders(scan.lines, extras)
            _read_if_possible(scan, [lock for folder in self.folders.values() for lock in folder.locks(scan)])
        _read_files(scan, locks)
        for folder in self.folders.values():
            if not (self._may_be_empty or folder.files_that_ask(scan) or folder.lists()):
                raise folder.nothing_to_read(scan)
        return scan


def _read_subfolder(scan: Scan, path: Path) -> None:
    folder = Folder(path)
    _read_if_possible(scan, files := [*folder.lists(by_name_only=True), *folder.setup_files()])
    if is_package(path) and (manifests := [file for file in files if file.name in BUILD_FILES]):
        scan.add_location(".", "", Origin(manifests[0]))


def _read_files(scan: Scan, files: list[Path]) -> None:
    for file in files:
        with scan.with_fields(platforms=platforms_in_name(file.name) if files[1:] else EVERY_PLATFORM):
            scan.read(_reader(file), file)


def _read_if_possible(scan: Scan, files: list[Path]) -> None:
    """Read files that are not the project's lists. A fault in one leaves it out, and stops nothing."""
    for file in files:
        platforms = platforms_in_name(file.name) if files[1:] else EVERY_PLATFORM
        with scan.leaving_out_errors(file.name, Origin(file)), scan.with_fields(platforms=platforms):
            scan.read(_reader(file), file)


def _reader(path: Path) -> Reader:
    name = path.name.lower()
    if is_lock(path):
        return read_lock
    if is_page(path):
        return read_page
    if name in ("setup.py", "setup.cfg"):
        return read_setup
    if why := why_unreadable(path):
        raise InputError(f"{shown(path)} cannot be read: {why}. Give its requirements as arguments.")
    if name.endswith((".yml", ".yaml")):
        return read_environment
    if name.endswith(".toml") or name == "pipfile":
        return read_toml
    if name.endswith((".sh", ".bash")):
        return read_script
    is_dockerfile = re.search("(docker|container)file", name) or path.parent.name.lower() == "dockerfiles"
    return read_dockerfile if is_dockerfile else read_requirements
