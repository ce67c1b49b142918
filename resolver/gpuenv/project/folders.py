"""Which files of a folder are read, and which others hold requirements and so are named as left out."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import islice
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.files import MARK, read_text
from gpuenv.model.origin import Origin, shown
from gpuenv.project.checkout import BUILD_FILES, is_package
from gpuenv.project.history import last_commit_day
from gpuenv.project.machines import is_for_another_machine
from gpuenv.project.scan import MAX_BYTES, Kind, Scan, is_lock, is_page
from gpuenv.project.shell.commands import INSTALLS
from gpuenv.tables import settings

_ENVIRONMENT = r"(?m)^(dependencies|pip)\s*:"
_DOCKERFILE = r"(?im)^\s*FROM\s+\S+\s*(\S+\s*)?(AS\s+\S+\s*)?(#.*)?$"
_PINS = r"(?m)\A(?:(?:[#-].*|[ \t]*)\n)*[\w.-]+ ?[=>~]= ?\d"
_PINNED_INSTALL = r"(?m)\b(pip[\d.]*|conda|mamba) (install|create)\b.{0,500}\w(=|[>~]=)=?\d"
# `install_deps.sh` sets up the project. `install_docs.sh` does something else.
_SCRIPT_WORDS = r"install|setup|create|prepare|env(ironment)?|deps|dependencies|requirements|conda|pip|gpu|cuda|linux"

# Each rule is a path within the folder, and what such a file must hold.
_ENVIRONMENTS = (r"(environment|env\b|env_|conda(?!-lock))[^/]*\.ya?ml|[^/]*[-_]env(ironment)?\.ya?ml", _ENVIRONMENT)
_REQUIREMENTS = (r"(requirements?[^/]*|[^/]*[-_.]requirements|requirements/[^/]*)\.(txt|in|pip)", "")
_LISTS = (_ENVIRONMENTS, _REQUIREMENTS, (r"pixi\.toml|pipfile", ""))
_USUAL_DOCKERFILES = (
    (r"(docker/)?(docker|container)file", ""),
    (r"(docker/)?((docker|container)file[._-][^/]*|[^/]*\.dockerfile)(?<!\.md)", _DOCKERFILE),
)
_OTHER_DOCKERFILE = (
    r"(((\.?docker|\.devcontainer|container|build|env)[^/]*/([^/]+/)?)?[^/]*(docker|container)file[^/]*"
    r"|dockerfiles/[^/]+)(?<!\.md)(?<!ignore)",
    _DOCKERFILE,
)
_SETUP = (r"setup\.(py|cfg)", "install_requires")
# Of two files that disagree and are equally recent, the earlier one here wins.
_READ = (
    (r"environment\.ya?ml", ""),
    (r"requirements?\.txt", ""),
    (r"pyproject\.toml|pixi\.toml|pipfile", ""),
    _ENVIRONMENTS,
    _REQUIREMENTS,
    *_USUAL_DOCKERFILES,
    (rf"(scripts/)?(({_SCRIPT_WORDS})[-_.]?)+\.(ba)?sh", INSTALLS.pattern),
)
_README = r"readme([-_.]en)?(\.\w+)?"
_TRANSLATION = re.compile(r"readme[-_.][a-z]{2}([-_][a-z]{2})?\.\w+")
_DOCS = r"(docs?/((source|src|en|user[-_]guide|get(ting)?[-_]started)/)?)"
_WHOLE_PAGE = r"(\d+[-_.])?(install(ation|ing)?|setup|requirements|env(ironment)?)([-_](guide|linux|instructions))?"
_INSTALL_PAGE = rf"({_WHOLE_PAGE}|get(ting)?[-_]?started|quick[-_]?start)(\.\w+)?"
_USAGE_PAGE = r"(readme|index|usage|train(ing)?|infer(ence)?)\.\w+"
# These are read if the folder has none of those.
_READ_OTHERWISE = ((r"[^/]*\.ya?ml", _ENVIRONMENT), (r"[^/]*\.txt", _PINS), (r"[^/]*\.(ba)?sh", INSTALLS.pattern))
_LOCK = "it is another tool's lock, for which gpuenv has no reader"
_UNREADABLE = (
    (r"tox\.ini|uv\.toml", r"_requires?\b|-dependencies|(?m:^deps)", "gpuenv has no reader for it"),
    (r"pylock(\..*)?\.toml|.*conda-lock\.ya?ml", "", _LOCK),
    (r"\.python-version|runtime\.txt", r"\d", "gpuenv does not take its Python from there; pass --python"),
    (r"(meta|recipe|cog)\.ya?ml", r"requirements|python_packages", "gpuenv has no reader for it"),
    (
        r"makefile|justfile|singularity.*|.*\.(def|bat|ps1|ipynb)",
        _PINNED_INSTALL,
        "gpuenv has no reader for its install commands",
    ),
)
# No rule above is for these, and most of a large project's files are among them.
_CODE_AND_DATA = re.compile(
    r"(?i)(?!setup\.py$).*\.(py[cix]?|c|cc|cpp|cuh?|h|hpp|js|json|csv|npy|npz|jpe?g|png|wav|xml)"
)
_NOT_SEARCHED = re.compile(r"\.(?!devcontainer|docker$).*|node_modules|site-packages|__pycache__|.*\.egg-info")
_UNREAD_SHOWN, _MOST_PACKAGES = 8, 4
# A project's folder may hold a data set.
_DEPTH, _MOST_FOLDERS, _MOST_ENTRIES = 2, 300, 1000


class Folder:
    """A project's folder, and the files in it that say what the project needs."""

    def __init__(self, path: Path) -> None:
        self.path, self._names = path, _files_in(path)

    def _matching(self, *rules: tuple[str, str]) -> list[Path]:
        found = (path for rule in rules for name, path in self._names.items() if _is_match(name, path, *rule))
        return list(dict.fromkeys(found))

    def lists(self, *, by_name_only: bool = False) -> list[Path]:
        """Return the files that are there to state requirements, Dockerfiles and install scripts among them."""
        found = self._matching(*_READ) or ([] if by_name_only else self._matching(*_READ_OTHERWISE))
        return [path for path in found if not is_for_another_machine(path.name)] or found

    def setup_files(self) -> list[Path]:
        return self._matching((r"setup\.(cfg|py)", ""))

    def locks(self, scan: Scan) -> list[Path]:
        """Return the most recent lock of this folder, or else of a folder below it whose build files were read."""
        folders = {self.path.resolve(), *(path.parent.resolve() for path in scan.files if path.name in BUILD_FILES)}
        locks = [path for path in self._names.values() if is_lock(path) and path.parent.resolve() in folders]
        # A project that has moved to another tool may have kept the old lock.
        return sorted(locks, key=lambda lock: (-len(lock.parts), last_commit_day(lock) or date.max))[-1:]

    def other_dockerfile(self, scan: Scan) -> list[Path]:
        """Return the Dockerfile with a less usual name or place that suits best, unless one has been read."""
        if set(self._matching(*_USUAL_DOCKERFILES)) & set(scan.files):
            return []
        names = {path: path.relative_to(self.path).as_posix() for path in self._matching(_OTHER_DOCKERFILE)}
        suiting = [
            p for p, name in names.items() if not is_for_another_machine(name) and not is_side_folder(Path(name))
        ]
        return sorted(suiting, key=lambda path: not re.search("(?i)gpu|cuda|nvidia", names[path]))[:1]

    def pages(self) -> list[Path]:
        """Return the README, and the pages on installing and running."""
        found = self._matching((_README, ""), (rf"{_DOCS}?{_INSTALL_PAGE}", ""), (_DOCS + _USAGE_PAGE, ""))
        return [path for path in found if is_page(path) and not is_for_another_machine(path.stem)]

    def files_that_ask(self, scan: Scan) -> set[Path]:
        """Return the folder's files that have asked for a package so far."""
        paths = {line.origin.path for line in scan.lines if line.asks_for_package}
        return {path for path in paths if path.parent.resolve().is_relative_to(self.path.resolve())}

    def main_subfolders(self, scan: Scan) -> list[Path]:
        """Return the subfolders that hold the project itself, if no file but a page has said what it needs."""
        asking = self.files_that_ask(scan)
        if not all(map(is_page, asking)):
            return []
        below = [p for p in self._names.values() if p.parent != self.path]
        below = [p for p in below if not is_side_folder(p.parent.relative_to(self.path)) and not _is_cloned(p.parent)]
        lists = [p.parent for p in below if any(_is_match(p.name.lower(), p, *rule) for rule in _LISTS)]
        # Beside a page that says what is needed, a package in a subfolder is an extra.
        packages = [p.parent for p in below if p.name in BUILD_FILES and not asking and is_package(p.parent)]
        depth = min((len(path.parts) for path in (*lists, *packages)), default=0)
        found = [path for path in dict.fromkeys((*lists, *packages)) if len(path.parts) == depth]
        assert scan.checkout
        named = [p for p in found if scan.checkout.is_named(p.name) or p.name.lower() in _known("main_folders")]
        are_parts = len(found) == 1 or (set(found) <= set(packages) and len(found) <= _MOST_PACKAGES)
        return found if are_parts else named[:1]

    def nothing_to_read(self, scan: Scan) -> InputError:
        unread = sorted(self._files_with_requirements(), key=lambda found: (not found[2], len(found[0].parts)))
        lines = [
            f"{shown(path)} is not read: {why}" + (f"; {flag} reads it." if flag else ".")
            for path, why, flag in unread
            if path not in scan.files
        ]
        lines += [f"{line.text} ({line.origin}) is left out: {line.why}." for line in scan.lines if line.why]
        return InputError(
            f"{shown(self.path)} has no requirements*.txt, environment.yml, pyproject.toml, pixi.toml, Pipfile, "
            "Dockerfile or install script, and no setup.py or README that says what to install."
            + "".join(f"\n  {line}" for line in lines[:_UNREAD_SHOWN])
        )

    def report_unread(self, scan: Scan) -> None:
        read = {path.resolve() for path in scan.files}
        for path, why, flag in self._files_with_requirements():
            if path.resolve() not in read:
                scan.add(Kind.UNUSED, path.relative_to(self.path).as_posix(), Origin(path), why, flag=flag)

    def _files_with_requirements(self) -> Iterator[tuple[Path, str, str | None]]:
        """Yield each file that holds requirements, why it is not read by default, and any flag that reads it."""
        for name, path in self._names.items():
            base, is_below, flag = path.name.lower(), "/" in name, f"--from {shlex.quote(shown(path))}"
            is_prominent = not is_below or "install" in base
            unreadable = [why for *rule, why in _UNREADABLE if _is_match(base, path, *rule)]
            if unreadable and is_prominent:
                yield path, unreadable[0], None
            elif is_page(path):
                if is_prominent and _is_match(base, path, ".*", _PINNED_INSTALL) and not _TRANSLATION.fullmatch(base):
                    yield path, "it is not among the project's main pages", flag
            elif is_lock(path) and not is_below:
                yield path, "another lock is more recent", flag
            elif any(_is_match(name, path, *rule) for rule in _READ):
                yield path, "by its name it is for another kind of machine", flag
            elif is_below and any(_is_match(base, path, *rule) for rule in (*_READ, _SETUP)):
                yield path, "it is in a subfolder", flag
            elif _is_match(name, path, *_OTHER_DOCKERFILE):
                yield path, "it is not the project's main Dockerfile", flag
            elif name.count("/") < _DEPTH and any(_is_match(base, path, *rule) for rule in _READ_OTHERWISE):
                yield path, "its name does not say that it is the project's list of requirements", flag


