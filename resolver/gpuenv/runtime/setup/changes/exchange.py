"""Taking some wheels out of a finished environment and putting others in, all or nothing.

The new files are made ready in a work folder inside the environment, so that only renames are left to do.
"""

import os
import re
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Set

from ...location import site_packages, write_record
from ..contents import Package, canonical_name, conda_package, is_edited, python_package
from ..loader import is_for_loader
from ..removal import is_in_use, is_on_local_disk
from .journal import journal, startup_line, undo

_RECORDS, _WORK = "share/gpuenv", "exchange-"
# Python reads .pth files in the order of their names, and those of packages may import what is being moved.
_STARTUP = "0-gpuenv-exchange.pth"
_METADATA = re.compile(r"\.(dist-info|egg-info|egg-link|egg)$")
_REQUIREMENT = re.compile(rb"^Requires-Dist: *([\w.-]+)", re.MULTILINE)


class NotInPlaceError(Exception):
    """The change needs a new environment, for the reason that the message gives. Nothing has been changed."""


def undo_unfinished(slot: Path) -> None:
    """Take back an exchange that did not reach its end, and delete what any exchange has left."""
    folders = list((slot / _RECORDS).glob(f"{_WORK}*"))
    for folder in folders:
        undo(str(folder))
    if folders:
        with suppress(FileNotFoundError):
            (site_packages(slot) / _STARTUP).unlink()
    for folder in folders:
        shutil.rmtree(str(folder), ignore_errors=True)


@contextmanager
def exchanging(slot: Path) -> Iterator["Exchange"]:
    try:
        # A name is not used again, since a uv that outlived a killed install may still write there.
        yield Exchange(slot, Path(tempfile.mkdtemp(prefix=_WORK, dir=str(slot / _RECORDS))))
    finally:
        undo_unfinished(slot)


def _metadata_by_name(site: Path) -> Dict[str, List[Path]]:
    found: Dict[str, List[Path]] = {}
    for name in filter(_METADATA.search, os.listdir(str(site))):
        found.setdefault(canonical_name(_METADATA.sub("", name).partition("-")[0]), []).append(site / name)
    return found


