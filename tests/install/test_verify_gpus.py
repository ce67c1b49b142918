"""verify's checks on the GPU, against the stand-in driver: a healthy machine passes, a sick one fails, and one that is
merely taken is neither."""

import ctypes

import pytest

from gpuenv.runtime.probe.frameworks import nvrtc
from tests.support.clinic import doctor, outline, patient  # noqa: F401
from tests.support.gpu.binaries import library
from tests.support.gpu.gpu_machine import only_ptx, plug_in, stand_in, verify, xla  # noqa: F401
from tests.support.patient import put

# ruff: noqa: F811

A100, T4, DISPLAY = "NVIDIA A100-SXM4-40GB:8.0:108", "Tesla T4:7.5:40", "Quadro P400:6.1:2"
SLICE = "NVIDIA A100-SXM4-40GB MIG 1g.5gb:8.0:14"
SYSTEM_ERROR = "NCCL Error 2: unhandled system error"


class TestTheStandInDriver:
    @pytest.mark.parametrize(
        ("arch", "cuda", "error"),
        [
            ("sm_80", "12040", 0),
            ("sm_70", "12040", 209),
            ("sm_89", "12040", 209),
            ("compute_70", "12040", 0),
            ("compute_90", "12040", 218),
            ("compute_70", "12020", 222),
        ],
    )
    def test_it_refuses_code_that_an_rtx_3080_cannot_run(self, tmp_path, monkeypatch, arch, cuda, error):
        monkeypatch.setenv("STANDIN_CARDS", "RTX 3080:8.6:68")
        monkeypatch.setenv("STANDIN_CUDA", cuda)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        image = nvrtc.compile_kernel(str(put(tmp_path / "libnvrtc.so", stand_in("nvrtc.c"))), arch)
        driver, handle = ctypes.CDLL(str(put(tmp_path / "driver.so", stand_in("libcuda.c")))), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
        driver.cuCtxSetCurrent(handle)
        assert driver.cuModuleLoadData(ctypes.byref(handle), image) == error


class TestHealthy:
    def test_unlike_cards_and_a_free_one_in_exclusive_mode(self, verify, plug_in):
        plug_in(A100, T4 + ":exclusive")
        code, checks = verify(shm="64")
        assert (code, checks["kernel"]) == (0, "passed: the NVRTC kernel matches the CPU on 2 GPUs")
        assert checks["nccl"] == "passed: an all-reduce over 2 GPUs matches the CPU"

    @pytest.mark.parametrize(("card", "compiled"), [(A100, "sm_80"), ("RTX 5090:12.0:170", "compute_90")])
    def test_a_card_that_torch_reaches_through_ptx(self, verify, plug_in, only_ptx, card, compiled):
        plug_in(card)
        code, checks = verify()
        assert (code, checks["kernel"][:6], checks["nvrtc"].split()[-1]) == (0, "passed", compiled)

    @pytest.mark.parametrize("card", [A100, "RTX 5090:12.0:170"])
    def test_a_card_that_xla_reaches_through_ptx(self, verify, plug_in, xla, only_ptx, card):
        plug_in(card)
        assert verify()[1]["kernel"] == "passed: the kernel matches the CPU on 1 GPU"

    def test_a_display_card_for_which_torch_has_no_code(self, verify, plug_in):
        plug_in(DISPLAY, A100)
        code, checks = verify()
        assert (code, checks["gpu"]) == (0, "passed: NVIDIA A100-SXM4-40GB")
        assert checks["other-gpus"].startswith("skipped: GPU 0 (Quadro P400) is a small card")
        assert verify("--compile-only")[0] == 0
        assert "no machine code for the Quadro P400" in verify("--gpu", "Quadro P400")[1]["gpu-code"]

    def test_doctor_leaves_a_display_card_out_too(self, doctor, plug_in):
        plug_in(DISPLAY, A100)
        result = doctor()
        assert (outline(result), "GPU 0 (Quadro P400) is a small card" in result.json["notes"][0]) == ([], True)

    @pytest.mark.parametrize("display", [DISPLAY, "NVIDIA T400:7.5:6"])
    def test_a_display_card_under_xla(self, verify, plug_in, xla, display):
        plug_in(display, A100)
        checks = verify()[1]
        assert [checks[name][:6] for name in (f"{xla}-code", f"{xla}-gpu", "kernel")] == ["passed"] * 3

    @pytest.mark.parametrize("visible", [None, "MIG-0a,MIG-1b"])
    def test_a_mig_slice_on_a_machine_of_two_cards(self, verify, plug_in, xla, monkeypatch, visible):
        plug_in(SLICE, whole_cards=[A100, A100])
        if visible:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        checks = verify()[1]
        assert (checks[f"{xla}-gpu"][:6], checks["kernel"]) == ("passed", "passed: the kernel matches the CPU on 1 GPU")

    def test_a_card_that_was_not_asked_about_is_left_out(self, verify, plug_in):
        plug_in("Tesla P100:6.0:56", A100)
        code, checks = verify("--gpu", "A100")
        assert (code, "GPU 0 (Tesla P100) is not among" in checks["other-gpus"]) == (0, True)

    def test_the_machines_cuda_on_ld_library_path_of_an_environment_without_a_lock(self, verify, xla, machine):
        put(machine.root / "libcublas.so.12", library())
        libraries = verify()[1][f"{xla}-libraries"]
        assert (libraries[:6], libraries.endswith("libcublas.so.12 load from the machine")) == ("passed", True)


