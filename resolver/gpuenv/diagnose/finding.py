"""A cause, its evidence, and its fix."""

from __future__ import annotations

from dataclasses import dataclass, replace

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

    def causing(self, *others: Finding) -> Finding:
        """Return this finding with the others, and their own consequences, as its consequences."""
        flat = (replace(one, consequences=()) for other in others for one in (other, *other.consequences))
        return replace(self, consequences=(*self.consequences, *flat))
