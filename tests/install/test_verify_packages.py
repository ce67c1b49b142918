"""verify and doctor on GPU packages that are not frameworks: real ELF libraries, in a venv, on the stand-in driver."""

# ruff: noqa: F811

import ast
import shutil

import pytest

from gpuenv.tables import settings
from tests.support.clinic import doctor, first, outline, patient  # noqa: F401
from tests.support.gpu.gpu_machine import plug_in, verify  # noqa: F401
from tests.support.patient import TORCH_SYMBOL, elf, put

T4 = "Tesla T4:7.5:40"
FOR_T4 = ("--gpu", "T4", "--compile-only")
LOAD = "import ctypes\nctypes.CDLL(__path__[0] + '/kernels.so')\n"
BESIDE_WHEELS = "$ORIGIN/../nvidia/cublas/lib:$ORIGIN/../nvidia/cuda_runtime/lib"
CRASH = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
# Just as much of faiss as its operation uses.
FAISS = """
import os, types
class IndexFlatL2:
    def __init__(self, width): pass
    def add(self, rows): pass
    def search(self, rows, count): return [[types.SimpleNamespace(tolist=lambda: eval(os.environ["STANDIN_FOUND"]))]]
StandardGpuResources = lambda: types.SimpleNamespace(setTempMemory=id)
index_cpu_to_gpu = lambda resources, index, search: search
"""
NUMPY = "import types\ndiag = zeros = lambda *_: types.SimpleNamespace(astype=str)\n"


@pytest.fixture
def add(verify, patient):
    """Installs a package with one library, in an environment that has NVIDIA's wheels and no framework."""
    for folder in (patient.site / "torch", *patient.site.glob("torch-*.dist-info")):
        shutil.rmtree(folder)

    def package(name="ops", init=LOAD, module=None, code="sm_75", needs=("libcudart.so.12",), **details):
        library = elf("kernels.so", needs=needs, code=(code,), **{"path": BESIDE_WHEELS, **details})
        patient.package(name, "1.0", {f"{module or name}/__init__.py": init, f"{module or name}/kernels.so": library})

    return package


@pytest.fixture
def faiss(add, patient, plug_in):
    plug_in(T4)
    patient.put("numpy.py", NUMPY)
    return lambda init=FAISS: add("faiss-gpu-cu12", init, "faiss")


def test_a_sound_package_passes_without_a_framework(add, verify, doctor):
    add()
    code, checks = verify(*FOR_T4)
    assert (code, "torch" in checks) == (0, False)
    assert (
        checks["ops"]
        == "passed: 1.0 imports ops; it has code for the Tesla T4 (sm_75); libcudart.so.12 from the environment"
    )
    assert checks["ops-kernels"] == "skipped: gpuenv knows no operation of this package to run"
    assert outline(doctor("--gpu", "T4")) == []


@pytest.mark.parametrize(
    ("details", "words", "cause"),
    [
        ({"code": "sm_80"}, "its kernels start at sm_80", "gpu-too-old"),
        ({"needs": ("libcufft.so.11",), "init": ""}, "libcufft.so.11 is missing", "missing-cuda-library"),
        ({"source": 'const char *name = "libcurand.so.10";'}, "libcurand.so.10 is missing", "missing-cuda-library"),
        (
            {"needs": ("libcudart.so.12", ("libm.so.6", "GLIBC_2.99")), "init": ""},
            "GLIBC_2.99",
            "glibc-glibcxx-too-old",
        ),
    ],
)
def test_a_package_that_cannot_run(add, verify, doctor, details, words, cause):
    add(**details)
    code, checks = verify(*FOR_T4)
    assert (code, checks["ops"][:6], words in checks["ops"]) == (1, "failed", True), checks
    assert outline(doctor("--gpu", "T4")) == [cause]


def test_a_crash_in_one_package_does_not_hide_the_next(add, verify):
    add("broken", source=CRASH)
    add("missing", "import absent_driver")
    add("sound")
    _, checks = verify(*FOR_T4)
    assert ("killed by SIG" in checks["broken"], "No module named 'absent_driver'" in checks["missing"]) == (True, True)
    assert checks["sound"].startswith("passed")


def test_a_plug_in_that_crashes_without_its_host_is_sound(add, verify):
    """The CUDA provider of ONNX Runtime 1.23 does."""
    add(init="", source=CRASH, needs=("libcublas.so.12",), path=None)
    assert verify(*FOR_T4)[1]["ops"].startswith("skipped: libcublas.so.12 is in ")


def test_a_part_that_needs_another_kind_of_library_is_named_and_no_fault(add, verify):
    """torchcodec has one for each release of FFmpeg."""
    add(init="", needs=("libavutil.so.1",))
    assert verify(*FOR_T4)[1]["ops"].endswith(
        "what links libavutil.so.1 was not loaded, since the loader does not find that"
    )


