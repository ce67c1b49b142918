"""Finding nvcc and g++, and asking for their versions."""

import os
import re
import shlex
import shutil
import sys
from typing import List, Optional, Tuple

from .launch import output_of


def is_inside(path: str) -> bool:
    return os.path.realpath(path).startswith(os.path.realpath(sys.prefix) + os.sep)


def release_numbers(version: str) -> List[int]:
    """Return the major and minor numbers of a CUDA version."""
    return [int(part) for part in version.split(".")[:2] if part.isdigit()]


def nvcc_release(nvcc: str) -> Optional[str]:
    try:
        match = re.search(r"release (\d+\.\d+)", output_of([nvcc, "--version"])[1])
    except OSError:
        return None
    return match.group(1) if match else None


def host_compiler(variable: str, default: str) -> Optional[Tuple[str, str, bool]]:
    """Return the path and version of the compiler that a variable names, and whether it is gcc."""
    command = shlex.split(os.environ.get(variable) or default)
    path = shutil.which(command[0])
    if not path:
        return None
    version = output_of([*command, "-dumpfullversion", "-dumpversion"])[1].strip()
    return path, version, "Free Software Foundation" in output_of([*command, "--version"])[1]
