"""A lock that differs only in ordinary wheels changes the installed environment in place."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuenv.runtime.setup import removal
from gpuenv.runtime.setup.contents import file_sha256
from tests.support.exports import run
from tests.support.faults import PREFIX, SOLVE, imports
from tests.support.gpu.binaries import library
from tests.support.installing import add_wheel, in_environment, python
from tests.support.servers.world import SITE, extension_source

TOOL = {
    "tool/__init__.py": "def main(): print('tool ran')\n",
    "tool_helper.py": "",
    "tool-1.0.data/data/share/tool/notes.txt": "notes",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
}


@pytest.fixture
def published(growing):
    """Puts a wheel on the index, and returns its name."""
    return lambda name, files: growing.wheel(name, "1.0", files=files) or name


def contents():
    """Every file and folder of the environment, but for the bytecode that its Python writes."""
    paths = (path for path in PREFIX.resolve().rglob("*") if "__pycache__" not in path.parts)
    return {str(path): path.is_file() and file_sha256(path) for path in paths}


@pytest.fixture
def change(gpuenv):
    """Installs torch and some specs. Returns whether that was done in place."""

    def solve_and_install(*specs):
        before = PREFIX.resolve()
        result = gpuenv(*SOLVE, *specs, "--install")
        assert result.code == 0, result.out + result.err
        return PREFIX.resolve() == before

    return solve_and_install


def test_adding_replacing_and_removing_end_in_the_first_environment(gpuenv, change, published):
    change("low==1.0")
    first, lock = contents(), Path("conda-lock.yml").read_text()
    assert change("low==2.0", published("tool", TOOL), published("fast", {"fast/_C.so": library()}))
    assert python("import low, tool_helper; print(low.__version__)") == "2.0"
    assert (run(PREFIX / "bin/tool").stdout, (PREFIX / SITE / "tool/__init__.py").stat().st_nlink) == ("tool ran\n", 1)
    assert "Already installed" in gpuenv("install").out
    assert "differs from" not in gpuenv("doctor").out
    Path("conda-lock.yml").write_text(lock)
    assert "anew" not in gpuenv("install", "--frozen", "-v").err
    assert contents() == first
    assert list((PREFIX / SITE).glob("**/tool*")) == []


def test_a_release_without_a_wheel_is_built_and_then_exchanged(change):
    change()
    first = contents()
    assert (change("oldie"), imports("oldie")) == (True, True)
    assert (change(), contents()) == (True, first)


def test_a_change_on_a_machine_with_another_gpu_also_compiles_for_that(gpuenv, change, machine):
    change()
    machine.nvml(gpus="NVIDIA A100-SXM4-40GB:8.0")
    assert change("six")
    assert in_environment("printenv", "TORCH_CUDA_ARCH_LIST").stdout.split() == ["8.0;8.6"]


def test_a_whole_install_takes_none_of_the_exchanged_wheels_for_the_users(gpuenv, change, published):
    change()
    assert change(published("tool", TOOL))
    result = gpuenv(*SOLVE, "conda:ffmpeg", "--install")
    assert ("Carried over" in result.err, imports("tool"), (PREFIX / "bin/tool").exists()) == (False, False, False)


def test_what_bears_on_the_gpu_or_on_activation_takes_the_whole_way(change, published):
    change()
    assert not change("nvidia-nccl-cu12", published("headers", {"nvidia/extra/include/extra.h": ""}))
    assert not change("nvidia-nccl-cu12")
    assert not change("nvidia-nccl-cu12", published("quiet", {"quiet/_C.so": library("sm_86")}))


def test_nothing_that_was_done_by_hand_is_lost(change):
    change("six", "low", "pillow")
    add_wheel("extra", requires=["pillow"], files={"extra.py": "", "cmake/__init__.py": "mine = True"})
    (PREFIX / SITE / "six/__init__.py").write_text("patched = True")
    (PREFIX / SITE / "low/weights.bin").write_text("downloaded")
    assert change("six", "low", "pillow", "numpy")
    assert not change("six", "low", "numpy")
    assert not change("six", "numpy")
    assert not change("numpy")
    with pytest.raises(AssertionError, match="would overwrite that of cmake"):
        change("numpy", "cmake")
    assert python("import extra, cmake; print(cmake.mine)") == "True"


def test_a_namespace_is_shared_and_a_file_with_two_owners_is_not_removed(change, published):
    one, two = (published(name, {f"space/{name}.py": ""}) for name in ("one", "two"))
    twins = [published(name, {"common.py": ""}) for name in ("left", "right")]
    change(one, *twins)
    assert (change(two, *twins), imports("space.two"), imports("space.one")) == (True, True, False)
    assert (change(two, twins[0]), imports("common")) == (False, True)


def test_nothing_is_taken_from_under_a_job(change, monkeypatch, tmp_path):
    change("six")
    job = [PREFIX / "bin/python", "-c", "print(flush=True); input(); import six"]
    with subprocess.Popen(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert (change("six", "low"), change("low")) == (True, False)
        process.communicate(b"\n")
    assert process.returncode == 0
    (tmp_path / "mounts").write_text("server:/ / nfs4 rw 0 0\n")
    monkeypatch.setattr(removal, "MOUNTS", tmp_path / "mounts")
    assert (change("low", "six"), change("low")) == (True, False)


def test_only_what_came_after_the_add_ons_is_removed_in_place(change, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    Path("ops").mkdir()
    for name, content in extension_source("ops", "1.0").items():
        Path("ops", name).write_bytes(content.encode() if isinstance(content, str) else content)
    change("six", "--build", "./ops")
    steps = (["six", "low"], ["six"], [])
    assert [change(*specs, "--build", "./ops") for specs in steps] == [True, True, False]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_rename_leaves_the_old_environment(gpuenv, change, monkeypatch, fault):
    change("low==1.0")
    gpuenv(*SOLVE, "low==2.0", "six")
    first, rename, failures, allowed = contents(), os.rename, 0, 0

    def failing_rename(*paths):
        nonlocal allowed
        allowed -= 1
        if allowed == -1:
            raise fault
        rename(*paths)

    monkeypatch.setattr(os, "rename", failing_rename)
    while gpuenv("install").code:
        assert contents() == first
        allowed = failures = failures + 1
    assert (failures > 10, python("import low, six; print(low.__version__)")) == (True, "2.0")


KILLED = """
import os, sys
from gpuenv.cli import execute
def rename_and_die(source, target, rename=os.rename):
    rename(source, target)
    if str(target).endswith(sys.argv[1]):
        print(*sys.modules, flush=True)
        os.kill(os.getpid(), 9)
os.rename = rename_and_die
execute(["install"])
"""


@pytest.mark.parametrize("moved", ["/six", "old-conda-lock.yml"])
def test_after_a_kill_the_next_python_or_install_restores_it(gpuenv, change, moved):
    change("low==1.0", "pillow")
    first, lock = contents(), Path("conda-lock.yml").read_text()
    gpuenv(*SOLVE, "low==2.0", "six")
    killed = run(sys.executable, "-c", KILLED, moved)
    assert (killed.returncode, (PREFIX / SITE / "pillow").exists()) == (-signal.SIGKILL, False), killed.stderr
    assert {"rattler", "elftools", "rich", "requests", "http.server"} & set(killed.stdout.split()) == set()
    if moved == "/six":
        assert python("import low, pillow; print(low.__version__)") == "1.0"
    Path("conda-lock.yml").write_text(lock)
    assert ("Already installed" in gpuenv("install", "--frozen").out, contents()) == (True, first)
