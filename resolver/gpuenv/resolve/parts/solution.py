"""What a solve returns."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from gpuenv.lock.lock import Lock
from gpuenv.project.remarks import ProjectReport
from gpuenv.resolve.held_back import HeldBack


@dataclass(frozen=True)
class Solution:
    lock: Lock
    why_not_newer: str | None
    """Why the first framework is older than its newest release, if it is."""
    warnings: tuple[str, ...]
    cutoff: date | None = None
    """The day up to which releases were preferred for what is not pinned."""
    account: ProjectReport | None = None
    """For a project, the files that were read and what became of their lines."""
    held_back: tuple[HeldBack, ...] = ()
    """The named packages that are older than the request allows."""
