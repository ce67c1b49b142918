"""Counts the questions that gpuenv puts to its solvers. It listens at uv and rattler, so it imports none of gpuenv."""

import subprocess
from collections import Counter
from pathlib import Path

import rattler.solver.solver


def count_solver_calls(monkeypatch):
    """Returns a counter that from now on holds the number of `uv` runs and of `conda` solves."""
    calls = Counter()

    def count(owner, name, solver_of):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            calls.update(solver_of(*arguments))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(subprocess.Popen, "__init__", lambda _, command=("",), *rest: ["uv"] * (Path(command[0]).name == "uv"))
    for name in ("py_solve", "py_solve_with_sparse_repodata"):
        count(rattler.solver.solver, name, lambda *_: ["conda"])
    return calls
