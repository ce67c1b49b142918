"""`--dry-run` and `--locked` never write."""

from pathlib import Path

import pytest

from tests.conftest import RTX_3080
from tests.support.faults import PREFIX, SOLVE
from tests.support.servers.world import PYTHON


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_a_dry_run_prints_the_change(gpuenv):
    assert (gpuenv(*SOLVE, "--dry-run").code, files()) == (0, {})
    gpuenv(*SOLVE)
    before, result = files(), gpuenv(*SOLVE, "six", "--dry-run")
    assert (result.code, "six  added 1.16.0" in result.out, files()) == (0, True, before)


def test_a_lock_is_up_to_date_whatever_has_been_published_and_without_a_network(gpuenv, growing):
    gpuenv(*SOLVE, "low")
    growing.wheel("low", "3.0")
    growing.reset()
    assert [gpuenv(*words, "--locked").code for words in (["solve"], [*SOLVE, "low"])] == [0, 0]
    assert growing.requests == []


@pytest.mark.parametrize("flags", [["--gpu", "A100"], ["--driver", "580"], ["--source", "conda"], ["torch", "six"]])
def test_a_lock_for_other_flags_is_not_up_to_date(gpuenv, flags):
    gpuenv(*SOLVE)
    before, result = files(), gpuenv("solve", *flags, "--locked")
    assert (result.code, flags[-1] in result.err, files()) == (1, True, before), result.err
    assert f"gpuenv solve {' '.join(flags)}`" in result.err


@pytest.mark.parametrize("command", ["solve", "install"])
@pytest.mark.parametrize("edit", [lambda path: path.write_text("torch\nsix\n"), Path.unlink], ids=["edited", "gone"])
def test_a_changed_project_fails(gpuenv, solved, command, edit):
    Path("requirements.txt").write_text("torch\n")
    solved("--from", "requirements.txt", *RTX_3080, "--python", PYTHON)
    edit(Path("requirements.txt"))
    before, result = files(), gpuenv(command, "--locked")
    assert (result.code, "requirements.txt" in result.err, files()) == (1, True, before)


def test_a_lock_that_is_up_to_date_installs(gpuenv):
    gpuenv(*SOLVE)
    assert (gpuenv("install", "--locked").code, PREFIX.exists()) == (0, True)


def test_no_lock_is_made(gpuenv):
    assert (gpuenv(*SOLVE, "--locked").code, files()) == (1, {})
