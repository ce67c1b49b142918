"""conda's own solver, which comes from conda-forge, against a loopback server that misbehaves."""

import shutil

import certifi
import pytest

from gpuenv.lock.file import read_lock
from tests.backends.test_mirrors import move_packages
from tests.backends.test_sources import SECRET, files_with_secret
from tests.live.conftest import real_conda
from tests.support.faults import SOLVE, set_timeouts
from tests.support.servers.server import DROP, PORTAL, STALL, Server, self_signed

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def conda():
    return real_conda()


@pytest.fixture
def solve(conda, gpuenv, world, tmp_path, monkeypatch):
    """Solves with conda's cache empty. rattler's is fresh, so it is conda that meets the faults."""
    monkeypatch.setenv("CONDA_EXE", str(conda))
    world.headers = {"Cache-Control": "max-age=600"}
    assert gpuenv(*SOLVE).code == 0

    def run(*arguments, cached=False):
        if not cached:
            shutil.rmtree(tmp_path / "cache/libmamba", ignore_errors=True)
        return gpuenv(*SOLVE, "--solver", "libmamba", "-o", "conda", *arguments)

    return run


@pytest.mark.parametrize("fault", [DROP, STALL, PORTAL, 503, 404])
def test_a_lasting_fault_exits_4_and_leaves_nothing_behind(solve, world, monkeypatch, fault):
    set_timeouts(monkeypatch, retries=0, timeout=2)
    world.faults = {r"linux-64/repodata\.json": fault}
    result = solve()
    assert (result.code, world.url in result.err) == (4, True), result
    world.mend()
    assert solve(cached=True).code == 0


def test_a_passing_fault_is_retried(solve, world):
    world.faults = {r"linux-64/repodata\.json$": (passing := [503, DROP])}
    result = solve()
    assert (result.code, passing) == (0, []), result


def test_offline_with_an_empty_or_a_damaged_cache(solve, world, tmp_path):
    world.requests.clear()
    result = solve("--offline")
    assert (result.code, "--offline" in result.err, world.requests) == (4, True, []), result
    assert (solve().code, solve("--offline", cached=True).code) == (0, 0)
    for path in (tmp_path / "cache/libmamba/cache").iterdir():
        if not path.name.endswith(".info.json"):
            path.write_bytes(b"\xff" * path.stat().st_size)
    assert solve(cached=True).code == 0


def test_a_password_in_the_mirrors_url_reaches_no_file(solve, world, tmp_path, monkeypatch):
    world.login = f"me:{SECRET}"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", world.url.replace("://", f"://{world.login}@") + "/conda")
    assert (solve().code, files_with_secret(tmp_path)) == (0, [])


def test_proxy_certificate_and_netrc(solve, world, tmp_path, monkeypatch):
    authority, certificate = self_signed(tmp_path)
    (tmp_path / "home/.netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    with Server(world.root, certificate) as secure:
        secure.login = "me:s3cret"
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{secure.url}/conda")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())
        for setting in (authority, "false"):
            (tmp_path / "home/.condarc").write_text(f"ssl_verify: {setting}\n")
            result = solve()
            assert result.code == 0, result
    with Server(world.root) as proxy:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "http://localhost:9/conda")
        (tmp_path / "home/.condarc").write_text(f"proxy_servers:\n  http: {proxy.url}\n")
        result = solve()
        assert result.code == 0, result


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
    growing.conda("ninja", "2.0")
    assert gpuenv("solve", *request, "-o", "remembered").code == 0
    assert read_lock("remembered").find("ninja") == first.find("ninja")
    assert solved(*request, "--upgrade", "ninja").find("ninja").version == "2.0"
