"""LD_LIBRARY_PATH and LD_PRELOAD, and which libraries they make the loader take."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class VariableEntry(NamedTuple):
    """A file in LD_PRELOAD, or a folder in LD_LIBRARY_PATH."""

    name: str
    """The variable's."""
    path: Path

    @property
    def removal(self) -> str:
        """The fix for a fault that it causes."""
        return f"Take {self.path} out of {self.name}."


def library_path(variables: Mapping[str, str]) -> list[Path]:
    return [Path(folder) for folder in variables.get("LD_LIBRARY_PATH", "").split(":") if folder]


def entry_loading(library: Path, variables: Mapping[str, str]) -> VariableEntry | None:
    """Return the entry that makes the loader take a library, if one does."""
    preloads = variables.get("LD_PRELOAD", "").replace(":", " ").split()
    if library.resolve() in (Path(path).resolve() for path in preloads):
        return VariableEntry("LD_PRELOAD", library)
    if library.parent.resolve() in map(Path.resolve, library_path(variables)):
        return VariableEntry("LD_LIBRARY_PATH", library.parent)
    return None
