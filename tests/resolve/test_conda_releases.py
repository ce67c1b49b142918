"""gpuenv's script for conda's solver runs only under the releases of conda whose internals it knows."""

import subprocess
import sys

import pytest

from gpuenv.runtime import libmamba


@pytest.mark.parametrize(
    ("conda", "solver", "used"),
    [("26.7.3", "26.7.0", True), ("27.1.0", "26.7.0", False), ("26.7.3", "27.1.0", False), ("23.11.0", "24.11", False)],
)
def test_a_conda_of_an_unknown_release_counts_as_none(tmp_path, conda, solver, used):
    for name, version in {"conda": conda, "conda_libmamba_solver": solver}.items():
        (tmp_path / f"{name}.py").write_text(f"__version__ = {version!r}")
    command = [sys.executable, libmamba.__file__, tmp_path / "answer.json"]
    result = subprocess.run(command, input="{}", env={"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    # The stand-ins have no solver, so a script that goes on fails at its first use of one.
    assert ("conda.base" in result.stderr, result.returncode == libmamba.NO_LIBMAMBA) == (used, not used)
