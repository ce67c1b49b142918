"""The result of `gpuenv doctor`."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.diagnose.finding import Finding
from gpuenv.errors import Exit


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    seen: tuple[tuple[str, str], ...]
    """The environment, the machine, and the libraries and compilers that are really used, each under a label."""
    faults: tuple[Finding, ...]
    """The faults, root cause first."""
    absent_gpu: Finding | None
    notes: tuple[str, ...]
    """Things that are worth knowing and are not faults."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.faults, self.absent_gpu) if self.absent_gpu else self.faults

    @property
    def exit_code(self) -> Exit:
        return Exit.NO if self.faults else Exit.GPU_UNCHECKED if self.absent_gpu else Exit.YES

    @property
    def verdict(self) -> str:
        if self.faults:
            return f"Found {len(self.faults)} fault{'s' if len(self.faults) > 1 else ''}."
        if self.absent_gpu:
            return "No fault found in the environment, but there is no GPU here."
        return "No fault found. Doctor runs no kernel; `gpuenv verify` does."
