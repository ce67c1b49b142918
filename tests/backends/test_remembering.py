"""What a later question, or a later run, does not ask of the sources and the solvers again."""

import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from gpuenv.backends.uv import running
from gpuenv.backends.uv.running import Uv
from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080
from tests.support.faults import SOLVE
from tests.support.servers.packages import Channel
from tests.support.servers.server import PORTAL
from tests.support.solver_calls import count_solver_calls


def test_a_conda_refusal_is_remembered_with_its_words(gpuenv, monkeypatch):
    calls = count_solver_calls(monkeypatch)
    first = gpuenv(*SOLVE, "conda:ninja >=99")
    assert (first.code, calls.pop("conda") > 0) == (1, True)
    assert (gpuenv(*SOLVE, "conda:ninja >=99"), calls["conda"]) == (first, 0)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_further_channel_is_remembered_unless_it_is_given_by_its_url(gpuenv, growing, by_name):
    def version(published, *flags):
        channel = Channel(growing.folder / "conda" / "lab")
        channel.add("tool", published)
        channel.publish()
        shutil.rmtree("out", ignore_errors=True)
        name = "lab" if by_name else f"{growing.url}/conda/lab"
        assert gpuenv(*SOLVE, "conda:tool", "--channel", name, "-o", "out", *flags).code == 0
        return read_lock("out").find("tool").version

    assert [version("1"), version("2"), version("3", "--upgrade")] == ["1", "1" if by_name else "2", "3"]


def test_a_new_request_fetches_nothing_that_uv_has_just_read(gpuenv, world):
    assert gpuenv(*SOLVE, "trainer", "-o", "first").code == 0
    before = Counter(world.requests)
    assert before["/simple/trainer/"]
    assert gpuenv(*SOLVE, "trainer", "six", "-o", "second").code == 0
    assert [path for path in Counter(world.requests) - before if "six" not in path] == []


@pytest.mark.parametrize("headers", [{}, {"Cache-Control": "max-age=600"}], ids=["a bare mirror", "as PyPI"])
@pytest.mark.parametrize(("name", "version", "upgraded"), [("low", "9.0", ["low"]), ("numpy", "2.99", [])])
def test_an_upgrade_ends_the_pages_that_uv_has_read(gpuenv, growing, headers, name, version, upgraded):
    """The Choose stage leaves out NumPy, so only a later question needs its page."""
    growing.headers = headers
    assert gpuenv(*SOLVE, "low").code == 0
    growing.clock_stopped = True
    growing.wheel(name, version)
    assert gpuenv("solve", "--upgrade", *upgraded).code == 0
    assert read_lock(Path()).find(name).version == version


def test_a_login_page_that_uv_was_sent_does_not_last(gpuenv, world):
    world.faults = {"/simple/numpy/": PORTAL}
    assert gpuenv(*SOLVE).code == 4
    world.mend()
    assert gpuenv(*SOLVE).code == 0


def interrupt_uv(gpuenv, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Uv, "_attempt", Mock(side_effect=KeyboardInterrupt))
        assert gpuenv(*SOLVE, "six", "-o", "interrupted").code == 130


@pytest.mark.parametrize("doubt", ["an upgrade", "an upgrade, as PyPI", "Ctrl-C"])
def test_a_long_search_does_not_fetch_a_page_in_doubt_for_each_question(gpuenv, growing, monkeypatch, doubt):
    growing.headers = {"Cache-Control": "max-age=600"} if "PyPI" in doubt else {}
    assert gpuenv(*SOLVE, "high", "-o", "first").code == 0
    if doubt == "Ctrl-C":
        interrupt_uv(gpuenv, monkeypatch)
    before, calls = Counter(growing.requests), count_solver_calls(monkeypatch)
    flags = ["--upgrade"] * ("upgrade" in doubt)
    assert gpuenv("solve", "torch", "high", "low==1.0", *RTX_3080, *flags).code == 1
    assert calls["uv"] > 10
    # gpuenv reads the page too, and uv keeps none from a run that refreshes unless the server gives it a lifetime.
    assert 1 <= (Counter(growing.requests) - before)["/simple/high/"] <= 3


def test_a_login_page_from_an_interrupted_run_does_not_last(gpuenv, world, monkeypatch):
    world.faults = {"/simple/numpy/": PORTAL}
    with monkeypatch.context() as patch:
        patch.setattr(running, "check_pages_were_read", Mock(side_effect=KeyboardInterrupt))
        assert gpuenv(*SOLVE).code == 130
    world.mend()
    assert gpuenv(*SOLVE, "low").code == 0
