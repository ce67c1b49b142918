"""Which program `gpuenv run` starts for a name."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.install.environment import Environment
from gpuenv.runtime.location import shown_path

_PYTHON_TOOL = re.compile(r"(python|pip|ipython|jupyter|pytest|torchrun)[\d.]*(-.*)?")
# pip and uv start a script through sh when its interpreter's path is long. `env python` is the environment's own.
_NAMES_AN_INTERPRETER = re.compile(rb"#! *\S*/python|#!/bin/sh\n'''exec' .*python")


def _runs_another_python(program: Path) -> bool:
    # pyenv's shims are shell scripts that choose a Python.
    if _PYTHON_TOOL.fullmatch(program.name) or program.parent.parts[-2:] == (".pyenv", "shims"):
        return True
    if not os.access(program, os.R_OK):
        return False
    with program.open("rb") as file:
        return bool(_NAMES_AN_INTERPRETER.match(file.read(1024)))


def find_program(name: str, environment: Environment, variables: Mapping[str, str]) -> str:
    """Return the path to start. The machine's shells and tools serve, but nothing that would bring its own Python."""
    if os.sep in name:
        return name
    if name and os.path.lexists(environment.python.parent / name):
        # Were it broken, a search of PATH would go on to another program of that name.
        return str(shown_path(environment.prefix) / environment.python.parent.name / name)
    found = shutil.which(name, path=variables.get("PATH"))
    if not found:
        raise InputError(f"Cannot run {name!r}: no such command, in the environment or on PATH.")
    if name == "nvcc" and variables.get("CUDACXX"):
        return variables["CUDACXX"]
    if not Path(found).resolve().is_relative_to(environment.prefix) and _runs_another_python(Path(found)):
        raise InputError(
            f"The environment has no {name}, and {found} belongs to another Python. Add its package to the lock, "
            "or give that whole path to run it all the same."
        )
    return found
