"""The folder of a PREFIX's slots, which runtime/location.py describes.

PREFIX is switched only once a slot is complete, so an install that fails leaves the last good environment in place.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import platformdirs

from gpuenv.errors import InputError
from gpuenv.files import write_atomically
from gpuenv.install.environment import DEFAULT_PREFIX
from gpuenv.progress import Progress
from gpuenv.runtime.location import (
    data_folder_name,
    is_slot,
    linked_slot,
    original_slot,
    unfinished_mark,
)
from gpuenv.runtime.setup.removal import discard_unfinished
from gpuenv.runtime.turns import taking_turns

_PLAIN_PATH = re.compile(r"[\w/.+@-]+", re.ASCII)


def data_folder() -> Path:
    """Return the folder for the slots that cannot be beside their PREFIX."""
    return platformdirs.user_data_path("gpuenv") / "environments"


class Slots:
    def __init__(self, prefix: Path) -> None:
        prefix = Path(os.path.abspath(prefix))
        self.link = prefix.parent.resolve() / prefix.name
        self.folder = self.link.with_name(f".{self.link.name}.gpuenv")
        if not _PLAIN_PATH.fullmatch(str(self.folder)):
            # nvcc, ninja and conda's compiler flags all split or expand such a path.
            self.folder = data_folder() / data_folder_name(self.link)

    def is_foreign(self) -> bool:
        """Return whether something is at PREFIX that gpuenv did not make. An empty folder is nobody's."""
        if self.link.is_symlink():
            return not linked_slot(self.link)
        if not self.link.is_dir():
            return self.link.exists()
        # A copy that follows links turns PREFIX into a folder.
        return any(self.link.iterdir()) and not original_slot(self.link)

    def check_free(self, *, force: bool) -> None:
        if Path.cwd().is_relative_to(self.link):
            raise InputError(
                f"{self.link} holds the current folder, so it cannot become the environment. Choose another -p."
            )
        if is_slot(self.link):
            raise InputError(f"{self.link} is where gpuenv keeps an environment. Give -p the link that leads to it.")
        if self.is_foreign() and not force:
            raise InputError(
                f"{self.link} exists, and gpuenv did not make it. Choose another -p, or --force to move it aside."
            )

    def is_read_only(self) -> bool:
        """Return whether there is an environment that this user may only read."""
        return self.link.exists() and self.folder.exists() and not os.access(self.folder, os.W_OK)

    @contextmanager
    def exclusive(self, progress: Progress) -> Iterator[None]:
        """Make the folders, and keep other installs out of them."""
        for folder in (self.folder, self.link.parent):
            folder.mkdir(parents=True, exist_ok=True)
        ignore = self.link.parent / ".gitignore"
        if ignore.parent.name == DEFAULT_PREFIX.parent.name and not ignore.exists():
            write_atomically(ignore, "*\n")
        with self.turn(progress.step):
            yield

    def turn(self, say: Callable[[str], None]) -> AbstractContextManager[None]:
        return taking_turns(self.folder / "lock", f"Waiting for another install into {self.link}", say)

    def new(self, key: str) -> Path:
        """Return the path for a new slot, marked as unfinished, and clear away what killed installs left."""
        abandoned = [mark.with_suffix("") for mark in self.folder.glob(unfinished_mark(Path("*")).name)]
        # A name is not used again, since a uv or a compiler that outlived a killed install may still write there.
        slots = [slot for slot in (*abandoned, *self.folder.glob(f"{key}-*")) if is_slot(slot)]
        number = max((int(slot.name.partition("-")[2]) for slot in slots if slot.name.startswith(key)), default=0)
        for slot in filter(is_slot, abandoned):
            discard_unfinished(slot)
        slot = self.folder.resolve() / f"{key}-{number + 1}"
        unfinished_mark(slot).touch()
        return slot
