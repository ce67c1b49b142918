"""Where `gpuenv revive` writes, given that it changes no file of the repository."""

import os
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.files import ENVIRONMENT_NAME, LOCK_NAME, is_generated
from gpuenv.lock.recovery import recover
from gpuenv.model.origin import shown
from gpuenv.workspace.finding import SUBFOLDER


def check_repository(repository: Path) -> None:
    if "://" in str(repository).replace(":/", "://") and not repository.exists():
        raise InputError("gpuenv revive takes a folder, not an address. Clone the repository first.")
    if not repository.is_dir():
        raise InputError(f"{shown(repository)} {'is not a folder' if repository.exists() else 'does not exist'}.")


def output_folder(repository: Path) -> Path:
    """Return the repository itself, or a new folder in it if it has an environment.yml or a lock of its own."""
    if _is_free(repository):
        return repository
    folder = repository / SUBFOLDER
    if folder.is_symlink() or not _is_free(folder):
        raise InputError(f"{shown(folder)} holds files that `gpuenv revive` did not write. Choose a folder with -o.")
    return folder


def _is_free(folder: Path) -> bool:
    """Return whether the folder has neither of the two files, or has them from an earlier `gpuenv revive`."""
    taken = [folder / name for name in (ENVIRONMENT_NAME, LOCK_NAME) if os.path.lexists(folder / name)]
    if any(path.is_symlink() or not is_generated(path) for path in taken):
        return False
    return not taken or any(brief.revive for brief in recover(folder / LOCK_NAME).briefs)
