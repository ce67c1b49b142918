"""Signals, a full disk, and two runs at once."""

import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv.errors import ExternalError
from gpuenv.install.installer import install
from gpuenv.lock.file import read_lock
from tests.support.disks import disk  # noqa: F401
from tests.support.exports import run
from tests.support.faults import GPUENV, PREFIX, SOLVE, imports, slots, start
from tests.support.servers.server import STALL

SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])


def interrupt(world, pattern, number, *command):
    """Signal gpuenv alone, as `kill` does, in the middle of a download."""
    world.faults = {pattern: STALL}
    with start(*command) as process:
        assert world.struck.wait(60)
        process.send_signal(number)
        errors = process.communicate(timeout=20)[1]
    assert process.returncode == (130 if number == signal.SIGINT else -number), errors
    assert "Traceback" not in errors
    try:
        os.killpg(process.pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
    else:
        assert number == signal.SIGKILL, "a child was left running"
    world.mend()


@SIGNALS
def test_an_interrupted_solve_leaves_the_earlier_files(gpuenv, world, number):
    gpuenv(*SOLVE)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    shutil.rmtree("../cache")
    for pattern in (r"repodata\.json$", "/simple/six/$"):
        interrupt(world, pattern, number, *SOLVE, "six")
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert gpuenv(*SOLVE, "six").code == 0


@SIGNALS
def test_an_interrupted_install_leaves_the_last_environment_and_the_next_run_repairs(gpuenv, world, number):
    gpuenv(*SOLVE, "--install")
    good = PREFIX.resolve()
    gpuenv(*SOLVE, "six", "conda:ffmpeg")
    # First in the middle of both downloads, then of the wheel's alone.
    for pattern in ("/ffmpeg-|/six-", "/six-"):
        interrupt(world, pattern, number, "install")
        assert (PREFIX.resolve(), imports("torch")) == (good, True)
    assert number == signal.SIGKILL or slots() == [good]
    abandoned = set(slots()) - {good}
    assert (gpuenv("install").code, imports("torch, six")) == (0, True)
    assert set(slots()) == {good, PREFIX.resolve()}
    assert PREFIX.resolve() not in abandoned


def test_two_installs_into_one_prefix_take_turns(gpuenv, world):
    gpuenv(*SOLVE)
    world.faults = {"/python-3": STALL}
    with start("install") as first:
        assert world.struck.wait(60)
        with start("install") as second:
            assert "Waiting for another install" in second.stderr.readline()
            world.mend(resume=True)
            outputs = [process.communicate()[0].split(" in ")[0] for process in (first, second)]
    assert (outputs, len(slots()), imports("torch")) == (["Installed", "Already installed"], 1, True)


def test_runs_on_one_empty_cache(gpuenv, world, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    processes = [start(*SOLVE, "torch-scatter", "--install", "-o", name) for name in "ab"]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors
    assert [imports("torch, torch_scatter", name / PREFIX) for name in "ab"] == [True, True]
    assert read_lock("a") == read_lock("b")
    assert "".join(errors).count("Building torch-scatter") == 1
    once = [path for path in world.served if path.endswith((".bz2", ".gz"))]
    assert sorted(once) == sorted(set(once))


def test_free_space_is_checked_before_downloading_what_the_cache_lacks(gpuenv, world):
    gpuenv(*SOLVE)
    lock = read_lock(".")
    huge = replace(lock, platforms=(replace(lock.platforms[0], download_size=shutil.disk_usage(".").total),))
    world.requests.clear()
    with pytest.raises(ExternalError, match=r"needs at least .* GB in .*/cache, which has .* free"):
        install(huge)
    assert (world.requests, slots()) == ([], [])
    assert gpuenv("install").code == 0
    assert install(huge, "second").prefix.exists()


def test_a_failure_keeps_its_exit_code_whatever_would_crash_the_shutdown(gpuenv):
    """An abort at exit stands in for rattler's threads, whose crash is a matter of timing."""
    program = "import atexit, os, gpuenv.__main__ as program; atexit.register(os.abort); program.main()"
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    result = run(sys.executable, "-c", program, *SOLVE, "--offline", "--json", env=buffered)
    assert (result.returncode, json.loads(result.stdout)["exit_code"]) == (4, 4)


def test_a_full_disk_leaves_the_files_and_the_environment(disk):  # noqa: F811
    assert disk.run(*GPUENV, *SOLVE, "--install").returncode == 0
    files = ("cat", "conda-lock.yml", "environment.yml")
    before = disk.run(*files).stdout
    change = (*GPUENV, *SOLVE, "--source", "conda", "six")
    disk.leave(0)
    results = [disk.run(*change)]
    assert disk.run(*files).stdout == before
    disk.leave(60_000)
    assert disk.run(*change).returncode == 0
    for kilobytes in (40, 150):
        disk.leave(kilobytes)
        results.append(disk.run(*GPUENV, "install"))
        assert imports("torch", under=disk.under)
    for result in results:
        assert (result.returncode, "No space left" in result.stderr) == (4, True), result
    assert f"error: No space left in {disk.folder}" in results[1].stderr
    disk.leave(60_000)
    assert (disk.run(*GPUENV, "install").returncode, imports("torch, six", under=disk.under)) == (0, True)
