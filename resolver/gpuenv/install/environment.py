"""An environment on disk, whoever made it, and how to run things in it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv import runtime
from gpuenv.errors import ExternalError, InputError
from gpuenv.runtime.location import INSTALLED_LOCK, is_relocated, relocation_message, shown_path

__all__ = ["DEFAULT_PREFIX", "INSTALLED_LOCK", "Environment", "prefix_flag"]

if TYPE_CHECKING:
    from gpuenv.lock.lock import Lock

DEFAULT_PREFIX = Path(".gpuenv/env")


def prefix_flag(prefix: Path) -> str:
    """What a command needs to name this environment."""
    return "" if prefix == DEFAULT_PREFIX else f" -p {shlex.quote(str(prefix))}"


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
        """The process environment after activation."""
        variables = dict(os.environ)
        variables.pop("PYTHONHOME", None)
        if (self.prefix / "conda-meta").is_dir():
            variables.pop("VIRTUAL_ENV", None)
            return self._activate_conda(variables)
        variables["PATH"] = os.pathsep.join([str(self.python.parent), variables.get("PATH", os.defpath)])
        if (self.prefix / "pyvenv.cfg").exists():
            variables["VIRTUAL_ENV"] = str(self.prefix)
        return variables

    def _activate_conda(self, variables: dict[str, str]) -> dict[str, str]:
        from rattler.shell import ActivationVariables, Shell, activate

        # Like `conda activate`, this first undoes the scripts of the environment that is active now.
        active = variables.get("CONDA_PREFIX")
        current = ActivationVariables(Path(active) if active and os.path.isdir(active) else None)
        script = activate(shown_path(self.prefix), current, Shell.bash).script
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-c", f"{{\n{script}\n}} >&2\nexec /usr/bin/env -0"],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if result.returncode or not result.stdout:
            raise ExternalError(f"Activating {self.prefix} failed: {os.fsdecode(result.stderr).strip()}")
        return dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if "=" in entry)

    @contextmanager
    def script(self, name: str) -> Iterator[tuple[list[str], Path]]:
        """The command for one of the scripts in gpuenv.runtime, and a temporary folder to run it in.

        They are copied there so that nothing else of gpuenv's installation lands on the environment's path.
        """
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            source = Path(runtime.__file__).parent
            shutil.copytree(source, Path(folder, "gpuenv_runtime"), ignore=shutil.ignore_patterns("__pycache__"))
            start = f"import sys; sys.path.insert(0, '.'); from gpuenv_runtime.{name} import main; main()"
            yield [str(self.python), "-c", start], Path(folder)
