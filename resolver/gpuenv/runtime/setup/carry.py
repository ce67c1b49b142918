"""Carrying what the user added to an environment into the one that replaces it."""

import filecmp
import mmap
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Set, Tuple
from urllib.parse import quote

from ..errors import Exit, SetupError
from ..launch import output_of
from ..location import original_link, original_slot, slot_key, stable_path
from .contents import Contents, Package, canonical_name, listed_briefly
from .hard_links import LARGE_BYTES, LIBRARY

_FRAMEWORKS = ("torch", "pytorch", "tensorflow", "tensorflow-gpu", "jaxlib")
# The names of the frameworks' libraries, and the start of torch's C++ symbols.
_USES_FRAMEWORK = re.compile(rb"libtorch|libtensorflow_framework|_ZN3c10|_ZN2at\d")
_FOR_ONE_PYTHON = re.compile(rb"PyInit_")


def _frameworks(contents: Contents) -> Set[Tuple[str, ...]]:
    """Return every build of a framework that the environment has, the user's own too."""
    packages = (package for package in contents.installed + contents.added if package.name in _FRAMEWORKS)
    return {(package.record.name if package.is_conda else package.name, package.version) for package in packages}


def _project_of(link: Path) -> Path:
    return link.parent.parent if link.parent.name == ".gpuenv" else link.parent


def _has(library: Path, pattern: "re.Pattern[bytes]") -> bool:
    if not library.is_file() or not library.stat().st_size:
        return False
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return pattern.search(content) is not None


