"""gpuenv check"""

import shutil
from pathlib import Path

import pytest

from tests.conftest import RTX_3080


@pytest.fixture
def locked(solved, world):
    solved(*RTX_3080)
    world.reset()
    yield
    assert world.requests == []


def test_each_machine_gets_its_verdict_and_reason(gpuenv, locked):
    assert gpuenv("check", "--gpu", "RTX 4090", "--driver", "570").code == 0
    old = gpuenv("check", "--driver", "470")
    assert (old.code, "needs driver 525.60.13 or newer, not 470" in old.out) == (1, True)
    result = gpuenv("check", "--gpu", "K80", "--gpu", "A100", "--json")
    assert (result.code, result.json["ok"]) == (1, False)
    assert [(host["host"], host["status"]) for host in result.json["hosts"]] == [("K80", "failed"), ("A100", "passed")]
    assert "no machine code for the Tesla K80" in result.json["hosts"][0]["reason"]


def test_a_node_whose_driver_changed_is_caught(gpuenv, locked, machine):
    assert gpuenv("check").code == 3
    Path("none.json").write_text(gpuenv("detect", "--json").out)
    machine.nvml(driver="550.120")
    Path("good.json").write_text(gpuenv("detect", "--json").out)
    assert gpuenv("check").code == 0
    machine.nvml(driver="470.57.02")
    assert gpuenv("check").code == 1
    machine.nvml(init="18")
    assert gpuenv("check").code == 1
    hosts = gpuenv("check", "--host", "none.json", "--host", "good.json", "--json").json["hosts"]
    assert [host["status"] for host in hosts] == ["failed", "passed"]


def test_an_add_on_that_a_card_cannot_run_fails(gpuenv, solved):
    solved("flash-attn", *RTX_3080)
    result = gpuenv("check", "--gpu", "T4")
    assert (result.code, "flash-attn needs compute capability 8.0" in result.out) == (1, True)


def test_a_lock_is_stale_when_the_project_asks_for_something_else(gpuenv, tmp_path):
    Path("requirements.txt").write_text("torch\n-r more.txt\n")
    Path("more.txt").write_text("six\nlow\n")
    assert gpuenv("solve", "--from", ".", *RTX_3080).code == 0
    clone = shutil.copytree(".", tmp_path / "clone")

    def stale():
        result = gpuenv("check", clone, *RTX_3080, "--json")
        assert result.code == bool(result.json["stale"])
        return result.json["stale"] and [text.rpartition("/")[2] for text in result.json["stale"]]

    (clone / "more.txt").write_text("# why\r\nLow\r\nsix\r\n", encoding="utf-16")
    assert stale() == []
    (clone / "more.txt").write_text("six\nlow<2\n")
    (clone / "requirements-dev.txt").write_text("high")
    assert stale() == ["more.txt has changed.", "requirements-dev.txt is new."]
    (clone / "more.txt").unlink()
    assert stale() == ["more.txt does not exist."]
    (clone / "requirements.txt").unlink()
    assert stale() is None
