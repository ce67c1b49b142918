"""Tell what this Python is, and where it would find the modules named as arguments, without importing them."""

import importlib.util
import os
import sys

from ..child_process import tell


def main(*modules: str) -> None:
    specs = filter(None, map(importlib.util.find_spec, modules))
    tell(
        python=sys.version.split()[0],
        prefix=sys.prefix,
        path=[folder for folder in sys.path if os.path.isabs(folder) and os.path.isdir(folder)],
        # A folder that an uninstall left behind is a namespace package, which has no file.
        modules={spec.name: spec.origin for spec in specs if spec.has_location},
    )
