"""Sharing out the folders of an environment among several runs of worker.py."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, List

from ...launch import output_of
from ...location import site_packages

COMPILED = Path("share/gpuenv/compiled")
"""It is there while all the modules that gpuenv has installed have their bytecode."""
_WORKER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "worker.py")
# A package's own tests are a large part of its modules, and its users do not import them.
_SKIPPED = ("test", "tests", "__pycache__")
# A login node has many cores, and many users.
_MOST_WORKERS = 8
_FOLDERS_PER_RUN = 100
_TITLE = "Compiling bytecode"


def is_wanted() -> bool:
    return os.environ.get("GPUENV_COMPILE_BYTECODE", "").strip().lower() not in ("0", "false", "no", "off")


def _folders_with_modules(root: Path) -> List[str]:
    found = []
    for parent, folders, files in os.walk(str(root)):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED)
        if any(name.endswith(".py") for name in files):
            found.append(os.path.relpath(parent, str(root)))
    return found


def compile_modules(prefix: Path, python: Path, cache: Path, advance: Callable[[str, float], None]) -> str:
    """Compile the standard library and site-packages of a prefix, where they lack bytecode. Return why not, or nothing.

    `advance` is told what part is done.
    """
    root = site_packages(prefix).parent
    folders, done = _folders_with_modules(root), itertools.count(1)
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    runs = min(len(folders), max(workers, len(folders) // _FOLDERS_PER_RUN))
    # The user's variables and the environment's .pth files have no say.
    command = [str(python), "-I", "-S", "-B", "-Wignore", _WORKER, str(root), str(cache.absolute() / "bytecode")]

    def run(number: int) -> str:
        code, output = output_of(command + folders[number::runs], lambda _: advance(_TITLE, next(done) / len(folders)))
        return (output.strip().rpartition("\n")[2] or f"Python ended with status {code}") if code else ""

    advance(_TITLE, 0)
    with ThreadPoolExecutor(workers) as pool:
        return next(filter(None, pool.map(run, range(runs))), "")
