"""Faults in the frameworks, their libraries and the packages around them."""

import json
import shlex
import shutil

import pytest

from gpuenv.diagnose.environment import doctor as module
from gpuenv.host.detect import this_platform
from gpuenv.host.profile import Host, Status
from tests.conftest import RTX_3080
from tests.support.clinic import doctor, first, outline, patient  # noqa: F401
from tests.support.patient import OTHER_TORCH_SYMBOL, TORCH_SYMBOL, Patient, cudnn, elf, nccl, put, versioned
from tests.support.servers.world import nvcc_script

# ruff: noqa: F811

NO_GPU = Host(status=Status.NO_DRIVER, platform=this_platform())


@pytest.fixture(autouse=True)
def without_detection(monkeypatch):
    """It takes a process, and the machine is not the subject here: see test_doctor_machine.py."""
    monkeypatch.setattr(module, "detect", lambda root: NO_GPU)


def test_a_sound_environment_has_only_the_absent_gpu_and_is_left_untouched(doctor, patient, monkeypatch):
    patient.tensorflow()
    patient.jax()
    patient.extension("torchvision", "0.21.0+cu124")
    patient.package("numpy", "2.2.0")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = {path: path.lstat().st_mtime_ns for path in patient.prefix.rglob("*")}
    result = doctor()
    assert (result.code, [f["id"] for f in result.json["findings"]]) == (3, ["driver-not-visible"])
    assert {path: path.lstat().st_mtime_ns for path in patient.prefix.rglob("*")} == before
    assert result.json["seen"]["torch NCCL"].startswith("2.21.5, lib/")
    assert result.json["seen"]["jax cuDNN"].endswith("nvidia/cudnn/lib/libcudnn.so.9")
    result = doctor(*RTX_3080)
    assert (result.code, result.json["findings"], result.json["notes"]) == (0, [], [])


@pytest.mark.parametrize(
    ("flags", "expected", "words"),
    [
        (("--gpu", "RTX 5090"), "gpu-too-new > gpu-too-new", "its kernels stop at sm_90"),
        (("--gpu", "GTX 1080"), "gpu-too-old > gpu-too-old", "its kernels start at sm_70"),
        (("--gpu", "T4", "--driver", "470"), "driver-too-old", "needs driver 525.60.13 or newer, not 470"),
        (("--driver", "470"), "driver-too-old", "(on the GPU machine)"),
        (("--gpu", "V100", "--driver", "590"), "driver-too-new", "Volta cards end at 580"),
    ],
)
def test_the_build_against_the_card_and_driver(doctor, patient, flags, expected, words):
    patient.extension("torchvision", "0.21.0")
    result = doctor(*flags)
    assert (outline(result), words in first(result)) == ([expected], True)


def test_the_solver_takes_the_command_that_is_offered(gpuenv, doctor, patient):
    patient.extension("torchvision", "0.21.0")
    _, *arguments, _ = shlex.split(first(doctor("--gpu", "RTX 5090", "--driver", "575")).split("`")[1])
    assert arguments == ["solve", "torch", "torchvision", "--gpu", "RTX 5090", "--driver", "575"]
    assert "2.10.0 for CUDA 12.8" in gpuenv(*arguments).out


def test_the_cudnn_that_is_loaded_must_support_the_card(doctor, patient):
    patient.put("nvidia/cudnn/lib/libcudnn.so.9", cudnn(91700))
    assert outline(doctor("--gpu", "V100", "--driver", "550")) == ["cudnn-unsupported"]


def test_a_cpu_build_is_why_its_extensions_do_not_load(doctor, patient):
    patient.torch("2.6.0+cpu", None)
    patient.extension("flash-attn", needs=("libtorch_cuda.so",))
    result = doctor(*RTX_3080)
    assert outline(result) == ["cpu-build-installed > extension-abi-mismatch"]
    assert "`gpuenv solve torch==2.6.0 flash-attn --gpu 'RTX 3080' --driver 550.120 --install`" in first(result)


