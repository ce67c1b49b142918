"""A finding of doctor's, with the facts that its later steps go by."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from gpuenv.diagnose.environment.loader_variables import VariableEntry
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.diagnose.finding import Finding

_LIBRARY = re.compile(r"(?<![\w./+-])[\w./+-]+\.so\b(?:\.\d+)*")


@dataclass(frozen=True, kw_only=True)
class DoctorFinding(Finding):
    """The fields that this adds are not printed. They keep doctor's decisions apart from its wording."""

    consequences: tuple[DoctorFinding, ...] = ()
    package: str = ""
    """The framework or package that cannot run or load, if the fault is of that kind."""
    libraries: tuple[str, ...] = ()
    """The paths or sonames of the libraries that it is about."""
    variable: str = ""
    """The environment variable that causes it by bringing in a library, if one does."""
    remedies: Remedies = field(default_factory=Remedies)

    def causing(self, *others: DoctorFinding) -> DoctorFinding:
        """Return this finding with the others, and their own consequences, as its consequences."""
        flat = (replace(one, consequences=()) for other in others for one in (other, *other.consequences))
        return replace(self, consequences=(*self.consequences, *flat))

    def blaming(self, entry: VariableEntry | None) -> DoctorFinding:
        """Return this finding with the fix of taking an entry out of its variable, or unchanged if there is none."""
        return replace(self, fix=entry.removal, variable=entry.name) if entry else self


def libraries_in(*messages: str) -> tuple[str, ...]:
    """Return the libraries that the messages of the loader or of Python name."""
    return tuple(_LIBRARY.findall("\n".join(messages)))
