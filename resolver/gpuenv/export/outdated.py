"""Whether the files around a lock ask for something else than it holds."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuenv.credentials import redact
from gpuenv.export.hand_edits import hand_edits, pins_not_locked
from gpuenv.export.outputs import is_untouched
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME, has_conflict, is_generated, read_text
from gpuenv.lock.file import lock_path, solve_command
from gpuenv.lock.lock import Lock
from gpuenv.project.staleness import staleness


def why_outdated(lock: Lock, path: Path | str) -> tuple[str, ...] | None:
    """Return sentences on how the project's files, and the environment.yml beside the lock, differ from it.

    None if environment.yml agrees with the lock and there are no project files to compare.
    """
    return with_environment_changes(staleness(lock), lock, path)


def with_environment_changes(
    project: tuple[str, ...] | None, lock: Lock, lock_file: Path | str
) -> tuple[str, ...] | None:
    """Add the sentences on environment.yml to those on the project's files, which `check` has found already."""
    environment = _environment_changes(lock, lock_path(Path(lock_file)))
    return (*(project or ()), *map(redact, environment)) if environment else project


def outdated_message(reasons: Sequence[str], lock_file: Path | str, words: Sequence[str] = ()) -> str:
    """Say that a lock is stale, and how to solve again. `words` follow `gpuenv solve`, if the user gave any."""
    command = shlex.join(["gpuenv", "solve", *words]) if words else solve_command(lock_path(Path(lock_file)).parent)
    return f"The lock is stale: {' '.join(reasons)} Run `{command}`."


def _environment_changes(lock: Lock, lock_file: Path) -> list[str]:
    path = lock_file.with_name(ENVIRONMENT_NAME)
    if lock_file.name != LOCK_NAME or not (path.is_file() and is_generated(path)):
        return []
    if is_untouched(path):
        return [f"{path} is from another solve: it has {entry}." for entry in pins_not_locked(path, lock)[:1]]
    if has_conflict(read_text(path, "environment file")):
        return [f"{path} has an unresolved merge conflict."]
    edits = hand_edits(path, [lock])
    changes = [edits.fault] if edits.fault else []
    for verb, entries in (("ask for", edits.added), ("leave out", edits.removed)):
        # Where conda puts the environment makes no difference to what is in it.
        if listed := ", ".join(str(entry) for entry in entries if entry.section not in ("name", "prefix")):
            changes.append(f"was edited to {verb} {listed}")
    return [f"{path} {change}." for change in changes]
