"""Imports are most of a warm solve's time, so it loads only the libraries that it uses."""

import subprocess
import sys

from tests.support.faults import SOLVE

REPORTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from gpuenv.__main__ import main
main()
"""
FOR_SOLVING = {"rattler", "asyncio", "requests"}
FOR_OTHER_WORK = {
    *(
        "cattrs",
        "elftools",
        "cramjam",
        "msgspec",
        "sqlite3",
        "remotezip",
        "pypi_simple",
        "pydantic",
        "rich",
        "filelock",
        "http.server",
    ),
    *("tomlkit", "tree_sitter", "dockerfile_parse", "poetry", "pip._internal.commands"),
    *("gpuenv.project.project", "gpuenv.resolve.project", "gpuenv.install.installer", "gpuenv.diagnose"),
}


def modules_of(*arguments):
    result = subprocess.run([sys.executable, "-c", REPORTING, *arguments], capture_output=True, text=True, check=True)
    return set(result.stderr.splitlines()[-1].split())


def test_a_warm_solve_loads_no_solver_no_client_and_no_reader_of_projects(gpuenv):
    cold, warm = (modules_of(*SOLVE, "-o", folder) for folder in ("cold", "warm"))
    assert cold >= FOR_SOLVING
    assert warm & (FOR_SOLVING | FOR_OTHER_WORK) == set()
