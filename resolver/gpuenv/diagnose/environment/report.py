"""The result of `gpuenv doctor`."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from gpuenv.credentials import Masked
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.errors import Exit


@dataclass(frozen=True, kw_only=True)
class WayOut(Masked):
    """A command that makes a working environment with the same packages, and leaves the examined one as it is."""

    args: tuple[str, ...]
    """What follows `gpuenv`."""
    prefix: Path
    """Where the new environment will be."""
    why_not_solved: str | None
    changes: tuple[str, ...]
    """How the solved environment differs, in the packages that are asked for."""
    left_out: tuple[str, ...]
    """The packages that the command cannot ask for, each with the reason."""
    remaining: tuple[str, ...]
    """The ids of the findings that no environment mends."""

    @property
    def solved(self) -> bool:
        return self.why_not_solved is None

    @property
    def command(self) -> str:
        return shlex.join(["gpuenv", *self.args])

    def lines(self) -> list[str]:
        """Return the way out in words, with the command last."""
        lines = [f"This makes a new environment in {self.prefix} with the same packages, and leaves this one as it is."]
        lines.append("It has been solved." if self.solved else f"It was not solved: {self.why_not_solved}.")
        lines += [f"It changes: {'; '.join(self.changes)}."] * bool(self.changes)
        lines += (f"Install this one yourself afterwards: {package}." for package in self.left_out)
        lines += [f"It does not mend: {', '.join(self.remaining)}."] * bool(self.remaining)
        return [*lines, f"  {self.command}"]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    seen: tuple[tuple[str, str], ...]
    """The environment, the machine, and the libraries and compilers that are really used, each under a label."""
    faults: tuple[DoctorFinding, ...]
    """The faults, root cause first."""
    absent_gpu: DoctorFinding | None
    notes: tuple[str, ...]
    """Things that are worth knowing and are not faults."""
    way_out: WayOut | None = None
    """None if there is no fault that another environment would mend."""

    @property
    def findings(self) -> tuple[DoctorFinding, ...]:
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
