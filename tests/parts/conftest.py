"""The loopback world, with builds for machines without a GPU and packages for a Mac."""

import sys
from pathlib import Path

import pytest

from tests.conftest import RTX_3080
from tests.support.gpu.binaries import library
from tests.support.servers import world
from tests.support.servers.packages import Channel, Index
from tests.support.servers.server import Server
from tests.support.servers.world import PYTHON, SITE, tag
from tests.support.servers.xla_world import add_xla_frameworks

MAC = ("--platform", "osx-arm64")
NONE = ("--gpu", "none")
GPU = (*RTX_3080, "--python", PYTHON)
EVERYWHERE = (*GPU, *NONE, *MAC)

# It does as much arithmetic as `gpuenv verify` asks of a CPU, and does it wrong if $STANDIN_ERROR says by how much.
CPU_TORCH = """
import os
from . import version
__version__ = "2.10.0"
class tensor(list):
    def mm(self, other):
        error = float(os.environ.get("STANDIN_ERROR", 0))
        return tensor([sum(a * b for a, b in zip(row, column)) + error for column in zip(*other)] for row in self)
    def tolist(self):
        return list(self)
"""


def _conda_forge(channel):
    world.conda_forge(channel)
    files = {f"{SITE}/torch/__init__.py": CPU_TORCH, f"{SITE}/torch/version.py": "cuda = None\n"}
    files[f"{SITE}/torch-2.10.0.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: torch\nVersion: 2.10.0\n"
    for version in ("2.10.0", "2.11.0"):
        channel.add(
            "pytorch", version, f"cpu_py{PYTHON.replace('.', '')}_100", [f"python {PYTHON}.*", "numpy"], files=files
        )
    interpreter = Path(sys._base_executable)
    files = {"bin/python": interpreter, "pyvenv.cfg": f"home = {interpreter.parent}\n", f"{SITE}/README": ""}
    channel.add("python", f"{PYTHON}.9", "0_cpython", files=files, subdir="osx-arm64")
    channel.add("python_abi", PYTHON, f"8_cp{PYTHON.replace('.', '')}", subdir="osx-arm64")
    for name, version in {"pip": "25.0", "setuptools": "84.0.0", "ninja": "1.13.0", "wheel": "1.0"}.items():
        channel.add(name, version, subdir="osx-arm64")
    channel.publish()


def _pypi(index):
    world.pypi(index)
    on_mac, on_linux = tag(PYTHON, "macosx_11_0_arm64"), tag(PYTHON)
    for version in ("2.10.0", "2.11.0"):
        index.add("torch", version, [], on_mac, {"torch/__init__.py": CPU_TORCH, "torch/version.py": "cuda = None\n"})
    # No table knows these, so their wheels have to tell.
    index.add("kernels-gpu", "1.0", [], on_linux, {"kernels/_C.so": library("sm_86")})
    index.add("needs-nccl", "1.0", ["nvidia-nccl-cu12"], on_linux)
    index.add("wrapper", "1.0", ["six", "xformers"])
    index.add("linux-only", "1.0", [], on_linux)
    for version in ("1.0", "2.0"):
        index.add("lagging", version, [], on_linux)
    index.add("lagging", "1.0", [], on_mac)
    index.add("onnxruntime-gpu", "1.20.0", [], on_linux, {"onnxruntime/_C.so": library("sm_86")})
    add_xla_frameworks(index, tag, PYTHON)
    index.add("tensorflow-cpu", "2.22.0", [], on_linux)
    index.add("numpy", "2.6.0")
    for version in ("1.20.0", "1.21.0"):
        index.add("onnxruntime", version)


@pytest.fixture(scope="package")
def world_server(tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    _conda_forge(Channel(root / "conda" / "conda-forge"))
    _pypi(Index(root / "simple"))
    world.other_sources(root)
    with Server(root) as server:
        yield server


def versions(lock, name):
    """The version of a package in each part, or None where a part lacks it."""
    return [part.versions.get(name) for part in lock.platforms]
