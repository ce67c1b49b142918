"""What an environment has to run on: a GPU under a driver, or a machine without a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver, newest_driver
from gpuenv.model.release import Release

PLATFORMS = ("linux-64", "linux-aarch64")
"""The platforms that have NVIDIA's GPUs."""
MAC = "osx-arm64"
OLDEST_MACOS = Release(14, 0)
"""The part for a Mac is solved for this release."""
NO_GPU = "none"
"""The value of `--gpu` for Linux without a GPU."""
PORTABLE_GLIBC = Release(2, 28)
"""Locks are solved for this glibc even on newer machines, so that they travel."""


@dataclass(frozen=True, kw_only=True)
class Target:
    capability: Capability
    name: str | None = None
    driver: Driver | None = None
    wsl: bool = False
    platform: str = PLATFORMS[0]
    glibc: Release = PORTABLE_GLIBC
    cuda_compat: Driver | None = None
    """The newer driver whose libcuda it gets from an environment's cuda-compat, if it gets one."""

    @property
    def cuda_driver(self) -> Driver:
        """The driver as CUDA programs see it."""
        return self.cuda_compat or self.effective_driver

    @property
    def effective_driver(self) -> Driver:
        """The target's driver or, if none is known, the newest that supports the card."""
        return self.driver or newest_driver(self.capability)

    @property
    def gpu(self) -> str:
        return f"{self.name} ({self.capability.sm})" if self.name else f"{self.capability.sm} GPU"

    def __str__(self) -> str:
        driver = f"driver {self.driver}" if self.driver else f"driver {self.effective_driver} (assumed)"
        return f"{self.gpu} on {driver}{' under WSL' * self.wsl}{' with cuda-compat' * bool(self.cuda_compat)}"


@dataclass(frozen=True, order=True)
class CpuTarget:
    """The machines of one platform that have no NVIDIA GPU."""

    platform: str = PLATFORMS[0]
    glibc: Release = PORTABLE_GLIBC
    """It means nothing on a Mac."""

    def __str__(self) -> str:
        return self.platform if self.platform == MAC else f"{self.platform} without a GPU"

    @property
    def flag(self) -> tuple[str, str]:
        """The arguments that name it."""
        return ("--platform", MAC) if self.platform == MAC else ("--gpu", NO_GPU)


AnyTarget = Target | CpuTarget


def with_gpu(targets: Iterable[AnyTarget]) -> tuple[Target, ...]:
    return tuple(target for target in targets if isinstance(target, Target))


def without_gpu(targets: Iterable[AnyTarget]) -> tuple[CpuTarget, ...]:
    return tuple(target for target in targets if isinstance(target, CpuTarget))
