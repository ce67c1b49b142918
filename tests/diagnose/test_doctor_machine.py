"""Faults in the compilers, the driver and the lock; and the command's output."""

import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from gpuenv import api
from gpuenv.cli.common.bug_report import masked
from gpuenv.runtime.setup.startup import ACTIVE
from tests.conftest import RTX_3080
from tests.support.clinic import doctor, first, move_to, outline, patient  # noqa: F401
from tests.support.patient import cudnn, elf, gcc_script, libcuda, put
from tests.support.servers.world import PYTHON, SITE, nvcc_script

# ruff: noqa: F811

NVML_VERSION_MISMATCH = "18"


@pytest.mark.parametrize(
    ("nvcc", "gcc", "variables", "expected"),
    [
        ("11.8", "12.4.0", {}, ["nvcc-torch-mismatch > gcc-too-new"]),
        ("12.1", "12.4.0", {"TORCH_CUDA_ARCH_LIST": "7.5 8.6+PTX;9.0a;Ampere"}, []),
        ("12.4", "14.2.0", {}, ["gcc-too-new"]),
        ("12.4", "12.4.0", {"CUDA_HOME": "/no/cuda"}, ["nvcc-missing"]),
        ("12.4", "12.4.0", {"CXX": "absent++"}, ["host-compiler-missing"]),
        ("12.4", "12.4.0", {"TORCH_CUDA_ARCH_LIST": "8.6;12.0"}, ["unknown-cuda-arch"]),
        ("12.4", "12.4.0", {"TORCH_CUDA_ARCH_LIST": "compute capability"}, ["unknown-cuda-arch"]),
    ],
)
def test_the_compilers_that_a_build_would_use(doctor, machine, monkeypatch, nvcc, gcc, variables, expected):
    put(machine.root / "nvcc", nvcc_script(nvcc))
    put(machine.root / "gcc-12", gcc_script(gcc))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert outline(doctor()) == expected


def test_a_build_without_a_gpu_needs_the_architecture_list(doctor):
    result = doctor("--for-build", *RTX_3080)
    assert (outline(result), "to '8.6'" in first(result)) == (["no-cuda-arch-list"], True)


def test_the_machines_own_nvcc_or_none_is_a_fault_only_where_something_compiles(doctor, patient, machine, monkeypatch):
    patient.torch(cuda="9.0")
    (machine.root / "nvcc").unlink()
    monkeypatch.setenv("PATH", "/usr/bin")
    result = doctor()
    assert (outline(result), "--for-build" in result.json["notes"][0]) == ([], True)
    patient.package("deepspeed", "0.16.0")
    assert outline(doctor())[0].startswith("nvcc-")


@pytest.fixture
def driver(machine):
    """Gives the machine a GPU under driver 550.120, and a libcuda."""

    def install(version="550.120", status=0, folder=""):
        machine.nvml()
        real = put(machine.root / folder / f"libcuda.so.{version}", libcuda(status))
        (machine.root / "libcuda.so.1").symlink_to(real)

    return install


def test_with_a_gpu_a_sound_environment_has_no_finding(doctor, driver, machine):
    driver()
    result = doctor(json=False)
    assert (result.code, "GeForce RTX 3080 (sm_86) on driver 550.120" in result.out) == (0, True)
    machine.nvml(driver="575.57", gpus="NVIDIA GeForce RTX 5090:12.0")
    assert "`gpuenv solve torch --gpu 'GeForce RTX 5090' --driver 550.120 --install`" in doctor().out


def test_a_forward_compatibility_library_that_starts_is_the_driver(doctor, driver, machine):
    driver("550.54.15")
    machine.nvml(driver="470.82", gpus="NVIDIA A100:8.0")
    assert doctor().code == 0


@pytest.mark.parametrize(
    ("version", "status", "expected", "words"),
    [
        ("535.54.03", 803, "driver-library-mismatch", "is of driver 535.54.03, and the kernel module of 550.120"),
        ("570.26", 804, "driver-library-mismatch", "forward-compatibility"),
        ("stub", 34, "driver-not-visible", "is a stub"),
        ("550.120", 999, "driver-not-visible", "nvidia-uvm"),
    ],
)
def test_the_libcuda_that_the_loader_takes(doctor, driver, version, status, expected, words):
    driver(version, status)
    result = doctor()
    assert (outline(result), words in first(result)) == ([expected], True)


