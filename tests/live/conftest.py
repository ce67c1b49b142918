"""These tests use the real conda-forge and PyPI, most through gpuenv's usual cache."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuenv.user_settings import cache_dir
from tests.support.tools import tool

SUPPORT = Path(__file__).parent.parent / "support/gpu"
NOBODY = 65534


def command(*arguments, **options):
    words = [sys.executable, "-m", "gpuenv", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, **options)


def checks_of(result):
    return {check["name"]: f"{check['status']}: {check['detail']}" for check in json.loads(result.stdout)["checks"]}


def real_conda():
    return tool("conda", "conda >=24.11", "conda-libmamba-solver", "python 3.12.*") / "conda"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """A folder for environments, which are too large to leave behind."""
    folder = tmp_path_factory.mktemp("live")
    yield folder
    shutil.rmtree(folder)


@contextmanager
def passing_cache():
    """A cache for a stack that no other test installs. Kept to the end, all the stacks would fill the disk."""
    tools_of_tests = cache_dir("tests")
    with tempfile.TemporaryDirectory(prefix="gpuenv-cache-") as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "tests").symlink_to(tools_of_tests)
        patch.setenv("GPUENV_CACHE_DIR", folder)
        yield


@pytest.fixture(scope="class")
def own_cache():
    """The same for one test, or for those of one class."""
    with passing_cache():
        yield


@pytest.fixture
def desk():
    """A folder that another user can be given. pytest's own folders are closed to them."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-desk-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def gpu_on_cpu(tmp_path, monkeypatch):
    shutil.copy(SUPPORT / "gpu_on_cpu.py", tmp_path / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
