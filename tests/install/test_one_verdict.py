"""Every command judges a GPU package alike, and install judges even one that the lock knows nothing of."""

# ruff: noqa: F811

from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv.errors import IncompatibleError
from gpuenv.install.environment import Environment
from gpuenv.install.gpu_check import check_gpu_packages
from gpuenv.lock.file import render_lock
from gpuenv.tables import rows
from tests.conftest import Result
from tests.support.exports import run, smi
from tests.support.faults import PREFIX
from tests.support.patient import Patient, elf, put
from tests.support.servers.packages import Index
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import PYTHON, SITE, tag

AMPERE = ("--gpu", "RTX 3080", "--driver", "550.120")
ALONE = ("--no-torch", "--python", PYTHON)
LOAD = "import ctypes\nctypes.CDLL(__path__[0] + '/kernels.so')\n"


def files(module, code="sm_80", needs=("libcudart.so.12",)):
    return {f"{module}/__init__.py": LOAD, f"{module}/kernels.so": elf("kernels.so", needs=needs, code=(code,))}


@pytest.fixture(scope="module", autouse=True)
def published(world_server):
    index = Index(world_server.root / "simple")
    runtime = {"nvidia/cuda_runtime/lib/libcudart.so.12": elf("libcudart.so.12")}
    runtime["nvidia/cuda_runtime/include/cuda_fp16.h"] = ""
    index.add("nvidia-cuda-runtime-cu12", "12.9.9", files=runtime)
    requires = ["nvidia-cuda-runtime-cu12"]
    index.add("gpu-ops", "1.0", requires, tag(PYTHON), files("gpu_ops"))
    # A solve takes a small wheel for any platform to be pure Python.
    index.add("quiet", "1.0", requires, files=files("quiet", "sm_90"))
    index.add("needy", "1.0", files=files("needy"))
    index.add("arrays", "1.0", requires, files={"cupy/__init__.py": ""})


@pytest.mark.parametrize(
    ("name", "words"),
    [("quiet", "quiet 1.0 has no machine code for the GeForce RTX 3080"), ("needy", "needy 1.0 needs libcudart.so.12")],
)
def test_install_refuses_what_the_solve_did_not_see_and_keeps_the_environment(gpuenv, solved, name, words):
    solved("six", *ALONE, *AMPERE, "--install")
    before = PREFIX.resolve()
    solved(name, *ALONE, *AMPERE)
    result = gpuenv("install")
    assert (result.code, words in result.err, f"--no-gpu-check {name}" in result.err) == (1, True, True), result.err
    assert (PREFIX.resolve(), [path.name for path in before.parent.glob("*-*")]) == (before, [before.name])


def test_a_package_for_which_the_cpu_will_do_is_installed_and_only_imported(gpuenv, solved):
    lock = solved("quiet", *ALONE, *AMPERE)
    lock = replace(lock, request=replace(lock.request, no_gpu_check=("quiet",)))
    Path("conda-lock.yml").write_text(render_lock(lock, Path()))
    assert gpuenv("install", "--frozen").code == 0
    result = gpuenv("verify", "--compile-only")
    assert (result.code, "1.0 imports quiet; the CPU will do for it" in result.out) == (0, True), result.out
    assert gpuenv("doctor", *AMPERE).code == 0


def test_a_locked_package_may_not_take_a_library_from_the_machine(gpuenv, solved, machine):
    solved("gpu-ops", *ALONE, *AMPERE, "--install")
    put(machine.root / "libcudart.so.12", elf("libcudart.so.12"))
    assert gpuenv("verify", "--compile-only").code == 0
    (PREFIX / SITE / "nvidia/cuda_runtime/lib/libcudart.so.12").unlink()
    verified, examined = gpuenv("verify", "--compile-only"), gpuenv("doctor", *AMPERE)
    assert (verified.code, "libcudart.so.12 is not in the environment, only on this" in verified.out) == (1, True)
    assert (examined.code, "libcudart.so.12 is only on this machine" in examined.out) == (1, True), examined.out


def test_cupy_is_shown_the_environments_headers(solved, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", "/opt/mine")
    solved("arrays", *ALONE, *AMPERE, "--install")
    assert Path(Environment.at().variables()["CUDA_PATH"], "include/cuda_fp16.h").exists()


def test_install_believes_the_installed_torch_rather_than_the_table_of_symbols(solved, tmp_path):
    lock = solved("torch==2.10.0", *AMPERE, "--python", PYTHON)
    gone = next(row["symbol"] for row in rows("torch-symbols") if row["last"] == "2.1")
    environment = Patient(tmp_path / "environment")
    environment.torch("2.10.0")
    environment.extension("ops", symbol=gone)
    with pytest.raises(IncompatibleError, match=r"ops 1\.0 was built for torch"):
        check_gpu_packages(lock, environment.prefix, lock.targets)
    environment.put("torch/lib/libtorch_cpu.so", elf("libtorch_cpu.so", defines=(gone,)))
    assert check_gpu_packages(lock, environment.prefix, lock.targets) == []


@pytest.mark.parametrize(
    ("gpu", "driver", "words"),
    [
        ("NVIDIA GeForce RTX 3080:8.6", "550.120", ""),
        ("Tesla T4:7.5", "550.120", "gpu-ops 1.0 has no machine code for the Tesla T4"),
        ("NVIDIA GeForce RTX 3080:8.6", "470.256", "525.60.13 or newer"),
    ],
)
def test_every_command_gives_one_verdict(gpuenv, solved, world, machine, gpu, driver, words):
    solved("gpu-ops", *ALONE, *AMPERE, "--install")
    assert gpuenv("export", "script", "-o", "setup.sh").code == 0
    machine.nvml(driver, gpu)
    machine.smi(smi(driver, gpu))
    flags = ("--gpu", gpu.partition(":")[0], "--driver", driver)
    by_script = run("bash", "setup.sh", "--check")
    results = {
        "solve": gpuenv("solve", "gpu-ops", *ALONE, *flags, "-o", "../other"),
        "check": gpuenv("check"),
        "install": gpuenv("install", "-p", "../second"),
        "setup.sh": Result(by_script.returncode, by_script.stdout, by_script.stderr),
        "verify": gpuenv("verify", "--compile-only"),
        "doctor": gpuenv("doctor", *flags),
        "inspect": gpuenv("inspect", next(world.root.glob("simple/gpu-ops/*.whl")), *flags),
    }
    verdicts = {name: (each.code, words in " ".join((each.out + each.err).split())) for name, each in results.items()}
    assert verdicts == dict.fromkeys(results, (int(bool(words)), True)), results


def test_the_script_verifies_the_locks_packages_as_verify_does(gpuenv, solved):
    solved("gpu-ops", *ALONE, *AMPERE, "--install")
    assert gpuenv("export", "script", "-o", "setup.sh").code == 0
    for code in (0, 1):
        by_script, by_verify = run("bash", "setup.sh", "--verify", "--compile-only"), gpuenv("verify", "--compile-only")
        lines = [[line for line in out.splitlines() if "gpu-ops " in line] for out in (by_script.stdout, by_verify.out)]
        assert (by_script.returncode, by_verify.code, len(lines[0]), lines[0]) == (code, code, 1 + code, lines[1])
        (PREFIX / SITE / "gpu_ops/kernels.so").unlink(missing_ok=True)
    assert "it has lost its library gpu_ops/kernels.so" in by_verify.out
