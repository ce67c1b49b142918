"""One real environment: installed, compiled in, and verified with each kind of fault."""

import json
import os
import re
import subprocess

import pytest

from gpuenv.runtime.setup.startup import ACTIVE
from tests.conftest import RTX_3080
from tests.live.conftest import checks_of, command, real_conda
from tests.support.tools import tool

pytestmark = pytest.mark.live


# The client is the one that ipykernel brings. Its own variables are not the kernel's.
NOTEBOOK = """
import json, sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=300, kernel_name=sys.argv[1], env=json.load(sys.stdin))
reply = client.execute_interactive(sys.argv[2], timeout=300)
manager.shutdown_kernel(now=True)
sys.exit(reply["content"]["status"] != "ok")
"""
CELL = """
import os, shutil, subprocess, torch.utils.cpp_extension as e, torch
release = subprocess.getoutput("nvcc --version").split("release ")[1][:4]
print(torch.__version__, release, shutil.which("nvcc"), e.CUDA_HOME, os.environ["CONDA_PREFIX"])
"""
KERNEL = """
#include <cusparse.h>
__global__ void nothing() {}
extern "C" int release() { return __CUDACC_VER_MAJOR__ * 10 + __CUDACC_VER_MINOR__; }
"""
COMPILE = """
import ctypes, torch.utils.cpp_extension as e
print(ctypes.CDLL(e.load("small", ["small.cu"], build_directory=".", is_python_module=False)).release())
"""


@pytest.fixture(scope="module")
def trap(scratch):
    """The variables of a machine whose own compilers and CUDA_HOME would fail any build that touched them."""
    (scratch / "trap/bin").mkdir(parents=True)
    for name in ("nvcc", "gcc", "g++", "cc", "c++", "ld", "as", "ninja"):
        (scratch / "trap/bin" / name).write_text(f"#!/bin/sh\ntouch '{scratch}/sprung'; exit 1\n")
        (scratch / "trap/bin" / name).chmod(0o755)
    return {"PATH": f"{scratch}/trap/bin:{os.environ['PATH']}", "CUDA_HOME": f"{scratch}/trap", "CXX": "g++"}


@pytest.fixture(scope="module")
def installed(scratch, trap):
    specs = ("torch==2.10.0", "torchvision", "transformers", "ipykernel", "--source", "pip")
    arguments = ("solve", *specs, *RTX_3080, "--verify", "--compile-only", "--json")
    result = command(*arguments, cwd=scratch, env=os.environ | trap)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def prefix(installed, scratch):
    return scratch / ".gpuenv/env"


def test_it_compiles_with_the_environments_own_tools(installed, scratch):
    checks = checks_of(installed)
    assert checks["extension"] == "passed: compiled with setuptools for sm_86, and loaded"
    assert (checks["nvcc"], checks["nvrtc"][:6]) == ("passed: nvcc 12.8 from the environment", "passed")
    assert (json.loads(installed.stdout)["verified"], (scratch / "sprung").exists()) == (False, False)


def test_everything_imports_and_there_is_one_torch(prefix):
    code = (
        "import torchvision, transformers, importlib.metadata as m; assert transformers.is_torch_available();"
        "print(*(found.name for found in m.distributions()))"
    )
    assert command("run", "-p", prefix, "--", "python", "-c", code).stdout.split().count("torch") == 1


def test_torch_gets_the_libstdcxx_that_extensions_are_compiled_against(prefix):
    code = "import torch; print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libstdc++' in line})"
    loaded = subprocess.run([prefix / "bin/python", "-c", code], capture_output=True, text=True).stdout.split()
    assert loaded == [str((prefix / "lib/libstdc++.so.6").resolve())]


def test_a_real_jupyter_kernel_imports_torch_and_finds_nvcc(prefix, scratch, trap, tmp_path):
    variables = os.environ | trap | {"HOME": str(tmp_path), "XDG_DATA_HOME": "", "JUPYTER_DATA_DIR": ""}
    name = json.loads(command("kernel", "--json", cwd=scratch, env=variables).stdout)["name"]
    words = [prefix / "bin/python", "-c", NOTEBOOK, name, CELL]
    result = subprocess.run(words, input=json.dumps(variables), env=variables, capture_output=True, text=True)
    assert result.stdout == f"2.10.0+cu128 12.8 {prefix}/bin/nvcc {prefix} {prefix}\n", result.stderr


def test_a_python_that_was_not_activated_compiles_with_the_environments_nvcc(prefix, scratch, trap, tmp_path):
    (tmp_path / "small.cu").write_text(KERNEL)
    words = [prefix / "bin/python", "-c", COMPILE]
    result = subprocess.run(words, cwd=tmp_path, env=os.environ | trap, capture_output=True, text=True)
    assert (result.stdout, (scratch / "sprung").exists()) == ("128\n", False), result.stderr


