"""Where in a project's files something was asked for."""

import os
from dataclasses import dataclass
from pathlib import Path

from gpuenv.errors import InputError


@dataclass(frozen=True)
class Origin:
    path: Path
    line: int | None = None

    def __str__(self) -> str:
        return shown(self.path) + (f":{self.line}" if self.line else "")

    def error(self, text: str) -> InputError:
        return InputError(f"{self}: {text}")


def shown(path: Path) -> str:
    """Return a path for a message: relative if it is in the working folder, and otherwise absolute."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith("..") else relative