def test_a_library_that_links_the_driver_is_checked_without_one(add, verify, patient):
    add(needs=("libcudart.so.12", "libcuda.so.1"))
    code, checks = verify(*FOR_T4)
    assert (code, checks["ops"].startswith("skipped: it imports only where there is a GPU driver")) == (0, True)
    put(patient.prefix / "targets/x86_64-linux/lib/stubs/libcuda.so", elf("libcuda.so.1"))
    assert verify(*FOR_T4)[1]["ops"].startswith("passed: 1.0 imports ops")
    add(needs=("libcudart.so.12", "libcuda.so.1", "libcufft.so.11"))
    assert "libcufft.so.11 is missing" in verify(*FOR_T4)[1]["ops"]


def test_the_driver_is_judged_unless_a_newer_libcuda_stands_in_for_it(add, verify, plug_in, patient):
    patient.put("nvidia/cuda_runtime/lib/libcudart.so.13", elf("libcudart.so.13"))
    add(needs=("libcudart.so.13",))
    plug_in(T4)
    assert "needs driver 580.65.06 or newer, not 550.120" in verify()[1]["ops"]
    plug_in(T4, cuda="13000")
    assert verify()[0] == 0


def test_a_package_that_is_mostly_used_on_the_cpu_is_no_fault(add, verify, doctor):
    add("xgboost", code="sm_80")
    code, checks = verify(*FOR_T4)
    assert (code, "the CPU will do" in checks["xgboost"], "xgboost-kernels" in checks) == (0, True, False)
    result = doctor("--gpu", "T4")
    assert (outline(result), "It still works on the CPU." in result.json["notes"][0]) == ([], True)


def test_doctor_offers_the_solve_that_finds_another_release(add, doctor):
    add(code="sm_80")
    assert "`gpuenv solve ops --no-torch --gpu T4 --install`" in first(doctor("--gpu", "T4"))


@pytest.mark.parametrize(("symbol", "status"), [(TORCH_SYMBOL, "passed"), ("_ZN3c104goneEv", "failed")])
def test_a_bridge_to_torch_that_names_none_of_its_libraries(gpuenv, patient, symbol, status):
    """cuda-core has one."""
    patient.package(
        "bridge",
        "1.0",
        {
            "bridge/__init__.py": "",
            "bridge/_C.so": elf("_C.so", source=f"int {symbol}(void); int call(void) {{ return {symbol}(); }}"),
        },
    )
    checks = gpuenv("verify", "-p", patient.prefix, "--json", *FOR_T4).json["checks"]
    assert {check["name"]: check["status"] for check in checks}["bridge"] == status


def test_the_operation_runs_on_the_gpu_and_its_numbers_count(faiss, verify):
    faiss()
    code, checks = verify(found="[1, 4, 9]")
    assert (code, checks["faiss-gpu-cu12-kernels"][-24:]) == (0, "matches the CPU on 1 GPU")
    code, checks = verify(found="[1, 4, 8]")
    assert (code, "gave a wrong result" in checks["faiss-gpu-cu12-kernels"]) == (1, True)
    assert verify("--compile-only")[0] == 0


def test_a_build_without_cuda_that_took_the_packages_place_fails_without_a_gpu_too(faiss, verify):
    faiss(FAISS.replace("StandardGpuResources", "other"))
    assert verify(*FOR_T4)[1]["faiss-gpu-cu12"] == "failed: the faiss that is imported is a build without CUDA"


def test_a_check_that_turns_out_to_need_the_driver_is_no_failure_without_one(faiss, verify):
    """conda's CuPy for CUDA 11 asks the driver before it compiles."""
    faiss("def __getattr__(name):\n    raise (RuntimeError('no CUDA driver') if 'Gpu' in name else AttributeError)")
    assert (verify(*FOR_T4)[0], verify()[1]["faiss-gpu-cu12"]) == (0, "failed: RuntimeError: no CUDA driver")


def test_a_release_with_another_interface_is_unchecked_and_no_failure(faiss, verify):
    faiss(FAISS.replace("index_cpu_to_gpu", "renamed"))
    code, checks = verify()
    assert (code, checks["faiss-gpu-cu12-kernels"][:44]) == (0, "skipped: this release has another interface ")


@pytest.mark.parametrize("name", settings("operations"))
def test_each_operation_is_whole_and_suits_python_3_6(name):
    entry = settings("operations")[name]
    assert set(entry) - {"imports", "ready", "on_cpu"} == {"packages", "does", "operation", "expected"}
    ast.parse(entry.get("ready", ""), feature_version=(3, 6))
    names = {node.id for node in ast.walk(ast.parse(entry["operation"], feature_version=(3, 6))) if hasattr(node, "id")}
    assert ({"result", "index"} <= names, "device" in names) == (True, "on_cpu" in entry)
