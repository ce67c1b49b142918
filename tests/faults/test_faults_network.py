"""Every part that fetches, against a server that misbehaves."""

import asyncio
import os
import random
import re
import time

import pytest
from rattler.index import index_fs

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.rattler_solver import RattlerSolver
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.problems import CondaProblem
from gpuenv.errors import ExternalError
from tests.support.faults import CONDA_PACKAGE, PREFIX, SOLVE, WHEEL, imports, set_timeouts
from tests.support.gpu.binaries import library
from tests.support.servers.packages import Channel, wheel
from tests.support.servers.server import DROP, MUTE, PORTAL, SLOW, STALL, Server

# From each part to the paths that it fetches, what is solved beforehand, and the command.
PARTS = {
    "repodata": (r"linux-64/repodata\.json$", None, SOLVE),
    "index page": ("/simple/torch/$", None, SOLVE),
    "uv's index page": ("/simple/six/$", None, (*SOLVE, "six")),
    "uv's wheel metadata": (r"/six-.*whl$", None, (*SOLVE, "six")),
    "uv's source archive": (r"oldie.*gz$", None, (*SOLVE, "oldie")),
    "source archive": (r"scatter.*gz$", None, (*SOLVE, "torch-scatter")),
    "conda package": (r"/python-3.*bz2$", (), ("install",)),
    "wheel": (r"/six-.*whl$", ("six",), ("install",)),
    "range reads": ("whl$", None, ("inspect", "{url}/" + WHEEL)),
    "whole download": ("bz2$", None, ("inspect", "{url}/" + CONDA_PACKAGE)),
}
CAUSES = {
    DROP: "connection closed|end of file",
    STALL: "no data for 1 s|time(d )?out",
    MUTE: "no data for 1 s|time(d )?out",
    503: "503",
    PORTAL: r"not a (\w+ )*(index|package)|hash|zip|extract",
}


@pytest.mark.parametrize("part", PARTS)
def test_a_lasting_fault_exits_4_with_the_address_and_a_passing_one_is_retried(gpuenv, world, monkeypatch, part):
    pattern, specs, command = PARTS[part]
    command = [word.format(url=world.url) for word in command]
    if specs is not None:
        assert gpuenv(*SOLVE, *specs).code == 0
    for fault, cause in CAUSES.items():
        if fault == MUTE and part not in ("index page", "conda package"):
            continue
        set_timeouts(monkeypatch, retries=0, timeout=1 if fault in (STALL, MUTE) else 20)
        world.faults = {pattern: fault}
        result = gpuenv(*command)
        assert (result.code, result.out, PREFIX.exists()) == (4, "", False), (fault, result)
        # uv names the wheel whose metadata it could not read, but not always its address.
        assert world.url in result.err or (part == "uv's wheel metadata" and "six" in result.err), (fault, result)
        assert re.search(cause, result.err), (fault, result)
        world.mend()
    set_timeouts(monkeypatch, retries=2)
    passing = [429, DROP]
    world.faults = {pattern: passing}
    result = gpuenv(*command)
    assert (result.code, passing) == (0, []), result.err
    assert command[0] != "solve" or "CUDA 12.8, from PyPI" in result.out


@pytest.mark.parametrize("part", ["repodata", "conda package", "range reads"])
def test_a_stall_is_retried_and_a_slow_link_is_no_stall(gpuenv, world, monkeypatch, part):
    pattern, specs, command = PARTS[part]
    if specs is not None:
        gpuenv(*SOLVE, *specs)
    set_timeouts(monkeypatch, retries=1, timeout=2)
    world.faults = {pattern: (passing := [STALL, SLOW])}
    result = gpuenv(*(word.format(url=world.url) for word in command))
    assert (result.code, passing) == (0, []), result.err
    assert [path for path in world.served if re.search(pattern, path)] == [], "the slow answer was given up"


def test_the_page_with_a_projects_dates_is_fetched_like_any_other(world):
    world.faults = {"/six/$": [DROP, PORTAL]}
    histories = Histories(Http(PipConfig.load()))
    with pytest.raises(ExternalError, match="not a package index page"):
        histories.of("six")
    assert histories.of("six").get("1.16.0")