def is_equal(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and os.readlink(str(one)) == os.readlink(str(other))
    return one.is_file() and other.is_file() and (one.samefile(other) or filecmp.cmp(str(one), str(other), False))


class Carrier:
    """Copies from the `old` environment, which it never changes, into the `new` one, which is to become `link`."""

    def __init__(self, old: Contents, new: Contents, link: Path) -> None:
        self.old, self.new, self._link = old, new, link
        self._same_framework = _frameworks(old) == _frameworks(new)
        self._new_paths = self._path_changes(link)
        self._rewritten: Set[str] = set()

    def _path_changes(self, link: Path) -> Dict[bytes, bytes]:
        """Map each path that scripts and editable packages may name to what takes its place."""
        old_link, stable = original_link(self.old.prefix), stable_path(self.new.prefix)
        changes = {}
        if old_link:
            before, after = str(_project_of(old_link)), str(_project_of(link))
            changes = {before: after, f"file://{quote(before)}": f"file://{quote(after)}"} if before != "/" else {}
        for root in filter(None, (original_slot(self.old.prefix), stable_path(self.old.prefix), old_link)):
            changes[str(root)] = str(stable)
            changes[f"{root}/bin/{self.old.python}"] = f"{stable}/bin/python"
            changes[f"{root}/{self.old.site}"] = f"{stable}/{self.new.site}"
        return {os.fsencode(before): os.fsencode(after) for before, after in changes.items()}

    def _with_new_paths(self, text: bytes) -> bytes:
        longest_first = b"|".join(map(re.escape, sorted(self._new_paths, key=len, reverse=True)))
        return re.sub(rb"(?<![\w.])(?:%s)(?![^/\s'\":;])" % longest_first, lambda at: self._new_paths[at.group()], text)

    def _new_name(self, name: str) -> str:
        return self.new.site + name[len(self.old.site) :] if name.startswith(f"{self.old.site}/") else name

    def _why_unusable(self, libraries: Iterator[Path]) -> Optional[str]:
        """Return why these compiled files would not load in the new environment."""
        same_python = self.old.python == self.new.python
        for library in () if same_python and self._same_framework else libraries:
            if not same_python and ".abi3." not in library.name and _has(library, _FOR_ONE_PYTHON):
                return f"it is compiled for {self.old.python}"
            if not self._same_framework and _has(library, _USES_FRAMEWORK):
                return "it is compiled against another build of the framework"
        return None

    def _libraries(self, package: Package) -> Iterator[Path]:
        yield from (self.old.prefix / name for name in package.files if LIBRARY.search(name))
        if package.checkout and any(name.endswith((".pth", ".egg-link")) for name in package.files):
            # An editable package has them in its checkout: at the top, or in the packages that are there or in src.
            checkout = Path(os.fsdecode(self._with_new_paths(os.fsencode(str(package.checkout)))))
            for top in (checkout, checkout / "src"):
                yield from top.glob("*.so")
                yield from (path for marker in top.glob("*/__init__.py") for path in marker.parent.rglob("*.so"))

    def _obstacle(self, package: Package) -> Optional[str]:
        if package.is_conda:
            return "conda installed it, and such a package cannot be moved"
        locked = self.new.locked_counterpart(package)
        if locked:
            return f"it is your own build, and the lock has {locked}"
        for name in package.files:
            owner, target = self.new.owners.get(self._new_name(name)), self.new.prefix / self._new_name(name)
            if owner and not name.endswith(".pyc") and not is_equal(self.old.prefix / name, target):
                return f"its {name.replace(self.old.site + '/', '')} would overwrite that of {owner}"
        return self._why_unusable(self._libraries(package))

    def _can_carry_file(self, name: str) -> bool:
        """Return whether a file that the user saved or edited means the same in the new environment."""
        old_owner, new_owner = self.old.owners.get(name), self.new.owners.get(self._new_name(name))
        if old_owner:
            # An add-on is built again for one lock only when it no longer loads, and the edit may be the reason.
            is_repair = old_owner.name in self.old.built and slot_key(self.old.prefix) == slot_key(self.new.prefix)
            if not new_owner or is_repair or LIBRARY.search(name):
                return False
            return (str(old_owner), old_owner.files[name]) == (str(new_owner), new_owner.files[self._new_name(name)])
        if os.path.lexists(str(self.new.prefix / self._new_name(name))):
            return False
        # The folder of a package that is gone would still be importable.
        parts = Path(name).relative_to(self.old.site).parts if name.startswith(f"{self.old.site}/") else ()
        if len(parts) > 1 and not (self.new.prefix / self.new.site / parts[0]).exists():
            folder = f"{self.old.site}/{parts[0]}/"
            if any(listed.startswith(folder) for listed in self.old.owners):
                return False
        return not (LIBRARY.search(name) and self._why_unusable(iter([self.old.prefix / name])))

    def _copy(self, name: str) -> None:
        source, target = self.old.prefix / name, self.new.prefix / self._new_name(name)
        if not (source.is_symlink() or source.is_file()) or "__pycache__" in source.parts or is_equal(source, target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(str(target)):
            target.unlink()
        if source.is_symlink():
            os.symlink(self._with_new_paths(os.readlink(os.fsencode(str(source)))), os.fsencode(str(target)))
            return
        is_large = source.stat().st_size >= LARGE_BYTES
        if is_large and name not in self.old.owners and self.old.prefix.parent == self.new.prefix.parent:
            with suppress(OSError):
                os.link(str(source), str(target))
                return
        shutil.copy2(str(source), str(target))
        if not is_large and re.match(r"bin/|etc/|share/jupyter/|.*(\.pth|\.egg-link|_url\.json|_finder\.py)$", name):
            text = source.read_bytes()
            if b"\0" not in text and self._with_new_paths(text) != text:
                target.unlink()
                target.write_bytes(self._with_new_paths(text))
                shutil.copystat(str(source), str(target))
                self._rewritten.add(name)

    def _unmet_requirements(self, packages: List[Package]) -> List[str]:
        command = [str(self.new.prefix / "bin/python"), "-I", "-m", "pip", "--isolated", "check"]
        lines = output_of(command, stderr=subprocess.DEVNULL)[1].splitlines()
        names = {package.name for package in packages}
        return [line for line in lines if canonical_name(line.partition(" ")[0]) in names]

    def carry(self) -> List[str]:
        """Copy what the user added, and return notes on it. Nothing is copied if a package would be lost."""
        packages, notes = [], []
        # Those that the user asked for by name come before what they brought with them.
        for package in sorted(self.old.added, key=lambda added: not added.record.with_name("REQUESTED").exists()):
            locked = self.new.locked_counterpart(package)
            if not (locked and package.is_published):
                packages.append(package)
            elif package.version != locked.version:
                notes.append(f"{package}, installed by hand, gave way to the lock's {locked.version}.")
        obstacles = [f"\n  {package}: {why}" for package, why in zip(packages, map(self._obstacle, packages)) if why]
        if obstacles:
            raise SetupError(
                Exit.BAD_INPUT,
                f"{self._link} was left as it is. These were installed in it by hand, and cannot be carried over:"
                f"{''.join(obstacles)}\n"
                "Add them to the lock or uninstall them. To go on without them, install with --force.",
            )
        for package in packages:
            for name in package.files:
                self._copy(name)
        # With its new first line a script no longer matches its RECORD, but that is no edit of the user's.
        self.new.add_generated(list(map(self._new_name, self._rewritten)))
        carried, left = self._carry_files({name for package in packages for name in package.files})
        if packages:
            notes.append(f"Carried over what was added by hand: {listed_briefly(list(map(str, packages)))}.")
        if carried:
            notes.append(f"Carried over the files that you saved or edited: {listed_briefly(carried)}.")
        notes += self._unmet_requirements(packages) if packages else []
        if left:
            where = f"are still in {self.old.prefix}: {listed_briefly(left)}"
            notes.append(f"Files that you saved or edited do not fit the new packages, and {where}.")
        return notes

    def _carry_files(self, done: Set[str]) -> Tuple[List[str], List[str]]:
        """Copy the user's own files. Return those that were carried over, and those that stay behind."""
        carried, left = [], []
        for name in self.old.users_files():
            target = self.new.prefix / self._new_name(name)
            if name in done or is_equal(self.old.prefix / name, target):
                continue
            if not self._can_carry_file(name):
                left.append(name)
                continue
            self._copy(name)
            carried.append(name)
            if name in self.old.owners and not target.is_symlink():
                # An edit is known by being newer than its package.
                target.touch()
        return carried, left


def notes_on_dropped(old: Contents) -> List[str]:
    """Return the sentence for an environment that is made afresh, if the old one held anything of the user's."""
    files = old.users_files()
    names = [*sorted(map(str, old.added)), *([listed_briefly(files)] if files else [])]
    return [f"It was made without what was added by hand: {', '.join(names)}. See {old.prefix}."] if names else []