def why_unreadable(path: Path) -> str | None:
    return next((why for pattern, _, why in _UNREADABLE if re.fullmatch(pattern, path.name.lower())), None)


def is_install_page(path: Path) -> bool:
    """Return whether by its name all of a page is about installing."""
    return bool(re.fullmatch(_WHOLE_PAGE + r"(\.\w+)?", path.name.lower()))


def is_side_folder(path: Path) -> bool:
    """Return whether a path within a project leads through its documentation, examples or copies of others' code."""
    return bool(re.search(rf"(?<![a-z])({'|'.join(_known('side_folders'))})(?![a-z])", path.as_posix().lower()))


def _known(key: str) -> list[str]:
    return list(settings("projects")[key])


def _is_cloned(folder: Path) -> bool:
    """Return whether a folder is a repository of its own, such as a submodule."""
    return os.path.exists(folder / ".git")


def _is_match(name: str, path: Path, pattern: str, content: str) -> bool:
    """Return whether the file's name and text match the patterns, and gpuenv did not write it."""
    if not re.fullmatch(pattern, name):
        return False
    try:
        if path.stat().st_size > MAX_BYTES // 4:
            return not content
        text = "\n".join(read_text(path, "project file").splitlines())
    except (OSError, InputError):
        return not content
    return MARK not in text[:200] and bool(re.search(content, text))


def _files_in(folder: Path) -> dict[str, Path]:
    """Return a folder's files by their relative paths in lower case, skipping environments and hidden folders."""
    files, pending = {}, [folder]
    for current in islice(pending, _MOST_FOLDERS):
        entries = []
        with suppress(OSError), os.scandir(current) as listing:
            entries = sorted(islice(listing, None if current == folder else _MOST_ENTRIES), key=lambda e: e.name)
        if current != folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            continue
        for entry in entries:
            if _CODE_AND_DATA.fullmatch(entry.name):
                continue
            path = current / entry.name
            if os.path.isfile(path):
                files[path.relative_to(folder).as_posix().lower()] = path
            elif len(path.relative_to(folder).parts) <= _DEPTH and not _NOT_SEARCHED.fullmatch(entry.name):
                pending.append(path)
    return dict(sorted(files.items(), key=lambda item: item[1]))
