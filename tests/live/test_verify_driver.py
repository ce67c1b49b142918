"""What a real NVRTC writes, loaded by the stand-in driver, which refuses code for another card."""

import pytest

from tests.support.clinic import patient  # noqa: F401
from tests.support.gpu.gpu_machine import only_ptx, plug_in, verify  # noqa: F401
from tests.support.tools import tool

# ruff: noqa: F811

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    ("release", "card", "driver", "compiled"),
    [
        ("12.4", "A100:8.0:108", "12020", "sm_80"),
        ("12.4", "RTX 5090:12.0:170", "12080", "compute_90"),
        # This NVRTC's PTX would be too new for the driver.
        ("12.9", "RTX 5090:12.0:170", "12080", "sm_120"),
    ],
)
def test_a_card_that_torch_reaches_through_ptx(verify, plug_in, only_ptx, patient, release, card, driver, compiled):
    folder = patient.site / "nvidia/cuda_nvrtc/lib"
    (folder / "libnvrtc.so.12").unlink()
    for library in tool(f"nvrtc-{release}", f"cuda-nvrtc {release}.*").parent.glob("lib/libnvrtc*"):
        (folder / library.name).symlink_to(library)
    plug_in(card, cuda=driver)
    code, checks = verify()
    assert (code, checks["nvrtc"].split()[-1], checks["kernel"][:6]) == (0, compiled, "passed"), checks
