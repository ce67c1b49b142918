"""The probe's frame, around a stand-in torch. tests/live runs it on real ones."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from gpuenv import runtime
from gpuenv.runtime.probe.frameworks.extension import first_error
from tests.support.gpu.binaries import library
from tests.support.servers.world import SITE, nvcc_script

TORCH = """
import types
__version__ = "2.10.0"
version = types.SimpleNamespace(cuda={cuda!r})
_C = None
cuda = types.SimpleNamespace(is_available=lambda: False)
"""
CPP_EXTENSION = "import os\nCUDA_HOME = os.environ.get('CUDA_HOME')\n"


@pytest.fixture
def verify(gpuenv, machine, tmp_path, monkeypatch):
    """Verifies a venv whose `torch/__init__.py` is the given text."""
    venv = tmp_path / "a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)

    def run(*arguments, torch=TORCH.format(cuda="12.8"), prefix=venv):  # noqa: B008
        if torch:
            package = venv / SITE / "torch"
            for folder in ("lib", "utils"):
                (package / folder).mkdir(parents=True, exist_ok=True)
            (package / "__init__.py").write_text(torch)
            (package / "utils/cpp_extension.py").write_text(CPP_EXTENSION)
            (package / "lib/libtorch_cuda.so").write_bytes(library("sm_70 sm_80", "sm_70 sm_80", "sm_90"))
        result = gpuenv("verify", "-p", prefix, "--json", *arguments)
        return result.code, {check["name"]: f"{check['status']}: {check['detail']}" for check in result.json["checks"]}

    run.venv = venv
    return run


def test_without_a_gpu_the_exit_code_is_3_or_with_compile_only_0(verify):
    code, checks = verify("--gpu", "3080")
    assert (code, checks["gpu-code"][:6], checks["kernel"][:7]) == (3, "passed", "skipped")
    assert checks["gpu"].startswith("skipped: No NVIDIA driver")
    assert verify("--gpu", "3080", "--compile-only", prefix=verify.venv / "bin/python")[0] == 0


@pytest.mark.parametrize(
    ("torch", "words"),
    [
        (None, "No module named 'torch'"),
        (TORCH.format(cuda=None), "CPU-only build"),
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("import os; os._exit(0)", "ended with status 0"),
        ("import time; time.sleep(600)", "no answer in 3 s"),
    ],
)
def test_a_torch_that_is_absent_cpu_only_crashes_or_hangs(verify, torch, words):
    code, checks = verify("--compile-only", *["--timeout", "3"] * ("sleep" in str(torch)), torch=torch)
    assert (code, checks["torch"][:6], checks["nccl"][:7]) == (1, "failed", "skipped")
    assert words in checks["torch"]


def test_code_that_was_only_linked_in_does_not_count(verify):
    code, checks = verify("--gpu", "H100", "--compile-only")
    assert (code, checks["gpu-code"]) == (
        1,
        "failed: this torch has no machine code for the H100 (sm_90): it holds sm_70 sm_80",
    )


@pytest.mark.parametrize(
    ("nvcc", "check", "words"),
    [
        ("11.8", "nvcc", "does not match torch's CUDA 12.8"),
        (None, "nvcc", "no working bin/nvcc"),
        ("12.8", "g++", "up to gcc 14"),
    ],
)
def test_compilers_that_do_not_suit(verify, machine, monkeypatch, nvcc, check, words):
    if nvcc:
        machine.write("cuda/bin/nvcc", nvcc_script(nvcc)).chmod(0o755)
    machine.write("gcc-99", '#!/bin/sh\n[ "$1" = --version ] && echo Free Software Foundation || echo 99.1.0\n').chmod(
        0o755
    )
    monkeypatch.setenv("CUDA_HOME", str(machine.root / "cuda"))
    monkeypatch.setenv("CC", "gcc-99")
    monkeypatch.setenv("CXX", "gcc-99")
    code, checks = verify("--compile-only")
    assert (code, checks[check][:6], checks["extension"][:7]) == (1, "failed", "skipped")
    assert words in checks[check]


@pytest.mark.parametrize(
    ("init", "words"), [(None, "torch finds no GPU under driver 550.120"), ("18", "version mismatch")]
)
def test_a_gpu_that_torch_cannot_use_is_a_failure_and_not_a_skip(verify, machine, init, words):
    machine.nvml(init=init)
    code, checks = verify()
    assert (code, checks["gpu"][:6]) == (1, "failed")
    assert words in checks["gpu"]


def test_an_nvcc_of_the_environment_that_torch_overlooks_is_a_failure(verify):
    (verify.venv / "bin/nvcc").write_text(nvcc_script("12.8"))
    code, checks = verify("--compile-only")
    assert (code, "torch does not find it" in checks["nvcc"]) == (1, True)


def test_the_first_real_error_of_a_build_is_found():
    log = "c++ -Werror=format -c a.cpp\na.cpp:1:10: fatal error: cusparse.h: No such file\nRuntimeError: Error\n"
    assert first_error(log) == "a.cpp:1:10: fatal error: cusparse.h: No such file"


@pytest.mark.parametrize("path", sorted(Path(runtime.__file__).parent.rglob("*.py")), ids=lambda path: path.name)
def test_the_scripts_that_run_inside_stand_alone_on_python_3_6(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    modules = {node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level}
    modules |= {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    assert not {module.split(".")[0] for module in modules} & {"gpuenv", "__future__", "dataclasses", "packaging"}
