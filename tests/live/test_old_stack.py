"""The smallest real stack, CUDA 10.0 on Python 3.7: it has no nvcc, and is cheap enough for other installers too."""

import os
import subprocess

import pytest

from gpuenv.user_settings import cache_dir
from tests.live.conftest import SUPPORT, checks_of, command, real_conda
from tests.support.gpu.binaries import library
from tests.support.tools import tool

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def folder(scratch):
    result = command("solve", "torchvision", "--gpu", "T4", "--driver", "410.79", "--install", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    return scratch


def test_it_imports(folder):
    code = "import torch, torchvision, torch.utils.cpp_extension; print(torch.ones(1).numpy())"
    assert command("run", "--", "python", "-c", code, cwd=folder).stdout.endswith("[1.]\n")


@pytest.mark.usefixtures("gpu_on_cpu")
def test_the_kernel_goes_through_nvrtc_and_the_driver_api(folder, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_bytes(library(source=(SUPPORT / "libcuda.c").read_text()))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    result = command("verify", "--json", cwd=folder)
    checks = checks_of(result)
    assert (result.returncode, checks["extension"][:7]) == (0, "skipped"), checks
    assert checks["kernel"] == "passed: the NVRTC kernel matches the CPU on 2 GPUs"
    assert checks["torchvision-kernels"].startswith("passed: non-maximum suppression")


@pytest.mark.parametrize("installer", ["conda", "micromamba"])
def test_other_installers_take_the_files(folder, installer):
    prefix = folder / installer
    if installer == "conda":
        words = [real_conda(), "env", "create", "--solver", "libmamba", "-f", "environment.yml"]
    else:
        words = [tool("micromamba", "micromamba") / "micromamba", "create", "-y", "-f", "conda-lock.yml"]
    places = {"CONDA_PKGS_DIRS": str(cache_dir("libmamba")), "MAMBA_ROOT_PREFIX": str(folder / "root")}
    subprocess.run(
        [*words, "-q", "-p", prefix], cwd=folder, env=os.environ | places | {"CONDA_REGISTER_ENVS": "0"}, check=True
    )
    checks = checks_of(command("verify", "-p", prefix, "--gpu", "T4", "--compile-only", "--json"))
    assert [checks[name][:6] for name in ("torch", "numpy", "gpu-code", "nvrtc")] == ["passed"] * 4
