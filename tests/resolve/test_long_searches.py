"""A search skips what is sure to fail, says what it is trying, and gives up after a stated number of attempts."""

import json
import re
import signal
import subprocess
import time
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from gpuenv.backends.threads import in_background
from gpuenv.cli.common import output
from gpuenv.errors import InputError
from gpuenv.resolve.effort import head_start
from gpuenv.resolve.repair import loop
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.packages import Index
from tests.support.servers.server import MUTE
from tests.support.servers.world import tag

PKG_INFO = "Metadata-Version: 2.2\nName: helper\nVersion: 1.0\n"


def attempts(result):
    """The attempts that `-v` has shown before any search for alternatives."""
    return re.findall(r"(?m)^Solving (.*?)(?: \(attempt.*)?$", result.err.partition("Looking for the nearest")[0])


@pytest.fixture
def fussy(growing):
    """A conda package that is for Python 3.10, which only conda's solver can tell."""
    growing.conda("fussy", "1.0", depends=["python 3.10.*"])
    return "conda:fussy"


def test_packages_that_clash_take_one_attempt(gpuenv):
    result = gpuenv("solve", "torch", "high", "low==1.0", *RTX_3080, "-v")
    assert "These requirements clash with each other: high and low==1.0." in result.out
    assert attempts(result) == ["torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.13"]


def test_a_clash_on_some_pythons_does_not_rule_out_the_others(solved, growing):
    growing.wheel("moody", "1.0", ["low>=2; python_version >= '3.12'"])
    assert str(solved("torch==2.10.0", "moody==1.0", "low==1.0", *RTX_3080).python) == "3.11"


def test_few_of_many_requirements_are_found_at_fault(gpuenv, growing):
    chain = [f"link{number}" for number in range(8)]
    for name in chain:
        growing.wheel(name, "1.0")
    result = gpuenv("solve", *chain[:5], "high", *chain[5:], "low==1.0", *RTX_3080, "--json")
    assert result.json["reason"].startswith("These requirements clash with each other: high and low==1.0.")


def test_a_search_gives_up_and_says_what_to_pin(gpuenv, solved, fussy, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "2")
    result = gpuenv("solve", "torch", fussy, *RTX_3080, "-v")
    assert (result.code, list(Path().iterdir())) == (1, [])
    assert "Python 3.12 (attempt 2 of at most 2)" in result.err
    assert result.out.splitlines() == [
        "gpuenv gave up after 2 failed attempts, though there may be a solution. "
        "Next it would try torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.11.",
        "Pin torch and Python (--python) so that less is left to try, or set GPUENV_MAX_ATTEMPTS to a higher number.",
    ]
    # What the first run has left in the cache buys no further attempts.
    assert gpuenv("solve", "torch", fussy, *RTX_3080).out == result.out
    assert gpuenv("solve", "torch", fussy, *RTX_3080, "--python", "3.10", "--dry-run").code == 0
    monkeypatch.delenv("GPUENV_MAX_ATTEMPTS")
    assert str(solved("torch", fussy, *RTX_3080).python) == "3.10"


def test_a_refusal_says_when_its_own_search_was_cut_short(gpuenv, fussy, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "1")
    cause, note = gpuenv("solve", "torch==1.4.0", fussy, *RTX_3080, "--json").json["reason"].splitlines()
    assert "has no machine code for the GeForce RTX 3080" in cause
    assert note == "gpuenv gave up looking for further requests that work after 1 failed attempt (GPUENV_MAX_ATTEMPTS)."


def test_a_budget_that_is_no_number_is_bad_input(gpuenv, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "many")
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, result.err) == (
        2,
        "error: GPUENV_MAX_ATTEMPTS must be a whole number, 1 or more, not 'many'.\n",
    )


@pytest.mark.parametrize(("seconds", "is_told"), [(0, True), (3600, False)])
def test_a_log_hears_of_a_search_only_once_it_is_long(gpuenv, fussy, monkeypatch, seconds, is_told):
    monkeypatch.setattr(output, "_QUIET_SECONDS", seconds)
    result = gpuenv("solve", "torch", fussy, *RTX_3080)
    line = "Still searching. Solving torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.12 (attempt 2 of at most 100)"
    assert (result.code, line in result.err.splitlines()) == (0, is_told)


def test_a_refusal_with_nothing_else_to_try_offers_a_newer_driver_and_glibc(gpuenv, growing):
    growing.wheel("kernels-of-today", "1.0", tag=tag("3.12", "manylinux_2_34_x86_64"))
    growing.wheel("engine", "1.0", ["kernels-of-today"])
    result = gpuenv("solve", "torch==2.11.0", "engine", *RTX_3080, "--json").json
    (offer,) = (each for each in result["alternatives"] if each["solved"])
    assert offer["description"] == "With driver 580 and glibc 2.34: torch 2.11.0 (CUDA 13.0, PyPI)"
    assert gpuenv("solve", *offer["args"]).code == 0