class TestSick:
    def test_the_check_of_the_libraries_does_not_load_them_for_the_framework(self, verify, plug_in, patient, xla):
        """This framework opens cuBLAS by name, and its search path lacks NVIDIA's wheels."""
        plug_in(A100)
        module = patient.site / ("jax/__init__.py" if xla == "jax" else "tensorflow/python/client/device_lib.py")
        opens = "    ctypes.CDLL('libcublas.so.12')\n    return devices"
        put(module, module.read_text().replace("    return devices", opens))
        assert "libcublas.so.12: cannot open" in verify()[1][f"{xla}-gpu"]

    def test_no_gpu_is_no_match(self, verify, plug_in):
        plug_in(A100)
        code, checks = verify(count="0")
        assert (code, checks["gpu"][:6], checks["kernel"][:7]) == (1, "failed", "skipped")

    def test_a_card_that_fell_off_the_bus(self, verify, doctor, plug_in):
        plug_in(A100, whole_cards=[A100, "lost:8.0"])
        code, checks = verify()
        assert (code, checks["kernel"][:6]) == (1, "passed")
        assert checks["other-gpus"].startswith("failed: 1 of the 2 GPUs cannot be reached")
        assert doctor().json["findings"][0]["summary"] == "The driver has lost a GPU."

    def test_a_framework_that_loses_a_card(self, verify, plug_in, xla):
        plug_in(A100, A100)
        assert verify(hide="1")[1][f"{xla}-gpu"] == f"failed: {xla} sees 1 of the 2 GPUs that CUDA offers it"

    def test_ptx_that_is_too_new_for_the_driver(self, verify, plug_in, only_ptx):
        plug_in("RTX 5090:12.0:170", cuda="12020")
        assert "CUDA error 222" in verify()[1]["kernel"]

    @pytest.mark.parametrize(
        ("check", "errors", "variables"),
        [
            ("cublas", {"mm": "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"}, {}),
            ("cublas", {"mul": "CUDA error: the provided PTX was compiled with an unsupported toolchain"}, {}),
            ("cudnn", {"conv2d": "CUDA error: no kernel image is available for execution on the device"}, {}),
            ("nccl", {"all_reduce": SYSTEM_ERROR}, {}),
            ("nccl", {"all_reduce": "SIGBUS"}, {}),
            ("nccl", {"all_reduce": "NCCL Error 1: unhandled cuda error"}, {"shm": "64"}),
        ],
    )
    def test_an_error_that_the_machine_does_not_explain(self, verify, plug_in, check, errors, variables):
        plug_in(A100, A100)
        code, checks = verify(errors=errors, **variables)
        assert (code, [name for name in checks if checks[name].startswith("failed")]) == (1, [check])

    def test_a_busy_card_does_not_hide_a_fault_on_another(self, verify, plug_in):
        plug_in(A100 + ":busy", T4)
        code, checks = verify(errors={"mm": "CUDA error: an illegal memory access was encountered"})
        assert (code, checks["cublas"].partition(",")[0]) == (1, "failed: on GPU 1 (Tesla T4)")


