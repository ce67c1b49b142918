"""One run at a time, also on a file system without flock. slots.sh takes its turn in the same way."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator


@contextmanager
def taking_turns(lock: Path, waiting: str, say: Callable[[str], None]) -> Iterator[None]:
    """Hold the lock file. `waiting` is said if another run has it."""
    import fcntl

    holder = None
    with lock.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(waiting)
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError:
            holder = lock.with_suffix(".holder")
            _become_holder(holder, waiting, say)
        try:
            yield
        finally:
            if holder:
                with suppress(FileNotFoundError):
                    holder.unlink()


def _become_holder(holder: Path, waiting: str, say: Callable[[str], None]) -> None:
    """Make a symbolic link to the text "HOST PID". Only one run can, on any file system."""
    this_host, has_said = os.uname().nodename, False
    while True:
        with suppress(FileExistsError):
            holder.symlink_to(f"{this_host} {os.getpid()}")
            return
        with suppress(FileNotFoundError):
            host, _, process = os.readlink(str(holder)).rpartition(" ")
            if host == this_host and not Path("/proc", process).exists():
                holder.unlink()
                continue
            if not has_said:
                say(f"{waiting} (process {process} on {host}). If that has ended, delete {holder}")
                has_said = True
        time.sleep(0.5)