def test_on_arm_with_cuda_12_pytorchs_index_is_suggested(gpuenv, growing):
    forge = growing.folder / "conda" / "conda-forge"
    records = json.loads((forge / "linux-64/repodata.json").read_text())["packages"]
    pythons = {name: each | {"subdir": "linux-aarch64"} for name, each in records.items() if each["name"] == "python"}
    (forge / "linux-aarch64/repodata.json").write_text(json.dumps({"packages": pythons}))
    growing.wheel("torch", "2.11.0", tag=tag("3.13", "manylinux_2_28_aarch64"))
    result = gpuenv("solve", "torch", "--gpu", "GH200", "--driver", "550.90.07", "--json").json
    assert "needs driver 580" in result["reason"]
    (offer,) = result["alternatives"]
    assert (offer["solved"], "--torch-index" in offer["args"]) == (False, True)


@pytest.fixture
def large(growing):
    """A package with twelve compiled dependencies for each Python, and a last one that the caller publishes."""
    parts = [f"part{number}" for number in range(12)]
    for name, python in product(parts, ("3.10", "3.11", "3.12", "3.13", "3.14")):
        growing.wheel(name, "1.0", tag=tag(python))
    growing.wheel("large", "1.0", ["torch", *parts])
    growing.wheel("large", "2.0", ["torch", *parts, "wrapper"])
    growing.wheel("wrapper", "1.0", ["zcore"])
    return growing


def test_a_failure_is_confirmed_on_other_pythons_without_fetching_their_wheels(solved, large):
    large.wheel("zcore", "1.0", tag="py3-none-manylinux_2_34_x86_64")
    lock = solved("large", *RTX_3080)
    assert (version_in(lock, "large"), str(lock.python)) == ("1.0", "3.13")
    assert {found[0] for path in large.requests if (found := re.search(r"(?<=part0-1.0-)cp\d+", path))} == {"cp313"}


def test_a_python_on_which_the_failure_is_not_confirmed_is_asked_in_full(solved, large):
    large.wheel("zcore", "1.0", tag=tag("3.11"))
    lock = solved("large", *RTX_3080)
    assert (version_in(lock, "large"), str(lock.python), version_in(lock, "part0")) == ("2.0", "3.11", "1.0")


def test_uv_is_kept_from_the_source_of_a_release_whose_wheels_do_not_fit(solved, growing):
    growing.wheel("engine", "1.0", ["torch"])
    growing.wheel("engine", "2.0", ["torch"], tag="py3-none-manylinux_2_34_x86_64")
    growing.sdist("engine", "2.0")
    assert version_in(solved("engine", *RTX_3080), "engine") == "1.0"
    assert [path for path in growing.requests if "engine-2.0" in path] == []


@pytest.fixture
def tuner(growing):
    """Its newest release needs a torch that the driver cannot run, the one before has no Python 3.13, and the rest
    are sources."""
    growing.wheel("tuner", "4.0", ["torch>=2.11"])
    growing.wheel("tuner", "3.0", ["torch", "codec"])
    growing.wheel("codec", "1.0", tag=tag("3.12"))
    for version in ("1.0", "2.0"):
        growing.sdist("tuner", version)
    return growing


@pytest.mark.parametrize("specs", [["tuner"], ["six", "tuner"]])
def test_every_python_is_asked_for_a_packages_wheels_before_any_reads_its_old_sources(solved, tuner, specs):
    lock = solved(*specs, *RTX_3080)
    assert (version_in(lock, "tuner"), str(lock.python)) == ("3.0", "3.12")
    assert [path for path in tuner.requests if re.search(r"tuner-.*\.tar\.gz", path)] == []


def test_an_old_source_is_still_taken_where_a_package_that_counts_more_needs_it(solved, growing):
    growing.wheel("suite", "1.0")
    growing.wheel("suite", "2.0", ["helper<2"])
    growing.wheel("helper", "2.0")
    Index(growing.folder / "simple").add_sdist("helper", "1.0", {"PKG-INFO": PKG_INFO})
    lock = solved("six", "suite", "helper", "--no-torch", *RTX_3080)
    assert [version_in(lock, name) for name in ("suite", "helper")] == ["2.0", "1.0"]


def test_a_range_that_a_builds_bound_rules_out_costs_no_attempt(gpuenv):
    result = gpuenv("solve", "torch==2.1.0", "numpy>=2", *RTX_3080, "-v")
    assert (result.code, attempts(result)) == (1, [])
    assert "needs numpy<2, not numpy>=2" in result.out