def test_every_missing_library_is_named_though_the_loader_stops_at_the_first(doctor, patient):
    (patient.site / "nvidia/cudnn/lib/libcudnn.so.9").rename(patient.site / "nvidia/cudnn/lib/libcudnn.so.8")
    shutil.rmtree(patient.site / "nvidia/nccl")
    result = doctor()
    assert outline(result) == ["missing-cuda-library > import-failed"]
    assert all(words in first(result) for words in ("libcudnn.so.9, libnccl.so.2", "only /", "libcudnn.so.8"))


def test_a_missing_part_of_cudnn(doctor, patient):
    (patient.site / "nvidia/cudnn/lib/libcudnn_cnn.so.9").unlink()
    assert outline(doctor()) == ["missing-cuda-library"]


@pytest.mark.parametrize(
    ("name", "content", "runpath", "expected"),
    [
        ("libnvJitLink.so.12", lambda: elf("libnvJitLink.so.12"), False, ["nvjitlink-mismatch > import-failed"]),
        ("libcudnn_ops.so.9", lambda: cudnn(90100, "libcudnn_ops.so.9"), False, ["cudnn-version-mismatch"]),
        ("libcudnn.so.9", lambda: cudnn(90100), False, []),
        ("libnccl.so.2", lambda: nccl(21403), True, ["nccl-version-mismatch > import-failed"]),
        ("libnccl.so.2", lambda: nccl(21903, "ncclMemFree"), True, ["nccl-version-mismatch"]),
        ("libnccl.so.2", lambda: nccl(22703, "ncclMemFree"), True, []),
        ("libcublas.so.12", lambda: elf("libcublas.so.12", defines=("old",)), True, ["library-shadowed"]),
        ("libcublas.so.12", lambda: elf("libcublas.so.12"), True, []),
        ("libc10.so", lambda: elf("libc10.so"), True, ["library-shadowed > import-failed"]),
        ("libcublas.so.12", lambda: b"", True, ["library-damaged > import-failed"]),
    ],
)
def test_ld_library_path_counts_where_the_loader_heeds_it(doctor, patient, machine, name, content, runpath, expected):
    patient.torch(runpath=runpath)
    put(machine.root / name, content())
    result = doctor()
    assert outline(result) == expected
    assert (f"Take {machine.root} out of LD_LIBRARY_PATH." in first(result)) == bool(expected)


def test_a_preloaded_library_goes_before_any_search_path(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(put(tmp_path / "libnccl.so.2.19.3", nccl(21903, "ncclMemFree"))))
    result = doctor()
    assert ("libnccl.so.2.19.3 out of LD_PRELOAD" in first(result), result.json["way_out"]) == (True, None)


def test_a_second_wheel_wrote_over_nccl(doctor, patient):
    patient.package("nvidia-nccl-cu11", "2.14.3", {"nvidia/nccl/lib/libnccl.so.2": nccl(21403)})
    result = doctor()
    assert outline(result) == ["packages-overlap > nccl-version-mismatch > import-failed"]
    assert "and nvidia-nccl-cu11 2.14.3 has written over the other" in first(result)