def test_a_driver_installed_inside_a_container(doctor, machine):
    machine.nvml(init=NVML_VERSION_MISMATCH)
    machine.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  410.79  Thu")
    assert "Reboot, so" in first(doctor())
    machine.write(".dockerenv", "")
    machine.write("var/lib/dpkg/info/libnvidia-compute-418:amd64.list", "")
    result = doctor()
    assert outline(result)[0] == "driver-library-mismatch"
    assert "`apt-get purge libnvidia-compute-418`" in first(result)
    machine.nvml(driver="418.87", gpus="Tesla T4:7.5")
    put(machine.root / "libcuda.so.1", libcuda(0))
    assert "inside this container (libnvidia-compute-418)" in doctor().json["notes"][0]


def test_a_container_started_without_the_gpus_of_its_host(doctor, patient, machine):
    patient.torch(needs=("libcuda.so.1",))
    machine.write(".dockerenv", "")
    result = doctor()
    assert (result.code, result.json["findings"][0]["consequences"][0]["id"]) == (3, "import-failed")
    machine.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.120  Thu")
    machine.write("proc/driver/nvidia/gpus/0/information", "Model: \t Tesla T4\n")
    result = doctor()
    assert (outline(result), "--gpus all" in first(result)) == (["driver-not-visible > import-failed"], True)


def test_hidden_gpus(doctor, driver, monkeypatch):
    driver(status=100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    result = doctor()
    assert (outline(result), "Unset CUDA_VISIBLE_DEVICES" in first(result)) == (["driver-not-visible"], True)


def test_wsl_with_a_linux_driver(doctor, driver, machine):
    machine.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    driver("535.54.03", 100)
    result = doctor()
    assert (outline(result), "under WSL" in first(result)) == (["driver-library-mismatch"], True)


def test_wsl_where_cudnn_8_finds_no_libcuda(doctor, patient, driver, machine):
    machine.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
    driver("1.1", folder="usr/lib/wsl/lib")
    patient.put("torch/lib/libcudnn.so.8", cudnn(8500, "libcudnn.so.8"))
    for part in ("ops_infer", "cnn_infer"):
        patient.put(f"torch/lib/libcudnn_{part}.so.8", elf(f"libcudnn_{part}.so.8"))
    patient.package(
        "torch", "2.6.0", {"torch/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libcudnn.so.8')"}
    )
    patient.put("torch/version.py", "cuda = '11.8'")
    put(machine.root / "nvcc", nvcc_script("11.8"))
    put(machine.root / "gcc-12", gcc_script("11.4.0"))
    assert outline(doctor()) == ["wsl-libcuda-not-found"]
    (machine.root / "libcuda.so").symlink_to("libcuda.so.1")
    assert outline(doctor()) == []


def test_dockers_default_shared_memory(doctor, machine, monkeypatch):
    """Mounting a small one takes root, so its size is a stand-in."""
    machine.write("dev/shm/file", "")
    machine.write(".dockerenv", "")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_blocks=16384, f_frsize=4096))
    result = doctor()
    assert (outline(result), "64 MiB" in first(result), "--shm-size" in first(result)) == (
        ["shm-too-small"],
        True,
        True,
    )
    assert outline(doctor(*RTX_3080)) == []


