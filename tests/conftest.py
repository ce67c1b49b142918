import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from gpuenv.cli import execute
from gpuenv.host import detect, queries
from gpuenv.lock.file import read_lock
from gpuenv.runtime import toolkits
from tests.support.gpu.binaries import library
from tests.support.servers.growing_world import GrowingWorld
from tests.support.servers.server import Server
from tests.support.servers.world import build_world, nvcc_script

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=300)
settings.load_profile("seeded")

# Compiling it would add to every install. The tests of bytecode take this away.
os.environ["GPUENV_COMPILE_BYTECODE"] = "0"

RTX_3080 = ("--gpu", "RTX 3080", "--driver", "550.120")
NVML_DRIVER_NOT_LOADED = "9"


def pytest_addoption(parser):
    parser.addoption("--live", action="store_true", help="also run the tests that use conda-forge and PyPI")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--live"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("live")])
        items[:] = [item for item in items if not item.get_closest_marker("live")]
    # The live tests take longest. With the quick ones last, no worker is left to finish alone.
    items.sort(key=lambda item: item.path.parent.name != "live")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def gpuenv(request, capfd, tmp_path, monkeypatch):
    """Runs a command in an empty folder."""
    if not request.node.get_closest_marker("live"):
        # Whatever the order of a test's fixtures, a quick test never reaches the real sources.
        request.getfixturevalue("world")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def run(*arguments):
        code = execute([str(argument) for argument in arguments])
        return Result(code, *capfd.readouterr())

    return run


@pytest.fixture
def solved(gpuenv):
    """Solves, and returns the lock as read back from its file."""

    def solve(*arguments):
        result = gpuenv("solve", *arguments)
        assert result.code == 0, result.out + result.err
        return read_lock("conda-lock.yml")

    return solve


class Machine:
    """A stand-in driver. It starts as a machine without one, whatever the real machine has."""

    def __init__(self, folder, monkeypatch):
        self.root, self._patch = folder, monkeypatch
        folder.mkdir()
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(toolkits, "STANDARD_PLACES", (str(folder / "usr/local/cuda*"),))
        monkeypatch.setattr(detect, "ask_kernel", lambda _, **options: queries.ask_kernel(folder, **options))
        self.nvml(init=NVML_DRIVER_NOT_LOADED)
        self.smi('echo "NVIDIA-SMI has failed because it couldn\'t communicate with the NVIDIA driver."; exit 9')

    def nvml(self, driver="550.120", gpus="NVIDIA GeForce RTX 3080:8.6", init=None, old=False):
        source = (Path(__file__).parent / "support/gpu/nvml.c").read_text()
        (self.root / "libnvidia-ml.so.1").write_bytes(library(source=source, flags=("-DOLD",) * old))
        self._patch.setenv("STANDIN_DRIVER", driver)
        self._patch.setenv("STANDIN_GPUS", gpus)
        self._patch.delenv("STANDIN_INIT", raising=False)
        if init:
            self._patch.setenv("STANDIN_INIT", init)

    def smi(self, script):
        self.write("nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def toolkit(self, release, place="opt/toolkit"):
        """A stand-in CUDA toolkit that is not on PATH. Returns its folder."""
        self.write(f"{place}/bin/nvcc", nvcc_script(release)).chmod(0o755)
        for header in ("cuda_runtime.h", "cusparse.h"):
            self.write(f"{place}/include/{header}", "")
        return self.root / place

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path / "machine", monkeypatch)


@pytest.fixture(scope="session")
def world_server(tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    build_world(root)
    with Server(root) as server:
        yield server


@pytest.fixture
def world(world_server, machine, tmp_path, monkeypatch):
    """Points conda's and pip's settings at the loopback world, and everything else at a dead proxy."""
    world_server.reset()
    of_tools = ("CONDA", "MAMBA", "PIP_", "UV_", "XDG_", "CUDA_", "JUPYTER_")
    for name in [name for name in os.environ if name.startswith(of_tools)]:
        monkeypatch.delenv(name)
    # The real machine's toolkit would change which add-ons can be built.
    folders = [folder for folder in os.get_exec_path() if folder == "/usr/bin" or not Path(folder, "nvcc").exists()]
    variables = {
        "PATH": os.pathsep.join(folders),
        "HOME": tmp_path / "home",
        "GPUENV_CACHE_DIR": tmp_path / "cache",
        "CONDA_CHANNEL_ALIAS": f"{world_server.url}/conda",
        "PIP_INDEX_URL": f"{world_server.url}/simple",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_HTTP_RETRIES": "0",
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), "http://127.0.0.1:9"),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "home").mkdir()
    forge = world_server.root / "conda" / "conda-forge"
    before = set(forge.glob("*/*"))
    yield world_server
    # Later tests copy this channel and index its files, so what one test leaves there can fail another.
    assert set(forge.glob("*/*")) == before, "A test that adds to conda-forge needs the `growing` fixture."


@pytest.fixture
def growing(world, tmp_path, monkeypatch):
    with GrowingWorld(world.root, tmp_path / "growing", tmp_path / "cache") as server:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{server.url}/conda")
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        yield server


def version_in(lock, name):
    """The version of a package that must be in the lock exactly once."""
    (package,) = (package for package in lock.packages if package.name == name)
    return package.version


def pick(lock):
    build = lock.builds[0]
    return str(build.version), str(build.cuda), build.source
