"""A cause, its evidence, and its fix."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.credentials import Masked


@dataclass(frozen=True, kw_only=True)
class Finding(Masked):
    id: str
    """One of the ids in docs/reference/causes.md."""
    summary: str
    """The cause, in a sentence about this case."""
    evidence: tuple[str, ...]
    fix: str
    """A sentence, with the command to run where there is one."""
    consequences: tuple[Finding, ...] = ()
    """Other faults that go away with this one."""