def test_an_older_cudnn_in_place(doctor, patient):
    patient.put("nvidia/cudnn/lib/libcudnn.so.9", cudnn(90100))
    result = doctor()
    assert (outline(result), "built with cuDNN 9.10.2.21" in first(result)) == (["cudnn-version-mismatch"], True)


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({"symbol": OTHER_TORCH_SYMBOL}, ["extension-abi-mismatch"], "solve torch==2.6.0 --build my-ops --gpu"),
        ({"symbol": OTHER_TORCH_SYMBOL, "file": "ops_cuda.so"}, ["extension-abi-mismatch"], "my-ops 1.0 was"),
        ({"needs": ("libtorch_cuda_cu.so",)}, ["extension-abi-mismatch"], "libtorch_cuda_cu.so"),
        ({"needs": ("libcudart.so.6.5",)}, ["missing-cuda-library"], "--build my-ops"),
        ({"needs": (("libm.so.6", "GLIBC_2.99"),)}, ["glibc-glibcxx-too-old"], "needs glibc 2.99"),
        ({"code": "sm_70 sm_75"}, ["gpu-too-new"], "my-ops 1.0 has no machine code"),
        ({"code": "sm_75 compute_75"}, ["ptx-newer-than-driver"], "driver 535"),
        ({"needs": ("libavcodec.so.1",)}, [], ""),
        ({"symbol": OTHER_TORCH_SYMBOL, "file": "my_ops/_C.cpython-27-x86_64-linux-gnu.so"}, [], ""),
    ],
)
def test_extensions(doctor, patient, options, expected, words):
    patient.extension("my-ops", **options)
    result = doctor("--gpu", "RTX 3080", "--driver", "535")
    assert (outline(result), words in (first(result) if expected else "")) == (expected, True)


def test_a_package_with_a_library_for_each_torch_or_card_needs_only_one(doctor, patient):
    patient.extension("kernels", file="kernels/torch26/_C.so")
    patient.put("kernels/torch21/_C.so", elf("a.so", needs=("libc10.so",), uses=(OTHER_TORCH_SYMBOL,)))
    patient.put("kernels/hopper.so", elf("b.so", needs=("libc10.so",), code=("sm_90a",)))
    patient.put("kernels/script.so", "INPUT(libc10.so)")
    assert outline(doctor(*RTX_3080)) == []


def test_an_editable_extension_that_names_no_library(doctor, patient, tmp_path):
    put(tmp_path / "my repo/ops/__init__.py", "")
    put(tmp_path / "my repo/ops/c_lib.so", elf("c_lib.so", uses=(OTHER_TORCH_SYMBOL,)))
    origin = {"url": (tmp_path / "my repo").as_uri(), "dir_info": {"editable": True}}
    patient.package("mine", "0.1", {"mine-0.1.dist-info/direct_url.json": json.dumps(origin)})
    words = first(doctor())
    assert ("mine 0.1 was compiled for another torch" in words, "--build './my repo'" in words) == (True, True)


@pytest.mark.parametrize(
    ("version", "options", "words"),
    [
        ("0.20.1", {"symbol": OTHER_TORCH_SYMBOL}, "goes with torchvision==0.21.*"),
        ("0.21.0+cu118", {}, "built with CUDA 11.8, and torch with 12.4"),
        ("0.21.0+cpu", {}, "CPU-only"),
        ("0.21.0", {"needs": ("libcudart.so.6.5",)}, "libcudart.so.6.5"),
        ("0.21.0+cu126", {}, None),
        ("0.22.0", {"requires": ["torch>=2.6"]}, None),
        ("0.2.2", {}, None),
    ],
)
def test_torchvision(doctor, patient, version, options, words):
    patient.extension("torchvision", version, **options)
    result = doctor()
    assert (outline(result), (words or "") in first(result)) == (["torchvision-mismatch"] * bool(words), True)


def test_numpy_2_is_mended_by_the_tool_that_installed_it(doctor, patient):
    patient.torch("2.2.2")
    patient.package("numpy", "2.1.0", installer="uv")
    result = doctor()
    assert outline(result) == ["numpy2-with-old-build"]
    assert f"`uv pip install --python '{patient.prefix}/bin/python' 'numpy<2'`" in first(result)


@pytest.mark.parametrize(("content", "expected"), [("", ["setuptools-too-new"]), ("packaging = 1", [])])
def test_setuptools_is_too_new_only_if_torch_stumbles_on_it(doctor, patient, content, expected):
    patient.torch("2.2.2")
    patient.put("torch/utils/cpp_extension.py", "from pkg_resources import packaging")
    patient.package("setuptools", "70.0.0", {"pkg_resources/__init__.py": content})
    assert outline(doctor()) == expected