def test_the_torch_that_an_extra_states_rules_out_all_older_builds_at_once(gpuenv, growing):
    # With a date, the Choose stage's failure proves nothing for the attempts.
    flags = ("--source", "pip", "--python", "3.10", "--exclude-newer", "2026-12-01", "-v")
    result = gpuenv("solve", "torch<2.6", "transformers>=5,<5.18", *RTX_3080, *flags)
    assert (result.code, result.out.splitlines()[1]) == (1, "transformers 5.0 needs torch>=2.6.")
    assert len(attempts(result)) == 1


def test_a_package_that_a_yanks_reason_names_has_no_part_in_the_clash(gpuenv, growing):
    growing.wheel("transformers", "5.1")
    growing.yanked["transformers", "5.1"] = "It lost tensorflow (by mistake), sorry."
    result = gpuenv("solve", "torch<2.6", "transformers>=5,<5.18", *RTX_3080, "-v")
    assert (result.code, "by mistake" in result.err, len(attempts(result))) == (1, True, 1)


def comes_to_be_asked(world, path):
    deadline = time.monotonic() + 25
    while path not in world.requests and time.monotonic() < deadline:
        time.sleep(0.05)
    return path in world.requests


def mend_once_asked(world, path):
    was_asked = comes_to_be_asked(world, path)
    world.mend(resume=True)
    return was_asked


def test_uv_fetches_while_condas_index_is_on_its_way(solved, world, monkeypatch):
    monkeypatch.setattr(head_start, "_THIS_MACHINE", ())
    world.faults["repodata"] = MUTE
    # Only uv asks for NumPy's page, which trainer needs.
    was_early = in_background(partial(mend_once_asked, world, "/simple/numpy/"))
    assert pick(solved("trainer", *RTX_3080)) == ("2.10.0", "12.8", "pypi")
    assert was_early()


def test_the_search_for_the_nearest_release_does_not_try_each_one_on_the_way_up(gpuenv, growing):
    growing.wheel("nvidia-cuda-runtime-cu12", "12.8.90")
    for patch in range(1, 21):
        growing.wheel("torch", f"2.10.{patch}", ["nvidia-cuda-runtime-cu12==12.8.90"], tag("3.13"))
    growing.wheel("recent", "1.0", ["torch>=2.10.17"])
    result = gpuenv("solve", "torch==2.10.1", "recent", "--python", "3.13", "--source", "pip", *RTX_3080, "-v")
    assert "gpuenv solve torch==2.10.17 recent" in result.out
    on_the_way = set(re.findall(r"Solving torch 2\.10\.(\d+) ", result.err)) - {"17"}
    assert 1 <= len(on_the_way) <= 3


def test_a_build_whose_nvidia_libraries_do_not_solve_is_tried_on_one_python(gpuenv, growing):
    needs = ["nvidia-cuda-runtime-cu12==12.8.90", "nvidia-cudnn-cu12==9.10.2.21", "nvidia-nccl-cu12==2.99"]
    for python in ("3.11", "3.12", "3.13"):
        growing.wheel("torch", "2.10.1", needs, tag(python))
    result = gpuenv("solve", "torch", *RTX_3080, "-v")
    assert (result.code, attempts(result)) == (
        0,
        [f"torch {version} (CUDA 12.8, PyPI) with Python 3.13" for version in ("2.10.1", "2.10.0")],
    )


def test_each_frameworks_page_is_read_while_condas_index_is_on_its_way(gpuenv, world, monkeypatch):
    monkeypatch.setattr(head_start, "_THIS_MACHINE", ())
    world.faults["repodata"] = MUTE
    was_early = in_background(partial(mend_once_asked, world, "/simple/tensorflow/"))
    assert gpuenv("solve", "torch", "tensorflow", *RTX_3080).code == 0
    assert was_early()


def test_a_head_start_that_still_waits_for_a_page_ends_with_the_solve(gpuenv, world, monkeypatch):
    monkeypatch.setattr(head_start, "_THIS_MACHINE", ())
    started, popen = [], subprocess.Popen

    def noted(*arguments, **options):
        started.append(process := popen(*arguments, **options))
        return process

    def refuse(*_):
        assert comes_to_be_asked(world, "/simple/numpy/")
        raise InputError("The solve has ended.")

    world.faults["/simple/numpy/"] = MUTE
    monkeypatch.setattr(subprocess, "Popen", noted)
    monkeypatch.setattr(loop, "choose_and_solve", refuse)
    assert gpuenv("solve", "trainer", *RTX_3080).code == 2
    assert [process.poll() for process in started if "compile" in process.args] == [-signal.SIGKILL]
