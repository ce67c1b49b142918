"""TORCH_CUDA_ARCH_LIST holds only names that the locked torch accepts."""

import pytest
from packaging.version import Version

from gpuenv.model.machine.capability import Capability
from gpuenv.model.release import Release
from gpuenv.packages.torch.architectures import arch_list
from tests.support.clinic import doctor, outline, patient  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("gpu", "torch", "nvcc", "expected"),
    [
        ("10.0", "2.5.1", "12.8", "9.0+PTX"),
        ("10.0", "2.6.0", "12.8", "10.0"),
        ("12.0", "2.5.1", "12.9", "9.0+PTX"),
        ("12.0", "2.6.0", "12.8", "10.0+PTX"),
        ("12.0", "2.7.0", "12.8", "12.0"),
        ("12.1", "2.7.1", "12.9", "12.0"),
        ("10.1", "2.6.0", "12.8", "10.0+PTX"),
        ("10.1", "2.8.0", "12.8", "10.1"),
        ("10.1", "2.9.0", "12.8", "10.0+PTX"),
        ("10.7", "2.13.0", "13.4", "10.3"),
        ("8.6", "1.6.0", "11.1", "8.0"),
        ("8.0", "1.5.1", "11.0", "7.5+PTX"),
    ],
)
def test_a_card_whose_name_torch_rejects_gets_the_nearest_that_runs(gpu, torch, nvcc, expected):
    assert arch_list([Capability.parse(gpu)], Version(torch), Release.parse(nvcc)) == expected


@pytest.mark.parametrize(("names", "is_fault"), [("9.0a;8.6+PTX", False), ("9.0f", True), ("8.6a", True)])
def test_doctor_knows_which_suffixes_torch_takes(doctor, monkeypatch, names, is_fault):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", names)
    assert outline(doctor("--gpu", "H100", "--for-build")) == ["unknown-cuda-arch"] * is_fault