def test_retries_are_bounded_whatever_pause_the_server_asks_for(gpuenv, world, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    set_timeouts(monkeypatch, retries=3, timeout=7)
    world.faults, world.headers = {"bz2$": 429}, {"Retry-After": "86400"}
    assert gpuenv("inspect", f"{world.url}/{CONDA_PACKAGE}").code == 4
    assert (len(world.requests), pauses) == (4, [7, 7, 7])


def test_a_time_limit_that_is_no_number_is_bad_input(gpuenv, monkeypatch):
    monkeypatch.setenv("GPUENV_HTTP_TIMEOUT", "1m")
    result = gpuenv(*SOLVE)
    assert (result.code, "GPUENV_HTTP_TIMEOUT must be" in result.err) == (2, True)


@pytest.mark.parametrize("source", ["pip", "conda"])
def test_a_mirror_without_the_platform_is_not_an_empty_channel(gpuenv, world, source):
    world.faults = {"/linux-64/": 404}
    result = gpuenv(*SOLVE, "--source", source)
    assert (result.code, f"{world.url}/conda/conda-forge/linux-64/" in result.err) == (4, True), result


def test_finished_downloads_are_not_fetched_again(gpuenv, world, monkeypatch):
    set_timeouts(monkeypatch, retries=0, timeout=3)
    gpuenv(*SOLVE, "six", "conda:ffmpeg")
    world.served.clear()
    world.faults = {"/ffmpeg-": STALL, "/six-": STALL}
    assert gpuenv("install").code == 4
    assert any(path.endswith(".whl") for path in world.served), "wheels do not wait for conda's packages"
    world.mend()
    world.faults = {"/six-": 503}
    assert gpuenv("install").code == 4
    world.mend()
    assert (gpuenv("install").code, imports("torch, six")) == (0, True)
    files = [path for path in world.served if path.endswith((".whl", ".bz2"))]
    assert sorted(files) == sorted(set(files))


def test_a_source_archive_of_the_users_is_fetched_once_for_solve_and_install(gpuenv, world, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    url = f"{world.url}/simple/homemade/homemade-1.0.tar.gz"
    result = gpuenv(*SOLVE, f"homemade @ {url}", "--build", "homemade", "--install")
    assert (result.code, world.served.count(url.removeprefix(world.url))) == (0, 1), result.err


@pytest.mark.parametrize(("ranges", "head"), [("claimed", None), (True, 405)])
def test_a_server_that_ignores_ranges_or_refuses_head(gpuenv, world, ranges, head):
    world.ranges, world.faults = ranges, {"whl$": [head]}
    assert gpuenv("inspect", f"{world.url}/{WHEEL}", "--json").json["cudnn"] == "8.5.0.96"


def test_range_reads_go_on_from_the_file_that_failed(gpuenv, world, tmp_path, monkeypatch):
    padding = random.Random(0).randbytes(100_000)
    name, data = wheel("ops", "1", files={f"{n}.so": library(f"sm_{n}") + padding for n in (70, 80, 90)})
    (tmp_path / name).write_bytes(data)
    with Server(tmp_path) as server:
        server.faults = {"whl$": (passing := [None, None, None, DROP])}
        facts = gpuenv("inspect", f"{server.url}/{name}", "--json").json
    assert ([entry["name"] for entry in facts["libraries"]], passing) == (["70.so", "80.so", "90.so"], [])


def test_a_source_archive_with_a_wrong_hash_is_not_kept(world):
    url, http = f"{world.url}/simple/homemade/homemade-1.0.tar.gz", Http(PipConfig())
    for _ in range(2):
        with pytest.raises(ExternalError, match="has the hash"):
            fetch_archive(url, "0" * 64, http)
    world.faults = {"gz$": [PORTAL]}
    with pytest.raises(ExternalError, match="not a whole"):
        fetch_archive(url, None, http)
    assert fetch_archive(url, None, http).read_bytes()[:2] == b"\x1f\x8b"


def test_sharded_repodata_is_used_where_it_is_offered(world, tmp_path, monkeypatch):
    channel = Channel(tmp_path / "sharded" / "conda-forge")
    for name in ("python", "ninja", "make"):
        channel.add(name, "1.0")
    asyncio.run(index_fs(channel.folder, write_shards=True))
    set_timeouts(monkeypatch, retries=1)
    with Server(tmp_path / "sharded") as server:
        config = CondaConfig(alias=server.url)
        server.faults = {"/shards/": [DROP]}
        for offline in (False, True):
            (record,) = Channels([config.channel("conda-forge")], config, offline=offline).records("ninja", "linux-64")
            assert record.url == f"{config.channel('conda-forge').url}/linux-64/ninja-1.0-0.tar.bz2"
    assert len({path for path in server.requests if "/shards/" in path}) == 1
    assert [path for path in server.requests if "repodata.json" in path] == []


def test_a_shard_that_breaks_off_within_a_solve_is_fetched_again(world, tmp_path, monkeypatch):
    channel = Channel(tmp_path / "sharded" / "conda-forge")
    channel.add("ninja", "1.0")
    asyncio.run(index_fs(channel.folder, write_shards=True))
    set_timeouts(monkeypatch, retries=1)
    with Server(tmp_path / "sharded") as server:
        config = CondaConfig(alias=server.url)
        server.faults = {"/shards/": [DROP]}
        solver = RattlerSolver(Channels([config.channel("conda-forge")], config))
        assert [package.name for package in solver.solve(CondaProblem(("ninja",), (), "linux-64", ()))] == ["ninja"]
