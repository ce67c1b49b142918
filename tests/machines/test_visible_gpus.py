"""Which cards count: CUDA_VISIBLE_DEVICES on unlike cards, a lost card, and Windows driver numbers."""

import os

import pytest

from gpuenv.export.exporter import write_export
from gpuenv.host.detect import detect
from gpuenv.host.profile import Status
from gpuenv.model.machine.driver import Driver
from tests.conftest import RTX_3080
from tests.support.exports import bare_path, run, smi, with_functions
from tests.support.gpu.binaries import library

SLOW_FIRST = ("NVIDIA GeForce GTX 1080 Ti:6.1", "NVIDIA GeForce RTX 4090:8.9")
LOST = "Unable to determine the device handle for GPU0: 0000:0A:00.0: Unknown Error"
LIBCUDA = """
/* A stand-in for a libcuda.so.1 that puts the faster of two cards first, and shows the one that is asked for. */
#include <stdio.h>
#include <stdlib.h>
static int slow(void) { return atoi(getenv("CUDA_VISIBLE_DEVICES")); }
int cuInit(unsigned flags) { return getenv("STANDIN_CUDA_FAILS") ? 999 : 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *text, int size, int device) {
    snprintf(text, size, "NVIDIA GeForce %s", slow() ? "GTX 1080 Ti" : "RTX 4090");
    return 0;
}
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? (slow() ? 6 : 8) : which == 76 ? (slow() ? 1 : 9) : 0;
    return 0;
}
"""


def capabilities():
    return [str(gpu.capability) for gpu in detect().gpus]


@pytest.fixture
def unlike(machine, monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("STANDIN_CUDA_FAILS", "1")
    machine.nvml(gpus=",".join(SLOW_FIRST))
    (machine.root / "libcuda.so.1").write_bytes(library(source=LIBCUDA))


def test_cuda_is_asked_which_of_unlike_cards_an_index_means(unlike, monkeypatch):
    monkeypatch.delenv("STANDIN_CUDA_FAILS")
    assert [(str(gpu.capability), gpu.memory_mib) for gpu in detect().gpus] == [("8.9", 10240)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert capabilities() == ["6.1"]


def test_without_an_answer_from_cuda_every_card_that_an_index_could_mean_is_covered(unlike, monkeypatch):
    assert (capabilities(), "CUDA_DEVICE_ORDER=PCI_BUS_ID" in detect().detail) == (["6.1", "8.9"], True)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert (capabilities(), detect().detail) == (["6.1"], "")


@pytest.mark.parametrize("visible", ["0,0", "0,1,0", "GPU-0a,GPU-0a0"])
def test_a_card_that_is_named_twice_hides_all_as_in_cuda(machine, monkeypatch, visible):
    machine.nvml(gpus="Tesla T4:7.5,Tesla T4:7.5")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    host = detect()
    assert (host.status, "twice" in host.detail) == (Status.HIDDEN, True)


@pytest.mark.parametrize("lost", ["lost:0.0", "nameless:0.0"])
def test_one_lost_card_leaves_the_others(gpuenv, solved, machine, monkeypatch, lost):
    machine.nvml(gpus=f"{lost},Tesla T4:7.5")
    host = detect()
    assert (host.status, capabilities(), "1 of the 2 GPUs" in host.detail) == (Status.OK, ["7.5"], True)
    assert [target.name for target in solved().targets] == ["Tesla T4"]
    assert "1 of the 2 GPUs" in gpuenv("check").out
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert capabilities() == ["7.5"]
    machine.nvml(gpus=lost)
    assert detect().status == Status.BROKEN


@pytest.mark.parametrize("code", [0, 15])
def test_nvidia_smi_lists_the_others_beside_a_lost_card(machine, code):
    machine.smi(f"echo '{LOST}'\n{smi('550.120', 'Tesla T4:7.5')}\nexit {code}")
    assert (capabilities(), "1 of the 2 GPUs" in detect().detail) == (["7.5"], True)


@pytest.fixture
def script_check(solved, machine, tmp_path):
    write_export(solved(*RTX_3080), "script", "setup.sh")
    path = f"{machine.root}:{bare_path(tmp_path / 'bare')}"
    return lambda **variables: run("./setup.sh", "--check", env=os.environ | variables | {"PATH": path})


def test_the_script_covers_every_card_that_an_index_could_mean(script_check, machine):
    machine.smi(smi("570.86.10", *reversed(SLOW_FIRST)))
    unsure = script_check(CUDA_VISIBLE_DEVICES="0")
    assert (unsure.returncode, "CUDA_DEVICE_ORDER=PCI_BUS_ID" in unsure.stderr) == (1, True)
    assert script_check(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID").returncode == 0
    assert script_check(CUDA_VISIBLE_DEVICES="0,0").returncode == 3


def test_the_script_goes_on_beside_a_lost_card(script_check, machine):
    machine.smi(f"echo '{LOST}'\n{smi('550.120', 'Tesla T4:7.5')}\nexit 15")
    result = script_check(CUDA_VISIBLE_DEVICES="1")
    assert (result.returncode, "1 of the 2 GPUs" in result.stderr) == (0, True), result.stderr


@pytest.mark.parametrize(
    ("version", "branch"),
    [("581.80", 580), ("582.28", 580), ("475.14", 470), ("426.00", 418), ("591.44", 590), ("624.1", 620), ("990", 990)],
)
def test_a_windows_driver_belongs_to_its_branch(version, branch):
    assert Driver(version).branch == branch


@pytest.mark.parametrize(
    ("gpu", "capability", "driver", "runs"),
    [("GTX 1080 Ti", "6.1", "581.80", True), ("V100", "7.0", "582.28", True), ("V100", "7.0", "591.44", False)],
)
def test_the_last_branch_of_a_card_includes_its_windows_numbers(gpuenv, solved, gpu, capability, driver, runs):
    write_export(solved("--gpu", gpu, "--driver", "581.15", "--wsl"), "script", "setup.sh")
    assert gpuenv("check", "--gpu", gpu, "--driver", driver, "--wsl").code == (0 if runs else 1)
    problem = with_functions("setup.sh", f"system=wsl; gpu_problem X {capability} {driver}").stdout
    assert problem == ("" if runs else f"Driver {driver} is too new for this GPU, whose last driver branch is 580.\n")


def test_a_branch_stands_for_its_newest_windows_release(solved):
    assert solved("--gpu", "RTX 3080", "--driver", "525", "--wsl").cuda.major == 12
