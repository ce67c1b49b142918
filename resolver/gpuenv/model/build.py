"""One published build of a framework."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.version import Version

from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release

FRAMEWORKS = ("torch", "tensorflow", "jax")
PYPI = "pypi"
CONDA_FORGE = "conda-forge"
TORCH_INDEX = "torch-index"
WHEEL_SOURCES = (PYPI, TORCH_INDEX)
NO_CUDA = Release(0, 0)
"""The CUDA of a build that is for machines without a GPU."""


@dataclass(frozen=True, kw_only=True)
class Build:
    framework: str
    version: Version
    source: str
    """`pypi`, `torch-index`, or the name or URL of a conda channel."""
    platform: str
    cuda: Release
    code: GpuCode
    evidence: Evidence
    cudnn: Version | None = None
    cudnn_is_floor: bool = False
    """True when cuDNN is a package of its own, which may be any later release of the same major."""
    pythons: tuple[Release, ...] = ()
    glibc: Release | None = None
    conda_libraries: bool = False
    """True for a wheel that brings no CUDA libraries, and names none."""
    variant: str = ""
    """The part of a conda build string that names the CUDA, such as `cuda129`."""

    @classmethod
    def for_cpu(cls, framework: str, version: Version, source: str, platform: str) -> Build:
        return cls(
            framework=framework,
            version=version,
            source=source,
            platform=platform,
            cuda=NO_CUDA,
            code=GpuCode(),
            evidence=Evidence.DECLARED,
            variant="cpu",
        )

    @property
    def for_gpu(self) -> bool:
        return self.cuda != NO_CUDA

    @property
    def is_wheel(self) -> bool:
        return self.source in WHEEL_SOURCES

    @property
    def cuda_from_conda(self) -> bool:
        return self.conda_libraries or not self.is_wheel

    @property
    def source_name(self) -> str:
        return {PYPI: "PyPI", TORCH_INDEX: "PyTorch's index"}.get(self.source, self.source)

    def __str__(self) -> str:
        cuda = f"CUDA {self.cuda}" if self.for_gpu else "no CUDA"
        return f"{self.framework} {self.version} ({cuda}, {self.source_name})"
