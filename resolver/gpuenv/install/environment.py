"""An environment on disk, whoever made it, and how to run things in it."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.errors import ExternalError, IncompatibleError, InputError
from gpuenv.runtime.errors import Exit, SetupError
from gpuenv.runtime.launch import active_variables
from gpuenv.runtime.location import INSTALLED_LOCK, is_relocated, relocation_message

if TYPE_CHECKING:
    from gpuenv.lock.lock import Lock

DEFAULT_PREFIX = Path(".gpuenv/env")


def prefix_flag(prefix: Path) -> str:
    """Return the -p flag that a command needs to name this environment, if it needs one."""
    return "" if prefix == DEFAULT_PREFIX else f" -p {shlex.quote(str(prefix))}"


@contextmanager
def as_gpuenv_error() -> Iterator[None]:
    """Raise the failure of a runtime script as gpuenv's own error of that kind."""
    try:
        yield
    except SetupError as error:
        kinds = {Exit.NO: IncompatibleError, Exit.BAD_INPUT: InputError, Exit.EXTERNAL: ExternalError}
        raise kinds[error.exit_code](str(error)) from error


@dataclass(frozen=True)
class Environment:
    prefix: Path
    python: Path

    @classmethod
    def at(cls, path: Path | str = DEFAULT_PREFIX) -> Environment:
        """Take a conda environment, a venv, or an interpreter by its path or its name on PATH."""
        path = Path(path)
        if not path.exists() and len(path.parts) == 1 and path.name.startswith("python"):
            path = Path(shutil.which(path) or path)
        if is_relocated(given := path.parent.parent if path.parent.name == "bin" and not path.is_dir() else path):
            raise InputError(relocation_message(given, "gpuenv install" + prefix_flag(given)))
        if path.is_file() and os.access(path, os.X_OK):
            # A venv's python is a link to another installation, so only its folder is resolved.
            folder = path.absolute().parent.resolve()
            return cls(folder.parent, folder / path.name)
        for name in ("python", "python3"):
            if (path / "bin" / name).exists():
                return cls(path.resolve(), path.resolve() / "bin" / name)
        if path.exists():
            raise InputError(f"{path} is neither a Python interpreter nor an environment with a bin/python.")
        raise InputError(f"There is no environment at {path}. Make one with `gpuenv install`, or name one with -p.")

    def installed_lock(self) -> Lock | None:
        from gpuenv.lock.file import read_lock

        path = self.prefix / INSTALLED_LOCK
        return read_lock(path) if path.exists() else None

    def variables(self) -> dict[str, str]:
        """Return this process's variables as they are once the environment has been activated."""
        if (self.prefix / "conda-meta").is_dir():
            with as_gpuenv_error():
                return active_variables(self.prefix)
        variables = dict(os.environ)
        variables.pop("PYTHONHOME", None)
        variables["PATH"] = os.pathsep.join([str(self.python.parent), variables.get("PATH", os.defpath)])
        if (self.prefix / "pyvenv.cfg").exists():
            variables["VIRTUAL_ENV"] = str(self.prefix)
        return variables
