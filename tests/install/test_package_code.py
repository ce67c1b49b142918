"""Which of a package's libraries count: verify, the check after a build and doctor give one answer.

The layouts of xformers, vLLM and bitsandbytes are those of their wheels, and apex's is that of a build of it.
"""

import pytest

from gpuenv.lock.script_settings import addon_settings, probe_settings
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.progress import SILENT
from gpuenv.runtime.location import BUILT
from gpuenv.runtime.setup.sources.addons import run_step
from tests.support.clinic import doctor, outline, patient  # noqa: F401
from tests.support.patient import elf, put

# ruff: noqa: F811

EVERY_CARD = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_90 sm_100 sm_120"
FIXED_LIST = "sm_70 sm_80 sm_86 sm_90"
XFORMERS = {"ops/_C.so": "sm_60 sm_70 sm_75 sm_80 compute_80", "xformers/_C_flashattention3.so": "sm_90a"}
FLASH_2 = {"ops/_C.so": EVERY_CARD, "xformers/_C_flashattention.so": "sm_80 sm_90"}
PER_CUDA = {
    "ops/libops_cuda118.so": "sm_60 sm_80",
    "ops/libops_cuda121.so": "sm_70 sm_80",
    "ops/libops_cuda128.so": "sm_90",
}
MOSTLY_NEWER = ("sm_70 sm_75 sm_80", "sm_80 sm_90", "sm_80 sm_90")

WORKING = [
    (XFORMERS, "8.0", "_C_flashattention3.so"),
    (XFORMERS, "12.0", "_C_flashattention3.so"),
    (FLASH_2, "7.0", "_C_flashattention.so"),
    (FLASH_2, "12.0", "_C_flashattention.so"),
    ({"ops/amp_C.so": "sm_61", "ops/fused_weight_gradient_mlp_cuda.so": FIXED_LIST}, "6.1", "fused_weight"),
    ({"ops/amp_C.so": "sm_120", "ops/fused_weight_gradient_mlp_cuda.so": FIXED_LIST}, "12.0", "fused_weight"),
    ({"ops/_C.so": EVERY_CARD, "ops/fast.so": "sm_80 sm_90"}, "7.5", "fast.so"),
    ({"ops/_C.so": EVERY_CARD, "ops/hopper/_C.so": "sm_90a"}, "12.0", "hopper"),
    ({"ops/attention_sm80.so": "sm_80", "ops/attention_sm90.so": "sm_90"}, "9.0", "attention_sm80.so"),
    ({"ops/_C.so": MOSTLY_NEWER}, "7.5", ""),
    (PER_CUDA, "7.0", ""),
]
BROKEN = [
    (XFORMERS, "5.2", "_C.so"),
    ({"ops/_C.so": "sm_75 sm_80", "xformers/_C_flashattention3.so": "sm_90a"}, "9.0", "_C.so"),
    ({"ops/amp_C.so": "sm_86", "ops/fused_weight_gradient_mlp_cuda.so": FIXED_LIST}, "7.0", "amp_C.so"),
    ({"ops/_C.so": "sm_80", "ops/helper.so": EVERY_CARD}, "7.0", "_C.so"),
    ({"ops/_C.so": EVERY_CARD, "ops/stale.so": "sm_70"}, "8.0", "stale.so"),
    ({"ops/attention_sm80.so": "sm_80", "ops/attention_sm90.so": "sm_90"}, "12.0", "attention_sm80.so"),
    ({"ops/_C.so": ("sm_80", "sm_80", EVERY_CARD)}, "7.0", "_C.so"),
    (PER_CUDA, "9.0", "libops_cuda121.so"),
]


@pytest.fixture
def install(patient):
    """Installs the libraries as the package `ops`, beside a torch for every card."""
    patient.torch(code=EVERY_CARD, then="from . import version\n__version__ = version.__version__\n")

    def package(libraries, needs=()):
        files = {
            name: elf(name.replace("/", "_"), needs=("libc10.so", *needs), code=(c,) if isinstance(c, str) else c)
            for name, c in libraries.items()
        }
        patient.package("ops", "1.0", {"ops/__init__.py": "", **files})
        put(patient.prefix / BUILT, '{"ops": "ops"}')

    return package


