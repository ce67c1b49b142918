"""setup.sh on the real conda-forge and PyPI, for a newcomer who has nothing: the CUDA 10.0 stack, which is small."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.live.conftest import SUPPORT, command
from tests.support.exports import bare_path, run, smi
from tests.support.gpu.binaries import library

pytestmark = pytest.mark.live
NOBODY = 65534
NETWORK = ("SSL_", "CURL_", "REQUESTS_", "PIP_CERT", "PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS", "HTTP", "NO_PROXY")


@pytest.fixture
def desk():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-newcomer-") as folder:
        yield Path(folder)


def test_a_newcomer_with_only_bash_curl_tar_and_bzip2(desk):
    project = desk / "my project"
    assert command("solve", "torchvision", "--gpu", "T4", "--driver", "410.79", "-o", desk / "lock").returncode == 0
    assert command("export", "script", desk / "lock", "-o", project / "setup.sh").returncode == 0
    shutil.rmtree(desk / "lock")
    variables = {name: value for name, value in os.environ.items() if name.upper().startswith(NETWORK)}
    options = {"cwd": project, "env": variables | {"HOME": str(desk), "PATH": str(bare_path(desk / "bin"))}}
    if os.getuid() == 0:
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        for folder in (desk, project):
            os.chown(folder, NOBODY, NOBODY)

    first = run("./setup.sh", "--compile-only", **options)
    assert first.returncode == 0, first.stdout + first.stderr
    assert "Fetching micromamba" in first.stderr
    passed = {line.split()[1] for line in first.stdout.splitlines() if line.startswith("passed")}
    assert passed >= {"torch", "numpy", "gpu-code", "nvrtc"}
    slot = (project / ".gpuenv/env").resolve()
    assert slot.stat().st_uid != 0

    # The second run is on a node with a GPU, for which the CPU and a stand-in driver do duty.
    shutil.copy(SUPPORT / "gpu_on_cpu.py", desk / "sitecustomize.py")
    (desk / "libcuda.so.1").write_bytes(library(source=(SUPPORT / "libcuda.c").read_text()))
    (desk / "bin/nvidia-smi").write_text(f"#!/bin/sh\n{smi('410.79', 'Tesla T4:7.5', 'Tesla T4:7.5')}\n")
    (desk / "bin/nvidia-smi").chmod(0o755)
    on_gpu = options["env"] | dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH"), str(desk))
    second = run("./setup.sh", **options | {"env": on_gpu})
    assert (second.returncode, "Downloading" in second.stderr) == (0, False), second.stdout + second.stderr
    assert "Verified: a kernel ran" in second.stdout
    assert (project / ".gpuenv/env").resolve() == slot

    activate = first.stdout.splitlines()[-1]
    (project / "a.cpp").write_text("int main() {}")
    job = 'python -c "import torchvision; print(torchvision.__version__)"; g++ a.cpp; echo "$TORCH_CUDA_ARCH_LIST"'
    used = run("bash", "-euc", f"{activate}; {job}", **options)
    assert (used.returncode, used.stdout.split()) == (0, ["0.4.0", "7.5"]), used.stderr
