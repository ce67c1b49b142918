"""Writing generated files without overwriting anybody's work.

The first line of each file holds a checksum of the rest, which tells an untouched file from an edited one.
In a script it is the second line.
"""

from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.export.formats.environment import render_environment
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME, MARK, is_generated, read_text, short_digest, write_together
from gpuenv.lock.file import render_lock
from gpuenv.lock.lock import Lock

_STAMP = f"{MARK} Checksum: "


def _checksum(body: str) -> str:
    """Return a checksum that ignores what git and editors do to the ends of lines."""
    return short_digest("\n".join(map(str.rstrip, body.strip().splitlines())))


def _split_shebang(text: str) -> tuple[str, str]:
    first, newline, rest = text.partition("\n")
    return (first + newline, rest) if first.startswith("#!") else ("", text)


def stamped(text: str) -> str:
    shebang, body = _split_shebang(text)
    return f"{shebang}{_STAMP}{_checksum(text)}\n{body}"


def why_irreplaceable(path: Path) -> str | None:
    """Return a sentence on whose work would be lost with the file. None if it is absent, or as gpuenv wrote it."""
    if not path.exists():
        return None
    shebang, rest = _split_shebang(read_text(path, "existing file"))
    first, _, body = rest.partition("\n")
    if first.rstrip() == _STAMP + _checksum(shebang + body):
        return None
    return f"{path} {'has been edited since gpuenv wrote it' if is_generated(path) else 'was not written by gpuenv'}."


def is_untouched(path: Path) -> bool:
    return path.exists() and not why_irreplaceable(path)


def outputs_in(folder: Path) -> tuple[Path, Path]:
    """Return the paths of a folder's environment.yml and lock, in that order."""
    return folder / ENVIRONMENT_NAME, folder / LOCK_NAME


def check_folder(folder: Path, *, force: bool = False) -> None:
    """Raise what `write_outputs` would, so that a long solve is not wasted."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"The output folder {folder} cannot be made: {existing} is a file.")
    for name in (LOCK_NAME, ENVIRONMENT_NAME):
        if (folder / name).is_dir():
            raise InputError(f"{folder / name} is a folder. Choose another output folder with -o.")
    reasons = [] if force else [why_irreplaceable(folder / name) for name in (LOCK_NAME, ENVIRONMENT_NAME)]
    if any(reasons):
        advice = f"Choose another folder with -o, or replace {'both' if all(reasons) else 'it'} with --force."
        raise InputError(" ".join([*filter(None, reasons), advice]))


def write_outputs(lock: Lock, folder: Path | str = ".", *, force: bool = False) -> tuple[Path, Path]:
    """Write environment.yml and conda-lock.yml, and return their paths in that order. Both change, or neither."""
    folder = Path(folder)
    check_folder(folder, force=force)
    environment, lock_file = outputs_in(folder)
    write_together({environment: stamped(render_environment(lock)), lock_file: stamped(render_lock(lock, folder))})
    return environment, lock_file
