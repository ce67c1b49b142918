"""What the tests of faults share."""

import signal
import subprocess
import sys
from pathlib import Path

from tests.conftest import RTX_3080
from tests.support.servers.world import PYTHON, tag

PREFIX = Path(".gpuenv/env")
SOLVE = ("solve", "torch", *RTX_3080, "--python", PYTHON)
GPUENV = (sys.executable, "-m", "gpuenv")
WHEEL = f"simple/torch/torch-2.0.1-{tag('3.9')}.whl"
CONDA_PACKAGE = "conda/conda-forge/linux-64/pytorch-2.5.1-cuda118_py310_300.tar.bz2"


def set_timeouts(monkeypatch, *, retries, timeout=20):
    monkeypatch.delenv("UV_HTTP_RETRIES", raising=False)
    monkeypatch.setenv("GPUENV_HTTP_RETRIES", str(retries))
    monkeypatch.setenv("GPUENV_HTTP_TIMEOUT", str(timeout))


def start(*arguments, under=()):
    """gpuenv as a process of its own, in a group of its own."""
    command = [*under, *GPUENV, *arguments]
    # A shell starts a background job with Ctrl-C ignored, and gpuenv would inherit that from the tests.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def imports(modules, prefix=PREFIX, under=()):
    return subprocess.run([*under, prefix / "bin/python", "-B", "-c", f"import {modules}"]).returncode == 0


def slots():
    return sorted(path.resolve() for path in PREFIX.parent.glob(".env.gpuenv/*") if path.is_dir())
