"""The modules that a source's build imports without asking for them, and the requirements that supply them.

Old setup.py files were run where NumPy and Cython were installed already. Today each build starts from nothing.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable
from glob import glob
from pathlib import Path

from gpuenv.backends.sdist_metadata import imported_modules, syntax_of
from gpuenv.files import short_digest
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.release import Release
from gpuenv.runtime.setup.sources.build_variables import variables_for_builds
from gpuenv.tables import settings

ModuleTable = Callable[[str], str | None]
"""Returns the package that is known to have a module, if there is one."""

_FOR_HEADERS = {"numpy", "pybind11"}
"""A setup.py often imports these only once it compiles, which reading its metadata does not come to."""
_LAST_WITH_OLD_CYTHON = Release(3, 12)
_LISTS_FOLDERS = re.compile(r"PATH$|_(HOME|ROOT|PREFIX)$")
_SYSTEM_FOLDERS = ("/etc/ld.so.cache", "/usr/include", "/usr/lib*", "/usr/lib/*-linux-gnu", "/usr/local/*")
"""Installing a library or its headers changes one of these."""


def foreseen_modules(root: Path, declared: Iterable[str]) -> list[str]:
    """Return the modules that a tree's files show its build to need, unless it has `declared` a version of them."""
    setup = root / "setup.py"
    imported = set(imported_modules(ast.walk(syntax_of(setup.read_bytes() if setup.is_file() else b""))))
    modules = imported & _FOR_HEADERS
    if any(not (path.with_suffix(".c").exists() or path.with_suffix(".cpp").exists()) for path in root.rglob("*.pyx")):
        modules |= imported & {"Cython"}
    # A bare `numpy` leaves the release open, and so the locked one serves it best.
    settled = " ".join(line for line in map(str.lower, declared) if line != "numpy")
    return sorted(module for module in modules if module.lower() not in settled)


def missing_module(output: str) -> str | None:
    """Return the last top-level module that a build's output says it could not import."""
    return next(reversed(re.findall(r"No module named '(\w+)'", output)), None)


def requirement_for(module: str, python: Release, package_of: ModuleTable) -> str | None:
    """Return the requirement that supplies a module to a build, or None if no table has one."""
    if module == "Cython" and python <= _LAST_WITH_OLD_CYTHON:
        # Code that does not ask for Cython was written before Cython 3, which rejects much of it.
        return "cython<3"
    requirement: str | None = settings("names")["build_modules"].get(module) or package_of(module)
    # What needs a framework to build is compiled against the locked one, as an add-on.
    return None if requirement in (*FRAMEWORKS, "jaxlib", *settings("torch")["compiled_dependents"]) else requirement


def machine_state() -> str:
    """Return a text that changes when the user supplies what a build may lack: a variable, a tool or a library."""
    variables = variables_for_builds(os.environ)
    named = (
        path for name, value in variables.items() if _LISTS_FOLDERS.search(name) for path in value.split(os.pathsep)
    )
    folders = [path for pattern in _SYSTEM_FOLDERS for path in sorted(glob(pattern))] + sorted(named)
    changed = [(path, os.stat(path).st_mtime_ns) for path in folders if os.path.exists(path)]
    # These three tell only from where the shell has started gpuenv.
    settled = sorted(pair for pair in variables.items() if pair[0] not in ("_", "OLDPWD", "SHLVL"))
    return short_digest(repr((settled, changed)))
