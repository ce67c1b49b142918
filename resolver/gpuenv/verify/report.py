"""The outcome of a verification."""

from dataclasses import dataclass
from typing import Literal

from gpuenv.errors import Exit


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    compile_only: bool

    def names(self, status: str) -> list[str]:
        return [check.name for check in self.checks if check.status == status]

    @property
    def verified(self) -> bool:
        """A kernel ran on the GPU and gave the right numbers, and nothing failed."""
        return "kernel" in self.names("passed") and not self.names("failed")

    @property
    def exit_code(self) -> Exit:
        if self.names("failed"):
            return Exit.NO
        return Exit.YES if self.verified or self.compile_only else Exit.GPU_UNCHECKED