def test_after_conda_activate_the_cuda_libraries_headers_are_found(prefix, tmp_path):
    (tmp_path / "a.cpp").write_text("#include <cuda_runtime.h>\n#include <cusparse.h>\n#include <cusolverDn.h>\n")
    script = (
        'eval "$("$1" shell.bash hook)"; conda activate "$2" &&'
        "g++ -fsyntax-only a.cpp && printenv TORCH_CUDA_ARCH_LIST CUDA_HOME"
    )
    words = ["bash", "-c", script, "bash", real_conda(), prefix]
    result = subprocess.run(
        words, cwd=tmp_path, env=os.environ | {"CUDA_HOME": "/stale"}, capture_output=True, text=True
    )
    assert result.stdout.split() == ["8.6", str(prefix)], result.stderr


def test_inspect_reads_what_a_real_nvcc_writes(prefix, tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void kernel(int* x) { *x = 1; }\n")
    codes = [
        f"-gencode=arch=compute_{arch},code={code}"
        for arch, code in (("86", "sm_86"), ("90a", "sm_90a"), ("75", "compute_75"))
    ]
    command(
        "run", "-p", prefix, "--", "nvcc", "-shared", "-Xcompiler=-fPIC", *codes, "a.cu", "-o", "a.so", cwd=tmp_path
    )
    facts = json.loads(command("inspect", tmp_path / "a.so", "--json").stdout)
    assert (facts["machine_code"], facts["ptx"]) == (["sm_86", "sm_90a"], ["compute_75"])


def test_a_build_without_the_gpus_code_fails(prefix):
    result = command("verify", "-p", prefix, "--gpu", "GTX 1080", "--compile-only", "--json")
    assert result.returncode == 1
    assert re.match(r"failed: .* no machine code for the GeForce GTX 1080 \(sm_61\)", checks_of(result)["gpu-code"])


def test_a_mismatched_nvcc_fails(prefix, tmp_path):
    """A venv over the same packages is not activated anew, so a CUDA_HOME that was set after activation decides."""
    subprocess.run(
        [prefix / "bin/python", "-m", "venv", "--without-pip", "--system-site-packages", tmp_path], check=True
    )
    home = tool("nvcc-13.0", "cuda-nvcc-tools 13.0.*").parent
    variables = os.environ | {ACTIVE: str(prefix), "CUDA_HOME": str(home)}
    result = command("verify", "-p", tmp_path, "--compile-only", "--json", env=variables)
    assert result.returncode == 1
    assert re.match(r"failed: nvcc 13.0 .* does not match torch's CUDA 12.8", checks_of(result)["nvcc"])


def test_a_cpu_only_torch_fails():
    python = tool("cpu-torch", "python 3.12.*", "pytorch * cpu_generic*") / "python"
    result = command("verify", "-p", python, "--compile-only", "--json")
    assert (result.returncode, "CPU-only" in checks_of(result)["torch"]) == (1, True)


@pytest.mark.usefixtures("gpu_on_cpu")
class TestWithStandInGpus:
    def test_right_numbers_are_verified(self, prefix):
        result = command("verify", "-p", prefix)
        # Other packages than the framework ask the driver for the GPUs, and this stand-in has none.
        skipped = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("skipped")]
        assert (result.returncode, skipped) == (0, ["torchvision-kernels"]), result.stdout
        assert "the extension kernel matches the CPU on 2 GPUs" in result.stdout
        assert "\nVerified" in result.stdout

    @pytest.mark.parametrize("fault", ["kernel", "cublas", "cudnn", "nccl"])
    def test_wrong_numbers_fail_their_own_check(self, prefix, monkeypatch, fault):
        monkeypatch.setenv("STANDIN_FAULT", fault)
        result = command("verify", "-p", prefix, "--json")
        failed = {name: text for name, text in checks_of(result).items() if text.startswith("failed")}
        assert (result.returncode, list(failed)) == (1, [fault])
        assert "gave a wrong result" in failed[fault]
        assert "GPU 1" in failed[fault] or fault == "nccl"

    def test_the_real_launcher_reports_cudas_error(self, prefix, monkeypatch):
        monkeypatch.setenv("STANDIN_FAULT", "launch")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        kernel = checks_of(command("verify", "-p", prefix, "--json"))["kernel"]
        assert re.match(
            "failed: .* the kernel did not run: (CUDA driver version is insufficient|no CUDA-capable)", kernel
        )
