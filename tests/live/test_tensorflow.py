"""The founding TensorFlow case, installed for real; and solves of the newest TensorFlow and JAX."""

import shutil

import pytest
from packaging.version import Version

from tests.conftest import RTX_3080
from tests.live.conftest import SUPPORT, checks_of, command, passing_cache
from tests.support.gpu.binaries import library

pytestmark = pytest.mark.live
SONAMES = [
    "libcudart.so.10.1",
    "libcudnn.so.7",
    *(f"libcu{name}.so.10" for name in ("blas", "fft", "rand", "solver", "sparse")),
]


@pytest.fixture(scope="module")
def prefix(scratch):
    with passing_cache():
        result = command("solve", "tensorflow==2.3.0", "--gpu", "V100", "--driver", "418.87", "--install", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    return scratch / ".gpuenv/env"


def test_it_imports_and_its_own_loader_finds_the_runtime(prefix):
    code = "import ctypes, sys, tensorflow; list(map(ctypes.CDLL, sys.argv[1:]))"
    result = command("run", "-p", prefix, "--", "python", "-c", code, *SONAMES)
    assert (result.returncode, "Successfully opened dynamic library libcudart.so.10.1" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("fault", "failed"),
    [
        ("", []),
        ("kernel", ["kernel"]),
        ("matmul", ["tensorflow-matmul"]),
        ("convolution", ["tensorflow-convolution"]),
        ("fallback", ["tensorflow-matmul", "tensorflow-convolution"]),
    ],
)
def test_with_a_stand_in_gpu(prefix, tmp_path, monkeypatch, fault, failed):
    shutil.copy(SUPPORT / "xla_on_cpu.py", tmp_path / "sitecustomize.py")
    (tmp_path / "libcuda.so.1").write_bytes(library(source=(SUPPORT / "libcuda.c").read_text()))
    for name, value in {"PYTHONPATH": tmp_path, "LD_LIBRARY_PATH": tmp_path, "STANDIN_FAULT": fault}.items():
        monkeypatch.setenv(name, str(value))
    result = command("verify", "-p", prefix, "--json")
    checks = checks_of(result)
    assert (result.returncode, [name for name in checks if checks[name].startswith("failed")]) == (
        int(bool(failed)),
        failed,
    ), checks


def test_with_libcudart_removed_verify_names_it(prefix):
    for path in prefix.glob("lib/libcudart.so*"):
        path.unlink()
    result = command("verify", "-p", prefix, "--compile-only", "--json")
    assert (result.returncode, "libcudart.so.10.1 is missing" in checks_of(result)["tensorflow-libraries"]) == (1, True)


def test_an_rtx_3080_is_offered_the_nearest_release(gpuenv):
    """That release needs two source distributions at once."""
    result = gpuenv("solve", "tensorflow==2.3.0", *RTX_3080, "--json")
    assert (result.code, result.json["alternatives"][0]["args"][0]) == (1, "tensorflow==2.5.0")


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_the_newest_keeps_voltas_cudnn_on_a_v100(solved, framework):
    v100, h100 = (solved(framework, "--gpu", gpu, "--driver", "580", "--upgrade").builds[0] for gpu in ("V100", "H100"))
    assert v100.cudnn < Version("9.11") <= h100.cudnn
