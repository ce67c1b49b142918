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
    """Its place in the package. Empty if the facts are of the package's kernels as a whole."""
    code: GpuCode
    cuda: Release | None
    """The CUDA that it was built with."""
    evidence: Evidence
    static_cuda: bool = False
    """Whether the CUDA runtime is linked into it."""
    needs: tuple[str, ...] = ()
    supplies: tuple[str, ...] = ()
    """These two are sonames. It needs those that it links or opens."""
    optional: bool = False
    """Whether its package works without it."""


@dataclass(frozen=True, kw_only=True)
class GpuFacts:
    libraries: tuple[LibraryFacts, ...]
    source: str
    """Whose build it is: `pypi`, `torch-index`, or the name or URL of a conda channel."""
    cudnn: Version | None = None
    torch: Version | None = None
    """The torch that it was compiled against, if it links one."""
