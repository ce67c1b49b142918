"""What a list of checks amounts to."""

from typing import TYPE_CHECKING, List, NamedTuple, Tuple

from ..errors import Exit

if TYPE_CHECKING:
    from typing import Literal

LABELS = {"passed": "passed ", "failed": "FAILED ", "skipped": "skipped"}


class Check(NamedTuple):
    name: str
    status: "Literal['passed', 'failed', 'skipped']"
    detail: str
    blocked: bool = False
    """It was skipped because of the machine's state, such as a busy card."""


class Report(NamedTuple):
    checks: Tuple[Check, ...]
    compile_only: bool
    without_gpu: bool = False
    """The environment was made for machines without a GPU, so there is no kernel to run."""

    def names(self, status: str) -> List[str]:
        return [check.name for check in self.checks if check.status == status]

    @property
    def verified(self) -> bool:
        """Return whether a kernel gave the right numbers on the GPU, with no check failed or blocked."""
        is_blocked = any(check.blocked for check in self.checks)
        return "kernel" in self.names("passed") and not self.names("failed") and not is_blocked

    @property
    def exit_code(self) -> Exit:
        if self.names("failed"):
            return Exit.NO
        return Exit.YES if self.verified or self.compile_only or self.without_gpu else Exit.GPU_UNCHECKED

    def describe(self, command: str = "gpuenv verify") -> str:
        """Return a line for each check, and the verdict. `command` is the one that verifies again."""
        width = max(len(check.name) for check in self.checks)
        lines = [f"{LABELS[check.status]}  {check.name:<{width}}  {check.detail}".rstrip() for check in self.checks]
        failed, unchecked = ", ".join(self.names("failed")), ", ".join(self.names("skipped"))
        blocked = ", ".join(check.name for check in self.checks if check.blocked)
        if failed:
            lines += ["", f"Not verified. Failed: {failed}."]
        elif self.verified:
            verdict = "Verified: a kernel ran on the GPU and gave the right numbers."
            lines += ["", verdict + (unchecked and f" Unchecked: {unchecked}.")]
        elif self.without_gpu:
            lines += ["", "Nothing failed. The environment is for machines without a GPU, so no kernel has run."]
        elif blocked:
            ran = "A kernel gave the right numbers and nothing" if "kernel" in self.names("passed") else "Nothing"
            lines += ["", f"{ran} failed, but this machine's state kept {blocked} from being checked."]
            lines.append(f"Run `{command}` again once that has changed.")
        else:
            lines += ["", f"Nothing failed, but no kernel has run. Unchecked: {unchecked}."]
            if any(name.endswith("gpu") for name in self.names("skipped")):
                lines.append(f"Run `{command}` on the GPU machine to finish.")
        return "\n".join(lines)
