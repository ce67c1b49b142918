"""The cache folder, and reading and writing files without losing any."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from gpuenv.errors import InputError

LOCK_NAME = "conda-lock.yml"
ENVIRONMENT_NAME = "environment.yml"
MARK = "# Written by gpuenv."
INPUT_LIMIT_MB = 32
"""The most that is read of a lock, a host profile, a project's file or a settings file."""
_CONFLICT = re.compile(
    r"^<{7,}(?: [^\n]*)?\n(.*?)(?:^\|{7,}.*?)?^={7,}\n(.*?)^>{7,}[^\n]*\n?", re.MULTILINE | re.DOTALL
)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def short_digest(text: str) -> str:
    return digest(text)[:12]


def read_input(path: Path, what: str) -> bytes:
    """Read a file that the user named. One above the limit is refused, even a pipe or a device without end."""
    try:
        with path.open("rb") as file:
            data = file.read((INPUT_LIMIT_MB << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.") from error
    if len(data) > INPUT_LIMIT_MB << 20:
        raise InputError(f"Cannot read the {what} {path}: it is larger than the limit of {INPUT_LIMIT_MB} MB.")
    return data


def read_text(path: Path, what: str) -> str:
    """Read a file that the user named as text, in UTF-8, -16 or -32, with or without a byte-order mark."""
    return _decode(read_input(path, what))


def _decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def merge_sides(text: str) -> list[str]:
    """Return the text as each side of a git merge conflict has it, or the text alone if it has no conflict."""
    text = re.sub("\r\n?", "\n", text)
    return [_CONFLICT.sub(side, text) for side in (r"\1", r"\2")] if _CONFLICT.search(text) else [text]


def has_conflict(text: str) -> bool:
    return bool(re.search("^<{7,} ", text, re.MULTILINE))


def is_generated(path: Path) -> bool:
    """Return whether gpuenv wrote the file, edited since or not."""
    with path.open("rb") as file:
        return MARK in _decode(file.read(4096))


def temporary_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def write_atomically(path: Path, text: str) -> None:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_sibling(path)
    try:
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_together(texts: Mapping[Path, str | bytes]) -> None:
    """Write several files so that all of them change, or none. An existing file keeps its permissions."""
    paths = [path.resolve() for path in texts]
    drafts = {path: temporary_sibling(path) for path in paths}
    backups = {path: temporary_sibling(path) for path in paths if path.exists()}
    try:
        # All that takes space on the disk is done before the first file changes.
        for path, text in zip(paths, texts.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_bytes(text.encode() if isinstance(text, str) else text)
            if path in backups:
                shutil.copymode(path, drafts[path])
                shutil.copy2(path, backups[path])
        try:
            for path in paths:
                drafts[path].replace(path)
        except BaseException:
            for path in (path for path in paths if not drafts[path].exists()):
                if path in backups:
                    backups[path].replace(path)
                else:
                    path.unlink()
            raise
    finally:
        for leftover in (*drafts.values(), *backups.values()):
            leftover.unlink(missing_ok=True)


Writing = Callable[[Sequence[Path]], AbstractContextManager[None]]


@contextmanager
def restoring(paths: Sequence[Path], say: Callable[[str], None]) -> Iterator[Writing]:
    """If the block fails or is interrupted, put back the files that it has written, dates included.

    It writes them inside the context that this one gives. A file that somebody else has saved since then stays.
    """
    backups = {path.resolve(): temporary_sibling(path.resolve()) for path in paths if path.exists()}
    written: dict[Path, bytes | None] = {}

    def content(path: Path) -> bytes | None:
        return path.read_bytes() if path.is_file() else None

    @contextmanager
    def writing(files: Sequence[Path]) -> Iterator[None]:
        before = {path: content(path) for path in files}
        try:
            yield
        finally:
            written.update((path, content(path)) for path in files if content(path) != before[path])

    try:
        # The copies are made first, so that a disk that fills meanwhile cannot stop the way back.
        for path, backup in backups.items():
            shutil.copy2(path, backup)
        try:
            yield writing
        except BaseException:
            for path, ours in written.items():
                if content(path) != ours:
                    say(f"Somebody has saved {path} meanwhile, so gpuenv's change to it was not taken back.")
                elif path.resolve() in backups:
                    backups[path.resolve()].replace(path.resolve())
                else:
                    path.resolve().unlink(missing_ok=True)
            raise
    finally:
        for backup in backups.values():
            backup.unlink(missing_ok=True)
