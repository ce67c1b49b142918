import json
import os
import subprocess
import sys

import pytest

from gpuenv.errors import InputError
from gpuenv.host.detect import detect
from gpuenv.host.inventory.reading import read_host_files
from gpuenv.host.profile import Status

KERNEL = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  535.104.05  Release Build\nGCC version: 12.2.0\n"
TWO = "NVIDIA GeForce GTX 1080 Ti:6.1,NVIDIA GeForce RTX 4090:8.9"


def seen(host):
    return [(gpu.name, str(gpu.capability), gpu.memory_mib) for gpu in host.gpus]


def test_nvml(machine, gpuenv):
    machine.nvml()
    result = gpuenv("detect")
    assert result.code == 0
    assert "550.120 (supports CUDA 12.4; from nvml)" in result.out
    assert "NVIDIA GeForce RTX 3080, sm_86, 10240 MiB" in result.out


def test_an_old_nvml_leaves_the_capability_to_the_table(machine):
    machine.nvml("384.81", "Tesla K80:0.0", old=True)
    assert seen(detect()) == [("Tesla K80", "3.7", 10240)]


def test_an_old_driver_with_an_unknown_card_asks_for_the_capability(machine, gpuenv):
    machine.nvml("384.81", "GRID Z9:0.0", old=True)
    result = gpuenv("solve")
    assert result.code == 2
    assert "GRID Z9" in result.err
    assert "--driver 384.81" in result.err


def test_another_jobs_card_is_passed_over(machine):
    machine.nvml(gpus="forbidden:0.0,Tesla T4:7.5")
    assert seen(detect()) == [("Tesla T4", "7.5", 10240)]


def test_nvidia_smi(machine):
    machine.smi("echo '580.95.05, NVIDIA Novel 9, [N/A], GPU-1, 12.1'")
    host = detect()
    assert (host.source, str(host.driver), seen(host)) == (
        "nvidia-smi",
        "580.95.05",
        [("NVIDIA Novel 9", "12.1", None)],
    )


def test_nvidia_smi_without_the_compute_cap_query(machine):
    machine.smi(
        """case "$1" in *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;; esac
        echo '418.87.01, GeForce RTX 2080 Ti, 11019, GPU-1'"""
    )
    assert seen(detect()) == [("GeForce RTX 2080 Ti", "7.5", 11019)]


def test_the_kernels_files_come_last(machine):
    machine.write("proc/driver/nvidia/version", KERNEL)
    machine.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t\t Tesla T4\nIRQ: \t 42\n")
    host = detect()
    assert (host.source, str(host.driver), seen(host)) == ("kernel", "535.104.05", [("Tesla T4", "7.5", None)])


@pytest.mark.parametrize(
    ("init", "gpus", "status", "code", "words"),
    [
        ("9", "", "no-driver", 0, "No NVIDIA driver"),
        (None, "", "no-gpu", 0, "has no GPU"),
        ("18", "", "driver-library-mismatch", 1, "version mismatch"),
        ("hang", "", "driver-hung", 1, "gave no answer in 3 s"),
        ("crash", "", "driver-error", 1, "not working"),
        ("15", "", "driver-error", 1, "GPU is lost"),
    ],
)
def test_each_kind_of_no_is_told_apart(machine, gpuenv, monkeypatch, init, gpus, status, code, words):
    if init == "hang":
        monkeypatch.setenv("GPUENV_DETECT_TIMEOUT", "3")
    machine.nvml(gpus=gpus, init=init)
    result = gpuenv("detect", "--json")
    assert (result.json["status"], result.code) == (status, code)
    refused = gpuenv("solve", "--gpu", "auto")
    assert refused.code == 2
    assert words in refused.err
    assert '--gpu "RTX 3080"' in refused.err


def test_a_mismatch_names_the_kernel_modules_version(machine):
    machine.smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    machine.write("proc/driver/nvidia/version", KERNEL)
    host = detect()
    assert host.status == Status.MISMATCH
    assert "535.104.05" in host.detail


@pytest.mark.parametrize(
    ("visible", "capabilities"),
    [
        ("1", ["8.9"]),
        ("1, 0", ["8.9", "6.1"]),
        ("GPU-0a", ["6.1"]),
        ("0,7,1", ["6.1"]),
        ("", []),
        ("-1", []),
        ("GPU-", []),
    ],
)
def test_cuda_visible_devices(machine, monkeypatch, visible, capabilities):
    machine.nvml(gpus=TWO)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    host = detect()
    assert [str(gpu.capability) for gpu in host.gpus] == capabilities
    assert host.status == (Status.OK if capabilities else Status.HIDDEN)


def test_wsl_and_container(machine, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    plain = detect(root=machine.root)
    machine.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n")
    machine.write(".dockerenv", "")
    host = detect(root=machine.root)
    assert (plain.wsl, plain.container, host.wsl, host.container) == (False, False, True, True)
    assert "Windows driver" in host.detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_is_read_back_however_it_was_saved(machine, gpuenv, tmp_path, encoding):
    machine.nvml(gpus=TWO)
    printed = gpuenv("detect", "--json")
    (tmp_path / "host.json").write_text(printed.out, encoding=encoding, newline="\r\n")
    (host,) = read_host_files([tmp_path / "host.json"]).values()
    assert host.to_json() == printed.json


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Driver 550", "is not a list of GPUs"),
        ('{"version": 1', "line 1"),
        ("[]", "wrong type"),
        (json.dumps({"version": 1, "status": "ok"}), "no 'driver'"),
        (json.dumps({"version": 99}), "newer gpuenv"),
    ],
)
def test_a_bad_profile_names_its_fault(tmp_path, content, words):
    (tmp_path / "host.json").write_text(content)
    with pytest.raises(InputError, match=f"host.json.*{words}"):
        read_host_files([tmp_path / "host.json"])


def test_a_name_that_the_locale_cannot_print(machine):
    machine.nvml(gpus="Caf\u00e9:8.6")
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run([sys.executable, "-m", "gpuenv", "detect"], env=variables, capture_output=True)
    assert (result.returncode, b"Caf\\xe9, sm_86" in result.stdout) == (0, True)
