"""The loopback world for conda, micromamba and pixi, which are stricter than rattler's installer.

Its packages link to no file outside them, and give the size and hash of each of their files.
Its torch gets through the probe, which skips the checks that need a compiler or a GPU.
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pip
import pytest

from tests.support.servers import packages, world
from tests.support.servers.packages import Channel, tarball
from tests.support.servers.server import Server
from tests.support.servers.world import PYTHON, SITE, build_world, torch_files

_PROBED = """
import types
_C, cuda = None, types.SimpleNamespace(is_available=lambda: False)
ones = lambda _: types.SimpleNamespace(numpy=list)
"""
_NO_NVCC = "import os\nCUDA_HOME = os.devnull\nfor name in 'CUDA_HOME', 'CUDA_PATH': os.environ.pop(name, None)\n"


def _torch_files(version, cuda, code, root=""):
    files = torch_files(version, cuda, code, root)
    files[f"{root}torch/__init__.py"] += _PROBED
    return files | {f"{root}torch/utils/cpp_extension.py": _NO_NVCC}


def _conda_package(index, files):
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    files = {name: data for name, data in files.items() if not isinstance(data, Path)}
    paths = [
        {"_path": name, "path_type": "hardlink", "size_in_bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    ]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    return tarball(info | files)


def publish_channel(folder, packages_files):
    """A channel in a folder, with version 1 of each named package. Returns the flags that add it."""
    channel = Channel(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packages, "conda_package", _conda_package)
        for name, files in packages_files.items():
            channel.add(name, "1", files=files)
    channel.publish()
    return "--channel", folder


def _replace_links(channel):
    channel.records["linux-64"] = json.loads((channel.folder / "linux-64/repodata.json").read_bytes())["packages"]
    interpreter = Path(sys._base_executable)
    # Python looks for pyvenv.cfg from the name that it was started under.
    start = f'#!{shutil.which("bash")}\nexec -a "$0" "{interpreter}" "$@"\n'
    files = {"bin/python": start, f"bin/python{PYTHON}": start, "pyvenv.cfg": f"home = {interpreter.parent}\n"}
    channel.add("python", f"{PYTHON}.9", "0_cpython", files=files | {f"{SITE}/README": ""})
    borrowed = f"__path__, __file__ = {pip.__path__!r}, {pip.__file__!r}\nexec(open(__file__).read())\n"
    channel.add("pip", "25.0", depends=["python"], files={f"{SITE}/pip/__init__.py": borrowed})
    channel.publish()


@pytest.fixture(scope="module")
def world_server(tmp_path_factory):
    """Imported into a test module, it takes the place of the usual one."""
    root = tmp_path_factory.mktemp("world")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packages, "conda_package", _conda_package)
        patch.setattr(world, "torch_files", _torch_files)
        build_world(root)
        _replace_links(Channel(root / "conda" / "conda-forge"))
    with Server(root) as server:
        server.root = root
        yield server
