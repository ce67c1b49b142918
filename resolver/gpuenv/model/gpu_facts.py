"""What a package's binaries hold, as far as it decides which machines can run them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from packaging.version import Version

from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release


class Evidence(str, Enum):
    MEASURED = "measured"
    DECLARED = "declared"
    INFERRED = "inferred"


@dataclass(frozen=True, kw_only=True)
class LibraryFacts:
    path: str = ""
    """Its place in the package, without a version or a Python's tag. Empty if it stands for a framework's kernels."""
    code: GpuCode
    cuda: Release | None
    """The CUDA that it was built with. Where only a soname tells, it is the first release that has that soname."""
    evidence: Evidence
    needs: tuple[str, ...] = ()
    """The sonames of NVIDIA's libraries that it links, less those that its package holds."""
    opens: tuple[str, ...] = ()
    """The same for those that it opens at run time."""
    links_torch: bool = False


@dataclass(frozen=True, kw_only=True)
class GpuFacts:
    libraries: tuple[LibraryFacts, ...]
    """Those that hold GPU code, use NVIDIA's libraries or link torch."""
    source: str
    """The conda channel that built it, or `pypi` for a wheel. A framework may be of the `torch-index` too."""
    cudnn: Version | None = None
    """For a framework, the cuDNN that it gets."""
    torch: str = ""
    """The releases of torch that it was compiled for, as a range. Empty if it links none, or if any will do."""

    @property
    def has_code(self) -> bool:
        return any(library.code for library in self.libraries)
