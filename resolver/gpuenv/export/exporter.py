"""The formats of `gpuenv export`, and writing them."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.pylock import is_valid_pylock_path

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.export.formats.container import IGNORE_NAME, render_apptainer, render_dockerfile, render_dockerignore
from gpuenv.export.formats.environment import export_environment
from gpuenv.export.formats.explicit import render_explicit
from gpuenv.export.formats.pixi import render_pixi
from gpuenv.export.formats.pylock import render_pylock
from gpuenv.export.formats.requirements import render_requirements
from gpuenv.export.outputs import stamped, why_irreplaceable
from gpuenv.export.rendering import Export
from gpuenv.export.setup_script.script import SCRIPT_NAME, render_script
from gpuenv.files import LOCK_NAME, read_text, write_together
from gpuenv.lock.lock import Lock
from gpuenv.lock.platform import PlatformLock

FORMATS: dict[str, Callable[[Lock, Path], Export]] = {
    "script": render_script,
    "dockerfile": render_dockerfile,
    "apptainer": render_apptainer,
    "explicit": lambda lock, _: render_explicit(lock),
    "requirements": lambda lock, _: render_requirements(lock),
    "pylock": lambda lock, _: render_pylock(lock),
    "pixi": lambda lock, _: render_pixi(lock),
    "environment": lambda lock, _: export_environment(lock),
}
BUNDLE = "bundle"
"""The one format that is no text. gpuenv.bundle writes it."""
NEED_SCRIPT = ("dockerfile", "apptainer")


@dataclass(frozen=True)
class Written:
    paths: tuple[Path, ...]
    notes: tuple[str, ...]


def without_private_parts(lock: Lock) -> Lock:
    """Return the lock without the project's file names, and without any credentials that a person wrote into it."""

    def bare(url: str) -> str:
        # In PyPI's /t/torch/ there is no token.
        return url if is_pypi_file(url) or not url.startswith(("http", "git+http")) else redact(url)

    def bare_part(part: PlatformLock) -> PlatformLock:
        return replace(
            part,
            packages=tuple(replace(package, url=bare(package.url)) for package in part.packages),
            source_builds=tuple(replace(source, location=bare(source.location)) for source in part.source_builds),
        )

    return replace(
        lock,
        platforms=tuple(map(bare_part, lock.platforms)),
        # An export stands apart from the project's files, so it does not name them.
        brief=None,
        channels=tuple(map(bare, lock.channels)),
    )


def check_format(format: str) -> None:
    if format not in (*FORMATS, BUNDLE):
        raise InputError(f"There is no format {format!r}. Choose from {', '.join([*FORMATS, BUNDLE])}.")


def render_export(lock: Lock, format: str, folder: Path | str = ".") -> Export:
    """Return the lock in one of FORMATS, as a file in that folder."""
    check_format(format)
    if format == BUNDLE:
        raise InputError("A bundle cannot be printed. Name its file, as in: gpuenv export bundle -o env.tar")
    export = FORMATS[format](without_private_parts(lock), Path(folder))
    return replace(export, text=stamped(export.text))


def check_path(path: Path) -> None:
    if path.resolve().name == LOCK_NAME:
        raise InputError(f"{path} is where a lock goes. Choose another file with -o.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Name one with -o.")
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise InputError(f"{path} cannot be made: {blocker} is a file.")


def write_export(lock: Lock, format: str, path: Path | str, *, force: bool = False) -> Written:
    """Write the file, and beside a container file the setup.sh that it runs. Both change, or neither.

    `force` is for the file that is named. It never replaces a setup.sh that is somebody's work.
    """
    path = Path(path)
    exports = {path: render_export(lock, format, path.parent)}
    if format == "pylock" and not is_valid_pylock_path(path):
        raise InputError(f"pip and uv read this format only as pylock.toml or pylock.NAME.toml, not {path.name}.")
    check_path(path)
    problems = []
    if not force and (reason := why_irreplaceable(path)):
        problems.append(f"{reason} Choose another place with -o, or replace it with --force.")
    if format in NEED_SCRIPT:
        script = path.with_name(SCRIPT_NAME)
        if path == script:
            raise InputError(f"{path} is the script that the container file runs. Choose another file with -o.")
        check_path(script)
        exports[script] = render_export(lock, "script", path.parent)
        if reason := why_irreplaceable(script):
            problems.append(
                f"{reason} The container file needs gpuenv's there. Choose another folder with -o, "
                f"or replace it first with: gpuenv export script -o {shlex.quote(str(script))} --force"
            )
    if problems:
        raise InputError("\n".join(problems))
    notes, ignore_file = exports[path].notes, path.with_name(IGNORE_NAME)
    if format == "dockerfile" and path != ignore_file and (ignoring := render_dockerignore(lock)):
        if not ignore_file.exists():
            exports[ignore_file] = replace(ignoring, text=stamped(ignoring.text))
        elif ".gpuenv" not in read_text(ignore_file, "ignore file"):
            notes += (f"Add .gpuenv to {ignore_file}, or each build reads the whole environment there.",)
    write_together({target: export.text for target, export in exports.items()})
    for target, export in exports.items():
        if export.text.startswith("#!"):
            mode = target.stat().st_mode
            target.chmod(mode | (mode & 0o444) >> 2)
    return Written(tuple(exports), notes)