def test_mkl_in_a_conda_environment(doctor, patient):
    patient.torch("2.2.2", uses=("iJIT_NotifyEvent",))
    patient.conda_package("pytorch", "2.2.2", "py3.11_cuda12.4_cudnn9.1.0_0", channel="pytorch")
    patient.conda_package("mkl", "2025.0.0")
    result = doctor()
    assert outline(result) == ["mkl-too-new > import-failed"]
    assert f"`conda install -p '{patient.prefix}' 'mkl<2024.1'`" in first(result)


@pytest.mark.parametrize(
    ("source", "expected"), [("from pyramid import x", ["wrong-apex-package > import-failed"]), ("", [])]
)
def test_apex(doctor, patient, source, expected):
    patient.package("apex", "0.9.10.dev0", {"apex/__init__.py": source})
    assert outline(doctor()) == expected


def test_an_old_libstdcxx_on_the_path(doctor, patient, machine):
    patient.torch(needs=(("libstdc++.so.99", "GLIBCXX_3.4.30"),))
    put(machine.root / "libstdc++.so.99", versioned("libstdc++.so.99", "GLIBCXX_3.4.19"))
    result = doctor()
    assert (outline(result), "LD_LIBRARY_PATH" in first(result)) == (["glibc-glibcxx-too-old > import-failed"], True)


def test_a_refused_executable_stack(doctor, patient):
    """Before glibc 2.41, the loader refuses only if the kernel does, which PR_SET_MDWE asks of it."""
    patient.put("torch/lib/libc10.so", elf("libc10.so", defines=(TORCH_SYMBOL,), flags=("-Wl,-z,execstack",)))
    patient.put("refuse.pth", "import ctypes; ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0)))")
    result = doctor()
    if result.code == 3:
        pytest.skip("neither this glibc nor this kernel refuses an executable stack")
    assert outline(result) == ["executable-stack-refused > import-failed"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "Python crashed (Segmentation fault)"),
        ("import time; time.sleep(600)", "Python hung for 1 s"),
        ("import typing_extension", "No module named 'typing_extension'"),
    ],
)
def test_an_import_that_fails_before_it_loads_a_library_hides_no_other_fault(doctor, patient, machine, source, words):
    patient.package("torch", "2.6.0", {"torch/__init__.py": source})
    patient.extension("my-ops", symbol=OTHER_TORCH_SYMBOL, code="sm_120")
    put(machine.root / "libnvJitLink.so.12", elf("libnvJitLink.so.12", defines=("__nvJitLinkAddData_12_4", "other")))
    result = doctor("--gpu", "RTX 5090", *["--timeout", 1] * ("sleep" in source))
    assert outline(result) == ["gpu-too-new", "nvjitlink-mismatch", "import-failed", "extension-abi-mismatch"]
    assert words in result.json["findings"][2]["summary"]


def test_a_torch_that_has_lost_its_version_file_is_no_cpu_build(doctor, patient):
    patient.torch(then="from .version import cuda")
    patient.put("torch/version.py", "")
    assert outline(doctor()) == ["package-damaged > import-failed"]


def test_a_torch_on_pythonpath_is_the_cause_of_its_own_faults(doctor, tmp_path, monkeypatch):
    other = Patient(tmp_path / "other")
    other.torch("2.6.0", None)
    monkeypatch.setenv("PYTHONPATH", str(other.site))
    result = doctor()
    assert (outline(result), "out of PYTHONPATH" in first(result)) == (
        ["framework-shadowed > cpu-build-installed"],
        True,
    )


