"""Ending gpuenv's compilers and installers with it. A scheduler or `kill` signals only the process that it knows."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_GRACE_SECONDS = 2


class _Terminated(BaseException):
    """Raised on SIGTERM or SIGHUP. Like KeyboardInterrupt, it runs every clean-up on its way out."""


def _parents() -> dict[int, int]:
    """Return the parent of each process that is still running."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(path.name)] = int(parent)
    return parents


def _send(processes: set[int], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process, number)


def _freeze(roots: set[int], spared: set[int]) -> set[int]:
    """Stop all that descends from these processes, so that none can start another, and return them."""
    found = set(roots)
    while children := {process for process, parent in _parents().items() if parent in found} - found - spared:
        _send(children, signal.SIGSTOP)
        found |= children
    return found - roots


def _end_descendants(spared: set[int]) -> None:
    """End each descendant by its id. ninja gives each compiler its own group, so a group signal would miss them."""
    processes = _freeze({os.getpid()}, spared)
    for number in (signal.SIGTERM, signal.SIGCONT) if processes else ():
        _send(processes, number)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (processes := processes & _parents().keys()) and time.monotonic() < deadline:
        time.sleep(0.05)
    if processes:
        _send(processes | _freeze(processes, spared), signal.SIGKILL)


def _inherited_children() -> set[int]:
    """Return the children that the shell started before it became gpuenv, such as the `tee` of `2> >(tee log)`."""
    with suppress(OSError):
        return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
    return {process for process, parent in _parents().items() if parent == os.getpid()}


def _stop(spared: set[int], number: int, _frame: object) -> None:
    _end_descendants(spared)
    raise KeyboardInterrupt if number == signal.SIGINT else _Terminated(number)


@contextmanager
def ending_children_on_signals() -> Iterator[None]:
    """On a signal that ends gpuenv: end its children, let it clean up, and then die of that signal."""
    handler = partial(_stop, _inherited_children())
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and nohup has it ignored.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), handler)
    try:
        yield
    except _Terminated as ending:
        signal.signal(ending.args[0], signal.SIG_DFL)
        signal.raise_signal(ending.args[0])
        # The first process of a container ignores signals that it does not handle.
        raise SystemExit(128 + ending.args[0]) from None