def test_drift_from_the_lock_and_the_command_that_ends_it(gpuenv, machine, monkeypatch):
    move_to(machine, monkeypatch)
    assert gpuenv("solve", *RTX_3080, "--python", PYTHON, "--install").code == 0
    prefix = os.path.realpath(".gpuenv/env")
    (numpy,) = (name for name in os.listdir(f"{prefix}/{SITE}") if name.startswith("numpy-"))
    os.rename(f"{prefix}/{SITE}/{numpy}", f"{prefix}/{SITE}/numpy-0.1.dist-info")
    result = gpuenv("doctor", "-p", prefix, "--json")
    assert outline(result) == ["lock-drift"]
    assert "and 0.1 is installed\n`gpuenv install` installs the lock again." in first(result)
    gpuenv("install")

    put(machine.root / "old/bin/nvcc", nvcc_script("11.8"))
    monkeypatch.setenv("CUDA_HOME", str(machine.root / "old"))
    assert outline(gpuenv("doctor", "--json")) == []
    # As if CUDA_HOME had been set after activation.
    monkeypatch.setenv("CONDA_PREFIX", ".gpuenv/env")
    monkeypatch.setenv(ACTIVE, os.path.realpath(".gpuenv/env"))
    result = gpuenv("doctor", "--json")
    assert (outline(result)[0].split()[0], "Activate the" in first(result)) == ("nvcc-torch-mismatch", True)
    monkeypatch.delenv("CONDA_PREFIX")

    shutil.copy("environment.yml", "conda-lock.yml")
    assert "The lock was left out" in gpuenv("doctor", "--json").json["notes"][0]
    assert gpuenv("doctor", "--lock", ".").code == 2


def test_a_program_gets_the_diagnosis_without_credentials(doctor, patient, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "https://ada:s3cret@hub.example/archs")
    monkeypatch.setenv("CUDA_HOME", "https://ada:s3cret@hub.example/cuda")
    diagnosis = api.doctor(patient.prefix, gpus=["RTX 3080"])
    assert dict(diagnosis.seen)["TORCH_CUDA_ARCH_LIST"] == "https://hub.example/archs"
    assert "https://hub.example/cuda" in diagnosis.findings[0].evidence[0]
    assert "s3cret" not in repr(diagnosis)


@pytest.mark.parametrize(
    ("failure", "padding"), [("raise OSError({!r})", 170), ("import os; print({!r}, flush=True); os._exit(1)", 279)]
)
def test_a_long_error_is_not_cut_inside_a_password(doctor, patient, failure, padding):
    patient.torch(then=failure.format("x" * padding + " https://ada:s3cret-word@hub.example/x"))
    result = doctor()
    assert outline(result) == ["import-failed"]
    assert "s3cret" not in result.out


def test_markdown_masks_and_keeps_text_as_text(doctor, patient, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    patient.torch(then="raise OSError('``` https://ada:s3cret@hub.example/x?sig=abc said no to hf_0123456789')")
    out = doctor("--markdown", json=False).out
    assert not [secret for secret in (str(tmp_path), "ada", "s3cret", "sig=", "hf_01") if secret in out]
    assert ("### 1. `import-failed`\n\n````text\n" in out, "~/my env" in out) == (True, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/u/ada/env:/u/adam:/u/ada.", "~/env:/u/adam:~."),
        ("/home/bob/x /mnt/c/Users/Bob/y /scratch/ada/z", "/home/USER/x /mnt/c/Users/USER/y /scratch/USER/z"),
        ("api_key='abc' password: x tokenizers==1", "api_key='***' password: *** tokenizers==1"),
    ],
)
def test_masking(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/u/ada")
    assert masked(text) == expected


def test_bad_input(doctor, tmp_path):
    for arguments, words in {
        ("-p", tmp_path / "absent"): "There is no environment",
        ("-p", shutil.which("false")): "not a working Python",
        ("-p", put(tmp_path / "data", b"\0\1")): "cannot be run",
        ("--gpu", "RTX 9999"): "Unknown GPU",
        ("--driver", "12.4"): "looks like a CUDA version",
        ("--markdown",): "Choose one",
    }.items():
        result = doctor(*arguments)
        assert (result.code, words in result.json["error"]) == (2, True), arguments


def test_it_takes_the_python_on_path_when_there_is_no_project(gpuenv, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    assert gpuenv("doctor", "--json").json["seen"]["Environment"].startswith(os.path.realpath(sys.prefix))


def test_beside_a_lock_the_offered_command_names_this_machine(solved, doctor, driver, machine):
    solved("torch==2.6.0", "--gpu", "RTX 3080", "--driver", "550.120")
    driver()
    machine.nvml(gpus="NVIDIA GeForce RTX 5090:12.0")
    assert "--gpu auto --install`" in doctor("--lock", "conda-lock.yml").out
