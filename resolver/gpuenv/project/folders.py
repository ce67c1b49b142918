"""Which files of a folder are read, and which others hold requirements and so are named as left out."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.files import MARK, read_text
from gpuenv.model.origin import Origin, shown
from gpuenv.project.machines import is_for_another_machine
from gpuenv.project.scan import MAX_BYTES, Kind, Scan
from gpuenv.project.shell.commands import INSTALLS

_ENVIRONMENT = r"(?m)^(dependencies|pip)\s*:"
_DOCKERFILE = r"(?im)^\s*FROM\s+\S+\s*(\S+\s*)?(AS\s+\S+\s*)?(#.*)?$"
_PINS = r"(?m)\A(?:(?:[#-].*|[ \t]*)\n)*[\w.-]+ ?[=>~]= ?\d"
_PINNED_INSTALL = r"(?m)\b(pip[\d.]*|conda|mamba) (install|create)\b.{0,500}\w(=|[>~]=)=?\d"
# `install_deps.sh` sets up the project. `install_docs.sh` does something else.
_SCRIPT_WORDS = r"install|setup|create|prepare|env(ironment)?|deps|dependencies|requirements|conda|pip|gpu|cuda|linux"

# A path within the folder, and what such a file must hold. Where two files disagree, the earlier one here wins.
_READ = (
    (r"environment\.ya?ml", ""),
    (r"requirements?\.txt", ""),
    (r"pyproject\.toml|pixi\.toml|pipfile", ""),
    (r"(environment|env\b|env_|conda(?!-lock))[^/]*\.ya?ml|[^/]*[-_]env(ironment)?\.ya?ml", _ENVIRONMENT),
    (r"(requirements?[^/]*|[^/]*[-_.]requirements|requirements/[^/]*)\.(txt|in|pip)", ""),
    (r"(docker/)?(docker|container)file", ""),
    (r"(docker/)?((docker|container)file[._-][^/]*|[^/]*\.dockerfile)(?<!\.md)", _DOCKERFILE),
    (rf"(scripts/)?(({_SCRIPT_WORDS})[-_.]?)+\.(ba)?sh", INSTALLS.pattern),
)
# These are read if the folder has none of those.
_READ_OTHERWISE = ((r"[^/]*\.ya?ml", _ENVIRONMENT), (r"[^/]*\.txt", _PINS), (r"[^/]*\.(ba)?sh", INSTALLS.pattern))
_LOCK = "it is another tool's lock, and gpuenv solves from what the project asks for"
_UNREADABLE = (
    (r"setup\.py", "", "it is code, which gpuenv does not run"),
    (r"setup\.cfg|tox\.ini|uv\.toml", r"_requires?\b|-dependencies|(?m:^deps)", "gpuenv has no reader for it"),
    (r"(poetry|uv|pdm|pixi|pipfile)\.lock|pylock(\..*)?\.toml|.*conda-lock\.ya?ml", "", _LOCK),
    (r"\.python-version|runtime\.txt", r"\d", "gpuenv does not take its Python from there; pass --python"),
    (r"(meta|recipe|cog)\.ya?ml", r"requirements|python_packages", "gpuenv has no reader for it"),
    (
        r"makefile|justfile|singularity.*|.*\.(def|md|rst|bat|ps1|ipynb)",
        _PINNED_INSTALL,
        "gpuenv has no reader for its install commands",
    ),
)
_NOT_SEARCHED = re.compile(r"\.(?!devcontainer).*|node_modules|site-packages|__pycache__|.*\.egg-info")
_UNREAD_SHOWN = 8
# A project's folder may hold a data set.
_DEPTH, _MOST_FOLDERS, _MOST_ENTRIES = 2, 300, 1000


def files_to_read(folder: Path) -> list[Path]:
    names = _files_in(folder)
    for rules in (_READ, _READ_OTHERWISE):
        found = [path for rule in rules for name, path in names.items() if _is_match(name, path, *rule)]
        if found := list(dict.fromkeys(found)):
            return [path for path in found if not is_for_another_machine(path.name)] or found
    unread = sorted(_files_with_requirements(folder), key=lambda found: (not found[2], len(found[0].parts)))
    lines = [
        f"\n  {shown(path)} is not read: {why}" + (f"; {flag} reads it." if flag else ".")
        for path, why, flag in unread[:_UNREAD_SHOWN]
    ]
    raise InputError(
        f"{shown(folder)} has no requirements*.txt, environment.yml, pyproject.toml, pixi.toml, Pipfile, Dockerfile "
        f"or install script.{''.join(lines)}"
    )


def why_unreadable(path: Path) -> str | None:
    return next((why for pattern, _, why in _UNREADABLE if re.fullmatch(pattern, path.name.lower())), None)


def report_unread(scan: Scan, folder: Path) -> None:
    read = {path.resolve() for path in scan.files}
    for path, why, flag in _files_with_requirements(folder):
        if path.resolve() not in read:
            scan.add(Kind.UNUSED, path.relative_to(folder).as_posix(), Origin(path), why, flag=flag)


def _files_with_requirements(folder: Path) -> Iterator[tuple[Path, str, str | None]]:
    """Yield each file that holds requirements, why it is not read by default, and the flag that reads it, if any."""
    for name, path in _files_in(folder).items():
        base, is_below, flag = path.name.lower(), "/" in name, f"--from {shlex.quote(shown(path))}"
        unreadable = [why for *rule, why in _UNREADABLE if _is_match(base, path, *rule)]
        if unreadable and (not is_below or "install" in base or base.startswith("setup.")):
            yield path, unreadable[0], None
        elif any(_is_match(name, path, *rule) for rule in _READ):
            yield path, "by its name it is for another kind of machine", flag
        elif is_below and any(_is_match(base, path, *rule) for rule in _READ):
            yield path, "it is in a subfolder", flag
        elif name.count("/") < _DEPTH and any(_is_match(base, path, *rule) for rule in _READ_OTHERWISE):
            yield path, "its name does not say that it is the project's list of requirements", flag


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
            path = current / entry.name
            if os.path.isfile(path):
                files[path.relative_to(folder).as_posix().lower()] = path
            elif len(path.relative_to(folder).parts) <= _DEPTH and not _NOT_SEARCHED.fullmatch(entry.name):
                pending.append(path)
    return dict(sorted(files.items(), key=lambda item: item[1]))
