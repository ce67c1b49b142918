"""Renaming several files in an environment so that all of them move, or none.

The renames are written down first, in a work folder, and that journal is deleted after the last one. Whoever finds a
journal that no install holds undoes it: the next install, or the next of the environment's Pythons to start. For that,
this file's text is put into a .pth file, so it imports nothing of gpuenv's.
"""

import fcntl
import json
import os
from contextlib import contextmanager, suppress
from typing import Iterator, Sequence, Tuple

_JOURNAL = "journal.json"


def undo(folder: str) -> None:
    """Take back the renames of the journal in a work folder, if it has one. It may be interrupted and run again."""
    path = os.path.join(folder, _JOURNAL)
    if os.path.exists(path):
        with open(path) as file:
            renames = [[os.path.join(folder, name) for name in pair] for pair in json.load(file)]
        for source, target in reversed(renames):
            if os.path.lexists(target) and not os.path.lexists(source):
                os.rename(target, source)
        os.unlink(path)


def undo_once_free(folder: str) -> None:
    """Wait for the install that holds the journal, and undo what it leaves. A user who may only read can only wait."""
    with suppress(OSError), open(os.path.join(folder, _JOURNAL)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        undo(folder)


def startup_line(folder: str) -> str:
    """Return the line for a .pth file that has Python call `undo_once_free` before it imports anything."""
    with open(__file__) as file:
        code = f"{file.read()}\nundo_once_free({folder!a})"
    return f"import os; exec({code!a}, {{}})\n"


@contextmanager
def journal(folder: str, renames: Sequence[Tuple[str, str]]) -> Iterator[None]:
    """Write down the renames that the block may make, and undo them if it raises. No target may exist by its turn."""
    path = os.path.join(folder, _JOURNAL)
    with open(f"{path}.tmp", "w") as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        # In a copy of the environment, the names must not lead to the original.
        json.dump([[os.path.relpath(name, folder) for name in pair] for pair in renames], file)
        file.flush()
        try:
            os.rename(file.name, path)
            yield
            os.unlink(path)
        finally:
            undo(folder)
