"""What makes a project importable from its own folder. A copy of this file is in each editable wheel.

A .pth file calls `start` whenever Python starts, so it imports next to nothing.
"""

import os
import sys


class BuiltModules:
    """Finds the modules that the build made for the project's packages. They are kept out of the project's folder."""

    def __init__(self, files: "dict[str, str]") -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._files:
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(os.path.dirname(__file__), self._files[name]))


def start(folders: "list[str]", built: "dict[str, str]") -> None:
    """Put the folders on Python's path. `built` has the file of each module that is not found there."""
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    if built:
        # It comes first, so that a library that an earlier attempt left in the project is not taken.
        sys.meta_path.insert(0, BuiltModules(built))  # type: ignore[arg-type]
