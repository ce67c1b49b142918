"""Solving beside a lock."""

import shutil
from pathlib import Path

import pytest

from gpuenv.lock.file import parse_lock, read_lock, render_lock
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.packages import Index
from tests.support.servers.world import extension_source

pytestmark = pytest.mark.usefixtures("world")
LOCK = Path("conda-lock.yml")


def publish_newer(growing):
    for name in ("low", "six"):
        growing.wheel(name, "9.0")
    growing.conda("ninja", "2.0")
    growing.conda("gxx_linux-64", "12.9.0", depends=["sysroot_linux-64"])


def changes(result):
    assert result.code == 0, result.out + result.err
    return {change["name"]: (change["before"], change["after"]) for change in result.json["lock_changes"]}


def test_the_same_inputs_give_the_same_bytes_whatever_has_been_published(gpuenv, solved, growing):
    solved("low", "six", "--gpu", "T4", *RTX_3080, "--glibc", "2.31")
    before = LOCK.read_bytes(), Path("environment.yml").read_bytes()
    publish_newer(growing)
    growing.wheel("six", "1.16.0", tag="cp313-cp313-manylinux1_x86_64")
    for arguments in ((), ("low", "six", *RTX_3080, "--gpu", "T4", "--glibc", "2.31")):
        assert "unchanged" in gpuenv("solve", *arguments).out
        assert (LOCK.read_bytes(), Path("environment.yml").read_bytes()) == before


def test_upgrade_frees_one_package_or_all(gpuenv, solved, growing):
    solved("low", "six", *RTX_3080)
    publish_newer(growing)
    assert changes(gpuenv("solve", "--upgrade", "LOW", "--json")) == {"low": ("2.0", "9.0")}
    assert "ninja  1.13.0 -> 2.0" in gpuenv("solve", "--upgrade", "ninja").out
    assert set(changes(gpuenv("solve", "--upgrade", "--json"))) == {"six", "gxx_linux-64"}
    unknown = gpuenv("solve", "--upgrade", "lwo")
    assert (unknown.code, "no such package" in unknown.err) == (2, True)


def test_an_index_that_was_just_read_is_read_again_only_to_upgrade(gpuenv, solved, growing):
    solved("low", *RTX_3080)
    growing.clock_stopped = True
    publish_newer(growing)
    growing.requests.clear()
    assert gpuenv("solve", "low", *RTX_3080, "-o", "elsewhere").code == 0
    assert [path for path in growing.requests if "repodata.json" in path or "/simple/" in path] == []
    assert {"low", "ninja"} <= set(changes(gpuenv("solve", "--upgrade", "--json")))


def test_a_new_request_moves_only_what_it_forces(gpuenv, solved):
    solved("torch==2.6.0", "low==1.0", "pillow==6.2.2", "--python", "3.10", *RTX_3080)
    result = gpuenv("solve", "high", "pillow", *RTX_3080, "--json")
    assert changes(result) == {"high": (None, "1.0"), "low": ("1.0", "2.0")}
    assert "--upgrade" in result.json["why_not_newer"]
    assert pick(solved("--upgrade", "torch"))[0] == "2.10.0"
    assert version_in(read_lock("."), "pillow") == "6.2.2"


def test_a_new_target_moves_the_framework_if_it_must(solved):
    solved("torch==2.0.1", *RTX_3080)
    assert pick(solved("torch", "--gpu", "A100", "--driver", "580"))[0] == "2.0.1"
    assert pick(solved("torch", "--gpu", "H100", "--driver", "580"))[0] == "2.16.0"


def test_a_source_build_keeps_its_version(solved):
    solved("torch-scatter==2.0.9", *RTX_3080)
    assert solved("torch-scatter", *RTX_3080).source_builds[0].version == "2.0.9"
    assert solved("--upgrade", "torch-scatter").source_builds[0].version == "2.1.2"


def test_a_source_build_moves_when_a_new_request_rules_it_out(solved, growing):
    Index(growing.folder / "simple").add_sdist("deepspeed", "0.3.0", extension_source("deepspeed", "0.3.0", ["low<2"]))
    solved("deepspeed==0.3.0", *RTX_3080)
    assert solved("deepspeed", "high", *RTX_3080).source_builds[0].version == "0.20.0"


def test_solve_alone_reads_the_project_again(gpuenv):
    Path("requirements.txt").write_text("torch==1.4.0\n")
    gpuenv("solve", "--from", ".", "--relax", *RTX_3080, "-o", "out")
    Path("requirements.txt").write_text("torch==1.4.0\nsix\n")
    assert changes(gpuenv("solve", "-o", "out", "--json")) == {"six": (None, "1.16.0")}


@pytest.mark.parametrize("command", [("solve",), ("solve", "six", *RTX_3080), ("check",), ("install",)])
def test_a_lock_of_a_later_format_asks_for_an_upgrade(gpuenv, solved, command):
    solved(*RTX_3080)
    LOCK.write_text(LOCK.read_text().replace("gpuenv_format: '2'", "gpuenv_format: '3'"))
    result = gpuenv(*command)
    assert (result.code, "Upgrade gpuenv" in result.err) == (2, True)


def test_a_released_lock_opens_whole(gpuenv):
    shutil.copy(Path(__file__).parents[1] / "released/format-1-lock.yml", LOCK)
    released = read_lock(".")
    assert (str(released.builds[0]), str(released.driver)) == ("torch 2.1.0 (CUDA 12.1, PyPI)", "525.60.13")
    assert parse_lock(render_lock(released, Path()), LOCK) == released
    assert gpuenv("check", "--gpu", "T4", "--driver", "535").code == 0
