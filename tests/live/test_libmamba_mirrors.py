"""conda's own solver, which comes from conda-forge, against unusual loopback mirrors."""

import asyncio

import pytest
from rattler.index import index_fs

from gpuenv.lock.file import read_lock
from tests.backends.test_mirrors import move_packages
from tests.live.conftest import real_conda
from tests.support.faults import SOLVE

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def conda():
    return real_conda()


def test_it_reads_only_shards_and_then_solves_offline(conda, solved, growing, monkeypatch):
    monkeypatch.setenv("CONDA_EXE", str(conda))
    asyncio.run(index_fs(growing.folder / "conda" / "conda-forge", write_shards=True))
    request = (*SOLVE[1:], "--solver", "libmamba")
    lock = solved(*request)
    assert [path for path in growing.requests if "repodata.json" in path] == []
    growing.reset()
    assert (solved(*request, "--offline"), growing.requests) == (lock, [])


@pytest.mark.parametrize("mirror", ["base_url", "folder"])
def test_both_solvers_lock_the_same_urls_from_an_unusual_mirror(conda, solved, growing, monkeypatch, mirror):
    monkeypatch.setenv("CONDA_EXE", str(conda))
    if mirror == "folder":
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (growing.root / "conda").as_uri())
    for channel in ("conda-forge", "nvidia") if mirror == "base_url" else ():
        move_packages(growing, channel, f"{growing.url}/pool/")
    request = (*SOLVE[1:], "--upgrade", "--channel", f"{growing.url}/conda/nvidia", "conda:cuda-cccl")
    locks = [solved(*request, "--solver", solver) for solver in ("rattler", "libmamba")]
    for name in ("python", "cuda-cccl"):
        assert locks[0].find(name).url == locks[1].find(name).url


def test_an_upgrade_reads_the_index_again(conda, gpuenv, solved, growing, monkeypatch):
    monkeypatch.setenv("CONDA_EXE", str(conda))
    request = (*SOLVE[1:], "--solver", "libmamba")
    first = solved(*request)
    growing.clock_stopped = True
    growing.conda("ninja", "2.0")
    assert gpuenv("solve", *request, "-o", "remembered").code == 0
    assert read_lock("remembered").find("ninja") == first.find("ninja")
    assert solved(*request, "--upgrade", "ninja").find("ninja").version == "2.0"