def _folders_of(names: Collection[str]) -> Set[str]:
    return {str(parent) for folder in set(map(os.path.dirname, names)) for parent in Path(folder, "file").parents}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class Exchange:
    """Names of files are given from the prefix. The new wheels are to be installed with `staged` as their prefix."""

    def __init__(self, slot: Path, work: Path) -> None:
        self.slot, self.staged, self._work = slot, work / "new", work
        # The Pythons of other users have to reach the journal.
        shutil.copymode(str(work.parent), str(work))
        self.staged.mkdir()
        self.site = str(site_packages(slot).relative_to(slot))
        self._metadata = _metadata_by_name(slot / self.site)
        self._leaving: Set[str] = set()
        """The names of the packages that go."""
        self._outgoing: Set[str] = set()
        """The files and the whole folders that go."""

    def take_out(self, names: Collection[str], known: Collection[str]) -> None:
        """Plan the removal of wheels. `known` are the names of all that gpuenv put into site-packages."""
        if not names:
            return
        if not is_on_local_disk(self.slot):
            raise NotInPlaceError("a job on another machine may be using it")
        if any(len(self._metadata.get(name, ())) != 1 for name in names):
            raise NotInPlaceError("a package that goes is not there once")
        self._leaving = set(names)
        packages = [python_package(self._metadata[name][0], self.slot) for name in names]
        for package in packages:
            self._check_as_installed(package)
        files = {name for package in packages for name in package.files}
        self._check_not_shared(files)
        self._check_not_required(known)
        self._outgoing = set(self._removals(".", files, _folders_of(files)))

    def _check_as_installed(self, package: Package) -> None:
        _check_ordinary(package, self.site)
        for name in package.files:
            path = self.slot / name
            is_metadata = ".dist-info/" in name
            if package.checkout or not path.is_file() or (not is_metadata and is_edited(self.slot, package, name)):
                raise NotInPlaceError(f"{package} was changed by hand")

    def _check_not_shared(self, files: Set[str]) -> None:
        """Raise if a package that stays lists one of the files. Only the records that may do so are parsed."""
        in_site = {name[len(self.site) + 1 :] for name in files if name.startswith(f"{self.site}/")}
        tops = {"".join(name.partition("/")[:2]) for name in in_site if ".dist-info/" not in name}
        others = {name for name in files if not name.startswith(f"{self.site}/")}
        in_wheels = [f"\n{top}" for top in tops] + [f"../{name}" for name in others]
        in_conda = [f"site-packages/{top}" for top in tops] + [f'"{name}"' for name in others]
        staying = [info for name, infos in self._metadata.items() if name not in self._leaving for info in infos]
        suspects = [python_package(info, self.slot) for info in staying if _mentions(info / "RECORD", in_wheels)]
        suspects += [conda_package(path) for path in self.slot.glob("conda-meta/*.json") if _mentions(path, in_conda)]
        for package in suspects:
            if files & package.files.keys():
                raise NotInPlaceError(f"{package} has files of a package that goes")

    def _check_not_required(self, known: Collection[str]) -> None:
        for info in (info for name, infos in self._metadata.items() if name not in known for info in infos):
            if _content(info / "INSTALLER").strip() in (b"pip", b"uv"):
                required = {canonical_name(name.decode()) for name in _REQUIREMENT.findall(_content(info / "METADATA"))}
                if required & self._leaving:
                    raise NotInPlaceError(f"{info.stem}, which was added by hand, needs a package that goes")

    def _removals(self, folder: str, files: Set[str], folders: Set[str]) -> List[str]:
        """Return the fewest paths that cover those of the files that are in a folder, and their bytecode."""
        going, stays = [], False
        parent, base = os.path.split(folder)
        for entry in os.scandir(str(self.slot / folder)):
            name = entry.name if folder == "." else f"{folder}/{entry.name}"
            is_compiled = base == "__pycache__" and f"{parent}/{entry.name.partition('.')[0]}.py" in files
            if name in files or is_compiled:
                below = [name]
            elif name in folders and entry.is_symlink():
                raise NotInPlaceError(f"{name} has become a link")
            elif name in folders or (entry.name == "__pycache__" and entry.is_dir(follow_symlinks=False)):
                below = self._removals(name, files, folders)
            else:
                below = []
            going += below
            stays = stays or below != [name]
        if stays and f"{folder}/__init__.py" in files:
            # The folder would still be importable.
            raise NotInPlaceError(f"{folder} holds files that are not its package's")
        return going if stays else [folder]

    def check_absent(self, names: Collection[str]) -> None:
        for name in sorted(self._metadata.keys() & set(names) - self._leaving):
            raise NotInPlaceError(f"it has another {name}")

    def staged_packages(self) -> List[Package]:
        """Return the wheels that have been staged, if they may go into the environment as they are."""
        infos = [info for infos in _metadata_by_name(self.staged / self.site).values() for info in infos]
        packages = [python_package(info, self.staged) for info in infos]
        for package in packages:
            _check_ordinary(package, self.site)
        return packages

    def _additions(self, folder: Path) -> Iterator[str]:
        for name in (folder / name for name in sorted(os.listdir(str(self.staged / folder)))):
            if str(name) in self._outgoing or not os.path.lexists(str(self.slot / name)):
                yield str(name)
            elif _is_folder(self.slot / name) and _is_folder(self.staged / name):
                yield from self._additions(name)
            elif folder.name == "__pycache__":
                self._outgoing.add(str(name))
                yield str(name)
            else:
                raise NotInPlaceError(f"it has another {name}")

    def commit(self, records: Dict[Path, str]) -> None:
        """Make the change, and with it replace these of gpuenv's records."""
        incoming = list(self._additions(Path()))
        leaving = sorted(self._outgoing)
        renames = [(self.slot / name, self._work / f"old-{number}") for number, name in enumerate(leaving)]
        renames += [(self.staged / name, self.slot / name) for name in incoming]
        for name, text in records.items():
            path, draft = self.slot / name, self._work / name.name
            write_record(draft, text)
            # A library counts as edited if it is newer than the copy of the lock.
            shutil.copystat(str(path), str(draft))
            renames += [(path, self._work / f"old-{name.name}"), (draft, path)]
        with journal(str(self._work), [(str(old), str(new)) for old, new in renames]):
            # On a network file system, a Python of another machine might not see that the journal is held.
            if is_on_local_disk(self.slot):
                write_record(self._work / _STARTUP, startup_line(str(self._work)))
                (self._work / _STARTUP).rename(self.slot / self.site / _STARTUP)
            if self._leaving and is_in_use(self.slot):
                raise NotInPlaceError("a process is using it")
            for source, target in renames:
                os.rename(str(source), str(target))


def _check_ordinary(package: Package, site: str) -> None:
    """Raise if a wheel has a part in activation or in compiling, for which only a whole install makes the settings."""
    for name in package.files:
        if name.startswith(("etc/conda/", "include/")) or is_for_loader(name, site):
            raise NotInPlaceError(f"{package} has {name}")


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _mentions(record: Path, texts: Collection[str]) -> bool:
    content = b"\n" + _content(record)
    return any(os.fsencode(text) in content for text in texts)
