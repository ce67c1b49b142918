"""Serves the stand-in apex from loopback, in place of each revision in gpuenv's table."""

import hashlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuenv.tables import settings
from tests.support.servers.packages import tarball
from tests.support.servers.server import Server

SOURCE = Path(__file__).parent / "apex"


def apex_archive(revision):
    files = {str(path.relative_to(SOURCE)): path.read_bytes() for path in sorted(SOURCE.rglob("*")) if path.is_file()}
    return tarball({f"apex/{name}": content for name, content in (files | {"REVISION": revision}).items()}, "w:gz")


@contextmanager
def stand_in_apex(folder):
    """Only commands that run in this process see the changed table."""
    folder.mkdir(parents=True, exist_ok=True)
    with Server(folder) as server, pytest.MonkeyPatch.context() as patch:
        for revision in settings("addons")["apex"]["revisions"]:
            name, archive = f"{revision['revision']}.tar.gz", apex_archive(revision["revision"])
            (folder / name).write_bytes(archive)
            patch.setitem(revision, "url", f"{server.url}/{name}")
            patch.setitem(revision, "sha256", hashlib.sha256(archive).hexdigest())
        yield server
