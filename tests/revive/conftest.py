from pathlib import Path

import pytest

from gpuenv.files import MARK
from tests.conftest import RTX_3080
from tests.support.servers.world import PYTHON


@pytest.fixture
def revive(gpuenv):
    """Revives the folder `repo` with the one Python of the loopback world that can be installed."""

    def run(*arguments):
        flags = ("--compile-only",) * ("--no-install" not in arguments)
        return gpuenv("revive", "repo", *RTX_3080, "--python", PYTHON, *flags, *arguments)

    return run


def repository(files):
    for name, content in files.items():
        path = Path("repo", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def snapshot():
    """The repository's files, without what gpuenv adds beside them."""
    ours = {".gpuenv", "gpuenv-lock", "conda-lock.yml", "__pycache__"}
    paths = (path for path in Path("repo").rglob("*") if path.is_file() and ours.isdisjoint(path.parts))
    return {path: path.read_bytes() for path in paths if not path.read_bytes().startswith(MARK.encode())}
