"""A "no", with its cause and the nearest "yes"."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuenv.errors import GpuenvError
from gpuenv.project.remarks import ProjectReport


@dataclass(frozen=True)
class Alternative:
    description: str
    args: tuple[str, ...]
    """The arguments of the `command`."""
    solved: bool
    """False for a suggestion that needs a source which the user has not named."""
    for_other_machine: bool = False
    """True if it assumes another driver, or is for a part of the fleet."""
    command: str = "solve"


class Refusal(GpuenvError):
    def __init__(
        self, reason: str, alternatives: Sequence[Alternative] = (), groups: Sequence[Alternative] = ()
    ) -> None:
        """`groups` are the fewest parts of a fleet that each have a lock; they are among the alternatives too."""
        super().__init__(reason)
        self.reason = str(self)
        self.alternatives = tuple(alternatives)
        self.groups = tuple(groups)
        self.account: ProjectReport | None = None
        """For a project, what became of its lines. The changes in it are what blocks the solve."""
