"""Real GPU packages without a framework: installed with the libraries that the solve adds, and verified."""

import json
import os
import re
import subprocess

import pytest

from gpuenv.runtime.probe.frameworks.extension import HERE
from gpuenv.tables import settings
from tests.conftest import RTX_3080
from tests.live.conftest import checks_of, command, passing_cache
from tests.support.tools import tool

pytestmark = pytest.mark.live

LOADED = "print(*{line.split()[-1] for line in open('/proc/self/maps')})"


@pytest.fixture(scope="module")
def installed(scratch):
    specs = ("onnxruntime-gpu", "ctranslate2", "cupy", "--no-torch")
    with passing_cache():
        result = command("solve", *specs, *RTX_3080, "--verify", "--compile-only", "--json", cwd=scratch)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def python(installed, scratch):
    """Runs code under the environment's Python, without activation."""
    variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    words = [scratch / ".gpuenv/env/bin/python", "-c"]
    return lambda code: subprocess.run([*words, code], env=variables, capture_output=True, text=True)


def operation(name, device):
    return f"device, index = {device!r}, 0\n{settings('operations')[name]['operation']}"


@pytest.mark.parametrize(
    ("name", "soname"),
    [("onnxruntime-gpu", "libcudnn.so.9"), ("ctranslate2", "libcublas.so.12"), ("cupy-cuda12x", "libnvrtc.so.12")],
)
def test_each_has_its_libraries_from_the_environment(installed, name, soname):
    check = checks_of(installed)[name]
    assert (check[:6], soname in check, check.endswith("from the environment")) == ("passed", True, True), check


@pytest.mark.parametrize("name", ["onnxruntime", "ctranslate2"])
def test_the_operation_gives_the_expected_numbers_on_the_cpu(python, name):
    result = python(operation(name, "cpu") + "print(result)")
    assert json.loads(result.stdout) == pytest.approx(settings("operations")[name]["expected"], abs=1e-3), result.stderr


def test_without_activation_onnx_runtime_loads_its_provider_and_its_fall_back_is_caught(python, scratch):
    hidden = "import atexit, os\nos.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
    result = python(f"{hidden}atexit.register(lambda: {LOADED})\n{operation('onnxruntime', 'cuda')}")
    assert "AssertionError: it fell back to the CPU" in result.stderr
    loaded = [path for path in result.stdout.split() if re.search(r"/libcu(blas|dnn|dart|fft|rand)", path)]
    assert (len(loaded) >= 3, [path for path in loaded if not path.startswith(str(scratch))]) == (True, [])


@pytest.mark.parametrize("arch", ["sm_50", "sm_120"])
def test_the_kernel_for_an_environment_without_a_compiler_is_sound_ptx(tmp_path, arch):
    ptxas = tool("ptxas-12.9", "cuda-nvcc-tools 12.9.*") / "ptxas"
    subprocess.run([ptxas, f"-arch={arch}", f"{HERE}/kernel.ptx", "-o", tmp_path / "kernel.cubin"], check=True)
    assert b"gpuenv_kernel" in (tmp_path / "kernel.cubin").read_bytes()
