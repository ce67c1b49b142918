"""Whether a lock is what `gpuenv solve` would be asked to make now. It is told without solving, so offline."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

from gpuenv.errors import GpuenvError, InputError
from gpuenv.export.outdated import outdated_message, why_outdated
from gpuenv.files import LOCK_NAME
from gpuenv.host.fleet import fleet_of
from gpuenv.lock.file import read_lock
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.origin import shown
from gpuenv.workspace.inputs import CommandLine, read_inputs


def require_current(asked: CommandLine) -> Lock:
    """Return the folder's lock, or raise if its files, its request or its machines are not those that are asked for."""
    path = asked.folder / LOCK_NAME
    if not path.exists():
        raise GpuenvError(f"There is no lock at {path}, and --locked forbids making one.")
    lock = read_lock(path)
    if reasons := why_outdated(lock, path):
        raise GpuenvError(outdated_message(reasons, path))
    if others := _other_inputs(lock, asked):
        words = [word for word in asked.words if word not in ("--locked", "--json")]
        raise GpuenvError(outdated_message(others, path, words))
    return lock


def require_current_file(path: Path) -> None:
    """Do the same for `install --locked`, which is given only the lock."""
    if path.name != LOCK_NAME:
        raise InputError(f"--locked compares a {LOCK_NAME} with the files beside it, and {path} has another name.")
    require_current(CommandLine(brief=Brief(), new_request=False, folder=path.parent, words=()))


def _other_inputs(lock: Lock, asked: CommandLine) -> list[str]:
    locked = lock.brief or Brief(given=lock.request)
    if gone := [path for path in locked.digests if not path.exists()]:
        return [f"{shown(path)} is gone." for path in gone]
    inputs, reasons = read_inputs(asked), []
    if _as_words(inputs.brief) != _as_words(locked):
        reasons.append(f"It is for `{shlex.join(locked.args())}`, not `{shlex.join(inputs.brief.args())}`.")
    if inputs.fleet.all_targets != (machines := fleet_of(lock.all_targets)).all_targets:
        reasons.append(f"It is for `{shlex.join(machines.args())}`, not `{shlex.join(inputs.fleet.args())}`.")
    return reasons


def _as_words(brief: Brief) -> list[str]:
    """Return a brief in a form that is the same from any folder, and with credentials or without."""
    return replace(brief, paths=tuple(path.resolve() for path in brief.paths)).args()