class TestWithoutTorch:
    @pytest.fixture
    def patient(self, tmp_path):
        return Patient(tmp_path / "env")

    def test_no_framework(self, doctor):
        assert outline(doctor()) == ["framework-missing"]

    def test_tensorflow_does_not_look_in_the_wheels(self, doctor, patient):
        patient.tensorflow(knows_wheels=False)
        result = doctor()
        assert (outline(result)[0], "where the loader does not look" in first(result)) == ("missing-cuda-library", True)

    @pytest.mark.parametrize(("number", "expected"), [(90100, ["cudnn-version-mismatch"]), (90500, [])])
    def test_tensorflow_takes_an_older_cudnn_from_ld_library_path(self, doctor, patient, machine, number, expected):
        patient.tensorflow()
        shutil.copytree(patient.site / "nvidia/cudnn/lib", machine.root, dirs_exist_ok=True)
        put(machine.root / "libcudnn.so.9", cudnn(number))
        assert outline(doctor()) == expected

    def test_curand_is_missing_only_for_a_tensorflow_that_opens_it(self, doctor, patient):
        patient.tensorflow()
        shutil.rmtree(patient.site / "nvidia/curand")
        assert outline(doctor()) == []
        patient.put("tensorflow/libtensorflow_framework.so.1", elf("old.so", defines=("GetCurandDsoHandle",)))
        assert outline(doctor()) == ["missing-cuda-library"]

    def test_a_library_that_crashes_when_it_is_opened(self, doctor, patient):
        patient.tensorflow()
        source = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
        patient.put("nvidia/cufft/lib/libcufft.so.11", elf("libcufft.so.11", source=source))
        result = doctor()
        assert (outline(result), "libcufft.so.11" in first(result)) == (["library-damaged"], True)

    def test_a_bound_explains_the_import_that_fails_in_its_package(self, doctor, patient):
        patient.tensorflow("2.9.0")
        patient.package("protobuf", "5.29.0", {"google/protobuf/__init__.py": "raise TypeError('Descriptors')"})
        patient.put("tensorflow/__init__.py", "import google.protobuf")
        patient.package("numpy", "2.1.0")
        assert outline(doctor())[:2] == ["package-too-new > import-failed", "numpy2-with-old-build"]

    def test_a_custom_operator(self, doctor, patient):
        patient.tensorflow()
        operator = elf("op.so", needs=("libtensorflow_framework.so.2",), uses=("_ZN10tensorflow8OpKernel4nameEv",))
        patient.package("tensorflow-addons", "0.9", {"tensorflow_addons/op.so": operator})
        result = doctor()
        assert (outline(result), "Compile tensorflow-addons" in first(result)) == (["extension-abi-mismatch"], True)

    def test_jax_without_its_plugin(self, doctor, patient):
        patient.jax(plugin=False)
        assert outline(doctor()) == ["cpu-build-installed"]

    def test_jax_without_cusolver_and_with_an_old_ptxas(self, doctor, patient):
        patient.jax()
        patient.put("nvidia/cuda_nvcc/bin/ptxas", nvcc_script("11.7"))
        (patient.site / "nvidia/cusolver/lib/libcusolver.so.11").unlink()
        assert outline(doctor("--gpu", "H100")) == ["missing-cuda-library", "unknown-cuda-arch"]

    def test_jax_without_libdevice(self, doctor, patient, tmp_path, monkeypatch):
        patient.jax()
        (tmp_path / "cuda").mkdir()
        (patient.site / "nvidia/cuda_nvcc/nvvm").rename(tmp_path / "cuda/nvvm")
        assert outline(doctor()) == ["libdevice-missing"]
        monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={tmp_path}/cuda")
        assert outline(doctor()) == []


def test_each_card_is_examined_under_its_own_driver(doctor):
    result = doctor("--gpu", "T4", "--driver", "470", "--gpu", "A100", "--driver", "550")
    assert (outline(result), "--gpu T4 --driver 470 --gpu A100 --driver 550" in first(result)) == (
        ["driver-too-old"],
        True,
    )
    assert (
        outline(doctor("--gpu", "T4", "--driver", "526")),
        doctor("--gpu", "T4", "--driver", "526", "--wsl").code,
    ) == ([], 1)
