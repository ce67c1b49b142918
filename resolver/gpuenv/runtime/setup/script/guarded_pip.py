"""pip, with the user's secrets kept from the build code that it starts.

pip needs its index's password and its proxy from its variables, and hands all its variables to a package's build code.
It has no setting against that. But it starts every program through subprocess.Popen, so they are taken out there.
"""

import os
import runpy
import subprocess
import sys
from types import ModuleType
from typing import Any, List

from ..sources.build_variables import variables_for_builds

BUILD_REQUIREMENTS = "_GPUENV_BUILD_REQUIREMENTS"
"""The variable that holds the requirements to add to those of each build, with spaces between them."""

# By these pip tells a build where its back end and its requirements are.
_FROM_PIP = ("PEP517_", "_PYPROJECT_HOOKS_")


def pip_command(glibc: str = "") -> List[str]:
    """Return what to run in place of `python -m pip`.

    With a lock's `glibc`, pip passes over wheels for a later one. It would otherwise prefer them to the locked wheels
    on a mirror that gives no hashes to tell them apart by.
    """
    root = os.path.abspath(__file__)
    for _ in __name__.split("."):
        root = os.path.dirname(root)
    start = f"import sys; sys.path[0] = {root!a}; from {__name__} import main; del sys.path[0]; main({glibc!a})"
    return [sys.executable, "-c", start]


class _GuardedPopen(subprocess.Popen):  # type: ignore[type-arg]
    def __init__(self, args: Any, *positional: Any, **options: Any) -> None:
        words = [args] if isinstance(args, str) else [str(word) for word in args]
        if words[0] == sys.executable and words[2:3] == ["install"] and "--ignore-installed" in words:
            # A second pip fetches the build requirements. It needs the secrets, and may build in its turn.
            args = [*pip_command(), *words[2:], *os.environ.get(BUILD_REQUIREMENTS, "").split()]
        elif os.path.basename(words[0]) != "git":
            variables = options.get("env") or os.environ
            needed = {name: value for name, value in variables.items() if name.startswith(_FROM_PIP)}
            options["env"] = dict(variables_for_builds(variables), **needed)
        super().__init__(args, *positional, **options)


def main(glibc: str) -> None:
    if glibc:
        # PEP 600 has installers ask a module of this name which wheels the system takes.
        policy = sys.modules["_manylinux"] = ModuleType("_manylinux")
        newest = tuple(map(int, glibc.split(".")))
        vars(policy)["manylinux_compatible"] = lambda major, minor, machine: (major, minor) <= newest
    subprocess.Popen = _GuardedPopen  # type: ignore[misc]
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
