"""conda-forge's real cuda-compat. The machine's old driver is a stand-in NVML, so no kernel module answers."""

import json
import re
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from gpuenv import api
from tests.live.conftest import checks_of, command

pytestmark = pytest.mark.live

OLD_DRIVER = ("--driver", "535.183", "--forward-compat")
LOADED = """import ctypes
try: ctypes.CDLL("libcuda.so.1")
except OSError: pass
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libcuda." in line})"""


def test_torch_for_cuda_13_is_locked_for_an_a100_and_refused_for_a_geforce(gpuenv, solved):
    lock = solved("torch==2.11.0", "--gpu", "A100", *OLD_DRIVER)
    assert (str(lock.cuda), lock.cuda_compat.cuda.major, lock.problems(lock.targets[0])) == ("13.0", 13, [])
    refusal = gpuenv("solve", "torch==2.11.0", "--gpu", "RTX 3080", *OLD_DRIVER, "-o", "desk")
    assert (refusal.code, "never on GeForce" in refusal.out) == (1, True)


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="the real driver would be asked first")
def test_the_loader_takes_its_libcuda_only_under_an_old_driver(scratch, machine):
    machine.nvml("535.183.01", "NVIDIA A100-SXM4-40GB:8.0")
    # Warp is a small package for CUDA 12.9, which brings no other CUDA libraries.
    request = ("warp-lang==1.17.0", "--no-torch", "--strict-driver", "--gpu", "A100", *OLD_DRIVER)
    result = command("solve", *request, "--install", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    compat, prefix = api.read_lock(scratch).cuda_compat, (scratch / ".gpuenv/env").resolve()
    libcuda = prefix / f"cuda-compat/libcuda.so.{compat.driver}"

    assert command("run", "--", "python", "-S", "-c", LOADED, cwd=scratch).stdout == f"{libcuda}\n"
    checks = checks_of(command("verify", "--compile-only", "--json", cwd=scratch))
    assert checks["libcuda"] == f"passed: {libcuda} stands in for the driver's own"
    machine.nvml("580.82.07", "NVIDIA A100-SXM4-40GB:8.0")
    assert command("run", "--", "python", "-c", LOADED, cwd=scratch).stdout == "\n"

    # The library itself lists the driver branches that it accepts.
    with libcuda.open("rb") as file:
        note = ELFFile(file).get_section_by_name(".note.cuda.fwd_compatibility").data()
    accepted = set(json.loads(re.search(rb"\{.*\}", note)[0])["driver"])
    assert accepted - {compat.driver.branch} == set(compat.branches)
