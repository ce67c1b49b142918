"""The outcome of a verification."""

from dataclasses import dataclass
from typing import Literal

from gpuenv.errors import Exit
from gpuenv.runtime.probe import report


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    blocked: bool = False
    """It was skipped because of the machine's state, such as a busy card."""


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    compile_only: bool

    @property
    def _outcomes(self) -> list[report.Outcome]:
        return [report.Outcome(check.name, check.status, check.detail, check.blocked) for check in self.checks]

    def names(self, status: str) -> list[str]:
        return report.names(self._outcomes, status)

    @property
    def verified(self) -> bool:
        """Return whether a kernel gave the right numbers on the GPU, with no check failed or blocked."""
        return report.is_verified(self._outcomes)

    @property
    def exit_code(self) -> Exit:
        return Exit(report.exit_code(self._outcomes, self.compile_only))

    def describe(self) -> str:
        """Return a line for each check, and the verdict."""
        return report.describe(self._outcomes, "gpuenv verify")
