"""One real lock for two cards, Linux without a GPU and a Mac. The part without a GPU is installed and used."""

import re

import pytest

from gpuenv import api
from tests.live.conftest import checks_of, command
from tests.own.conftest import write

pytestmark = pytest.mark.live

PROJECT = {
    "pyproject.toml": """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "lab"
version = "0.1"
dependencies = ["torch==2.10.0", "xformers", "tqdm"]

[dependency-groups]
test = ["pytest"]

[tool.gpuenv]
targets = ["A100", "RTX 4090", "none", "osx-arm64"]
groups = ["test"]
""",
    "src/lab/__init__.py": "import torch\ndef doubled(numbers): return (2 * torch.tensor(numbers)).tolist()\n",
    "tests/test_lab.py": "import lab\ndef test_doubled(): assert lab.doubled([1, 2]) == [2, 4]\n",
}
CUDA_LIBRARY = re.compile(r"lib(cu(da|dart|blas|dnn|fft|rand|solver|sparse)|nccl|nvrtc|torch_cuda)\w*\.so")


def test_one_lock_serves_gpus_a_cpu_and_a_mac(scratch, machine, monkeypatch):
    monkeypatch.chdir(scratch)
    write(PROJECT)

    def gpuenv(*arguments):
        result = command(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    gpuenv("solve")
    parts = api.read_lock(".").parts
    assert [part.label for part in parts] == ["linux-64 with a GPU", "linux-64 without a GPU", "osx-arm64"]
    for name in ("torch", "tqdm", "pytest"):
        assert len({part.platforms[0].versions[name] for part in parts}) == 1
    assert [list(part.platforms[0].left_out) for part in parts] == [[], ["xformers"], ["xformers"]]
    assert not any("linux" in package.url for package in parts[2].packages)
    gpuenv("check", "--gpu", "A100", "--gpu", "RTX 4090", "--gpu", "none", "--platform", "osx-arm64")

    assert "the lock's part for linux-64 without a GPU" in gpuenv("install", "--locked").stderr
    libraries = [path.name for path in (scratch / ".gpuenv/env").resolve().rglob("lib*.so*")]
    assert ("libtorch_cpu.so" in libraries, list(filter(CUDA_LIBRARY.match, libraries))) == (True, [])
    assert "1 passed" in gpuenv("run", "--", "pytest").stdout
    assert checks_of(gpuenv("verify", "--json"))["torch-matmul"].startswith("passed")
