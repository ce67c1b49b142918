"""Making bundles on the loopback world, and starting them as a user would."""

import hashlib
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuenv.export.setup_script.script import pinned_micromamba
from gpuenv.tables import settings
from tests.support.exports import run
from tests.support.servers.packages import tarball


@contextmanager
def serving_installer(world, archive):
    """The world's conda-forge has these bytes as the pinned micromamba, until the block is left."""
    path = world.root / "conda/conda-forge/linux-64" / pinned_micromamba("linux-64").filename
    path.write_bytes(archive)
    yield
    path.unlink()


@pytest.fixture
def stand_in_installer(world, monkeypatch):
    """The world's conda-forge gets a pinned micromamba that does nothing, and its hash is taken for the real one."""
    archive = tarball({"info/index.json": "{}", "bin/micromamba": "#!/bin/sh\nexit 1\n"})
    monkeypatch.setitem(settings("export")["micromamba"]["sha256"], "linux-64", hashlib.sha256(archive).hexdigest())
    with serving_installer(world, archive):
        yield


def members(bundle):
    """The content of each file, by its path below the bundle's folder."""
    with tarfile.open(bundle) as tar:
        return {entry.name.split("/", 1)[-1]: tar.extractfile(entry).read() for entry in tar}


def on_node(bundle, folder):
    """Moves the bundle into a new folder, and takes its script out there. Returns the script."""
    folder.mkdir()
    moved = Path(bundle).rename(folder / Path(bundle).name)
    assert run("tar", "-xf", moved.name, "setup.sh", cwd=folder).returncode == 0
    return folder / "setup.sh"
