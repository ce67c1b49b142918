"""What a list of checks amounts to."""

from typing import TYPE_CHECKING, List, NamedTuple, Sequence

if TYPE_CHECKING:
    from typing import Literal

_LABELS = {"passed": "passed ", "failed": "FAILED ", "skipped": "skipped"}


class Outcome(NamedTuple):
    name: str
    status: "Literal['passed', 'failed', 'skipped']"
    detail: str
    blocked: bool = False
    """It was skipped because of the machine's state, such as a busy card."""


def names(checks: Sequence[Outcome], status: str) -> List[str]:
    return [check.name for check in checks if check.status == status]


def blocked(checks: Sequence[Outcome]) -> List[str]:
    return [check.name for check in checks if check.blocked]


def is_verified(checks: Sequence[Outcome]) -> bool:
    """Return whether a kernel gave the right numbers on the GPU, with no check failed or blocked."""
    return "kernel" in names(checks, "passed") and not names(checks, "failed") and not blocked(checks)


def exit_code(checks: Sequence[Outcome], compile_only: bool) -> int:
    if names(checks, "failed"):
        return 1
    return 0 if is_verified(checks) or compile_only else 3


def describe(checks: Sequence[Outcome], command: str) -> str:
    """Return a line for each check, and the verdict. `command` is the one that verifies again."""
    width = max(len(check.name) for check in checks)
    lines = [f"{_LABELS[check.status]}  {check.name:<{width}}  {check.detail}".rstrip() for check in checks]
    failed, unchecked = ", ".join(names(checks, "failed")), ", ".join(names(checks, "skipped"))
    if failed:
        lines += ["", f"Not verified. Failed: {failed}."]
    elif is_verified(checks):
        verdict = "Verified: a kernel ran on the GPU and gave the right numbers."
        lines += ["", verdict + (unchecked and f" Unchecked: {unchecked}.")]
    elif blocked(checks):
        ran = "A kernel gave the right numbers and nothing" if "kernel" in names(checks, "passed") else "Nothing"
        lines += ["", f"{ran} failed, but this machine's state kept {', '.join(blocked(checks))} from being checked."]
        lines.append(f"Run `{command}` again once that has changed.")
    else:
        lines += ["", f"Nothing failed, but no kernel has run. Unchecked: {unchecked}."]
        if any(name.endswith("gpu") for name in names(checks, "skipped")):
            lines.append(f"Run `{command}` on the GPU machine to finish.")
    return "\n".join(lines)
