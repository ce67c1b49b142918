"""The machines of the sweep, and NVIDIA's rules for what runs on each. None of it comes from gpuenv's tables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.version import Version


@dataclass(frozen=True)
class Machine:
    gpu: str
    driver: str
    architecture: int
    """86 for compute capability 8.6."""
    cuda: int
    """The highest major version of CUDA that the driver runs."""
    ptx: str
    """The newest version of PTX that the driver compiles."""

    def __str__(self) -> str:
        return f"{self.gpu}, {self.driver}"

    def runs_code(self, target: str) -> bool:
        """Say whether code for a target, such as sm_90a or compute_80@8.7, runs here."""
        parts = re.fullmatch(r"(?:sm|compute)_(\d+)([af]?)(?:@(.+))?", target)
        assert parts, target
        built_for, suffix, ptx = int(parts[1]), parts[2], parts[3]
        if built_for > self.architecture or (ptx and Version(ptx) > Version(self.ptx)):
            return False
        if suffix == "a":
            return built_for == self.architecture
        return bool(ptx and not suffix) or built_for // 10 == self.architecture // 10

    def runs_cuda(self, major: int) -> bool:
        """Say whether the driver runs this CUDA, and that CUDA still knows the card."""
        return major <= self.cuda and (major < 13 or self.architecture >= 75)

    @property
    def oldest_toolkit(self) -> Version:
        """The first CUDA whose libraries and compiler have code that runs on the card."""
        return Version({8: "11.0", 9: "11.8", 12: "12.8"}.get(self.architecture // 10, "0"))

    def runs_cudnn(self, version: Version) -> bool:
        first = Version({8: "8.0", 9: "8.6", 12: "9.7"}.get(self.architecture // 10, "0"))
        return version >= first and (version < Version("9.11") or self.architecture >= 75)


SWEPT = (
    Machine("P100", "535.183", 60, 12, "8.2"),
    Machine("V100", "535.183", 70, 12, "8.2"),
    Machine("T4", "470.256", 75, 11, "7.4"),
    Machine("RTX 3080", "550.120", 86, 12, "8.4"),
    Machine("H100", "580.159", 90, 13, "9.0"),
    Machine("RTX 5090", "580.95", 120, 13, "9.0"),
)
OTHERS = (Machine("T4", "535.183", 75, 12, "8.2"), Machine("RTX 4090", "570.86", 89, 12, "8.7"))
MACHINES = {str(machine): machine for machine in (*SWEPT, *OTHERS)}