@pytest.fixture
def verify(doctor, gpuenv, patient):
    def check(*arguments):
        checks = gpuenv("verify", "-p", patient.prefix, "--json", "--compile-only", *arguments).json["checks"]
        return next(f"{check['status']}: {check['detail']}" for check in checks if check["name"] == "ops")

    return check


def fault_after_build(patient, gpu, driver=None):
    target = Target(capability=Capability.parse(gpu), driver=driver and Driver(driver))
    settings = probe_settings([target], None, {}) | {"addons": [addon_settings("ops", "ops")]}
    return run_step(patient.prefix, "probe.addons", settings, SILENT.detail)


@pytest.mark.parametrize(("libraries", "gpu", "unused"), WORKING)
def test_a_library_for_other_cards_is_a_note(install, verify, doctor, patient, libraries, gpu, unused):
    install(libraries)
    checked, diagnosed = verify("--gpu", gpu), doctor("--gpu", gpu)
    assert (checked[:6], fault_after_build(patient, gpu)) == ("passed", "")
    assert not [finding for finding in diagnosed.json["findings"] if "ops 1.0" in str(finding)]
    for words in (checked, " ".join(diagnosed.json["notes"])):
        assert ("does without" in words, unused in words) == (bool(unused), True)


@pytest.mark.parametrize(("libraries", "gpu", "blamed"), BROKEN)
def test_a_library_that_is_needed_must_have_the_card(install, verify, doctor, patient, libraries, gpu, blamed):
    install(libraries)
    assert verify("--gpu", gpu).startswith(f"failed: {blamed} has no code")
    assert fault_after_build(patient, gpu).startswith(f"{blamed} has no code")
    assert f"{blamed} holds" in str(doctor("--gpu", gpu).json["findings"])


def test_the_code_that_is_reported_leaves_optional_libraries_out(install, verify):
    install({"ops/amp_C.so": "sm_86", "ops/fused_weight_gradient_mlp_cuda.so": FIXED_LIST})
    assert verify("--gpu", "8.6").endswith(", with sm_86")


def test_ptx_counts_where_the_driver_can_compile_it(install, verify, patient):
    install({"ops/_C.so": "sm_80 compute_80"})
    assert verify("--gpu", "H100").endswith("so the first start is slow")
    assert fault_after_build(patient, "9.0", "550.120") == ""
    assert "only PTX" in fault_after_build(patient, "9.0", "535.183")


def test_a_library_that_links_the_driver_is_not_broken_on_a_machine_without_one(install, verify, patient):
    install({"ops/kernels.so": "sm_80"}, needs=("libcuda.so.1",))
    assert verify("--gpu", "A100").startswith("skipped: it links the driver's libcuda.so.1")
    assert (fault_after_build(patient, "8.0"), "has no code" in fault_after_build(patient, "7.0")) == ("", True)


def test_a_library_whose_cpu_twin_the_import_loaded_is_judged_without_being_loaded(install, verify, patient):
    """As with torch-spline-conv 1.2.1, loading both aborts Python."""
    install({"ops/_basis_cuda.so": "sm_80"})
    aborts = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
    patient.put("ops/_basis_cuda.so", elf("cuda.so", code=("sm_80",), source=aborts))
    patient.put("ops/_basis_cpu.so", elf("cpu.so"))
    assert "killed by SIG" in verify("--gpu", "A100")
    patient.put("ops/__init__.py", "import ctypes\nctypes.CDLL(__path__[0] + '/_basis_cpu.so')")
    assert (verify("--gpu", "A100")[:6], fault_after_build(patient, "8.0")) == ("passed", "")
    assert "has no code" in fault_after_build(patient, "7.0")