class TestTaken:
    STATES = (
        ("taken", "is in exclusive mode"),
        ("prohibited", "Prohibited"),
        ("busy", "is busy"),
        ("full", "is full"),
        ("40", "40 of its 16384 MiB are free"),
    )

    @pytest.mark.parametrize(("state", "words"), STATES)
    def test_the_only_card(self, verify, plug_in, state, words):
        plug_in(f"{A100}:{state}")
        code, checks = verify()
        assert (code, checks["gpu"][:14], words in checks["gpu"]) == (3, "skipped: GPU 0", True)

    def test_the_only_card_under_xla(self, verify, plug_in, xla):
        plug_in(f"{A100}:taken")
        assert "skipped: GPU 0 (NVIDIA A100-SXM4-40GB) is in exclusive mode" in verify()[1][f"{xla}-gpu"]

    def test_the_other_cards_are_still_checked(self, verify, plug_in, monkeypatch, gpuenv, patient):
        plug_in(T4, A100 + ":taken", T4)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
        code, checks = verify()
        assert (code, checks["gpu"], checks["kernel"][:6]) == (3, "passed: Tesla T4", "passed")
        assert "this machine's state kept other-gpus from" in gpuenv("verify", "-p", patient.prefix).out

    def test_a_card_that_fills_up_while_the_checks_run(self, verify, plug_in, xla):
        plug_in(A100 + ":filled", T4)
        kernel = verify()[1]["kernel"]
        assert (kernel[:14], "is full" in kernel, kernel.endswith("on 1 GPU")) == ("skipped: GPU 0", True, True)

    @pytest.mark.parametrize(
        ("free", "error", "words"),
        [
            (16000, "CUDA out of memory. Tried to allocate 2.00 MiB.", "is full"),
            (16000, "CUDA error: all CUDA-capable devices are busy or unavailable", "is busy"),
            (16000, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "is full"),
            (400, "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", "400 MiB free"),
        ],
    )
    def test_an_error_that_names_the_state(self, verify, plug_in, free, error, words):
        plug_in(f"{A100}:{free}")
        code, checks = verify(errors={"mm": error})
        assert (code, checks["cublas"][:7], words in checks["cublas"]) == (3, "skipped", True)

    @pytest.mark.parametrize("error", [SYSTEM_ERROR, "SIGBUS"])
    def test_dockers_shared_memory(self, verify, plug_in, error):
        plug_in(T4, T4)
        code, checks = verify(errors={"all_reduce": error}, shm="64")
        assert (code, checks["kernel"][:6]) == (3, "passed")
        assert checks["nccl"].startswith("skipped: /dev/shm has 64 MiB free")

    @pytest.mark.parametrize(
        ("nccl", "cards", "code", "words"),
        [
            ("2708", 1, 3, "skipped: NCCL 2.7 does not run under WSL"),
            ("20906", 1, 3, "skipped: NCCL 2.9 does not run under WSL"),
            ("2, 10, 3", 2, 3, "skipped: NCCL 2.10 cannot connect several GPUs"),
            ("21003", 1, 1, "failed"),
            ("2, 21, 5", 2, 1, "failed"),
        ],
    )
    def test_nccl_under_wsl(self, verify, plug_in, machine, nccl, cards, code, words):
        plug_in(*[T4] * cards)
        machine.write("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")
        result, checks = verify(errors={"all_reduce": SYSTEM_ERROR}, nccl=nccl)
        assert (result, checks["nccl"][: len(words)]) == (code, words)
