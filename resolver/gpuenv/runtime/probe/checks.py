"""How the probe tells its parent what it is doing: one line of JSON for each event."""

import json
import traceback
from typing import IO, Callable, Dict, List, Tuple

Steps = List[Tuple[str, Callable[[], str], List[str]]]
"""Each check's name and function, and the names of the checks that must have passed before it."""


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Blocked(Skipped):
    """The check applies, but the state of the machine keeps it from running."""


def describe(error: Exception) -> str:
    """Return an error's first lines, as one."""
    if isinstance(error, (Failed, Skipped)):
        return str(error)
    return " ".join("".join(traceback.format_exception_only(type(error), error)).strip().splitlines()[:3])


class Checks:
    def __init__(self, events: IO[str]) -> None:
        self._events = events
        self.status: Dict[str, str] = {}

    def emit(self, **event: object) -> None:
        self._events.write(json.dumps(event) + "\n")
        self._events.flush()

    def run(self, name: str, check: Callable[[], str], needs: List[str]) -> None:
        """Run a check and report it. It is announced first, so that a crash or a hang can be traced to it."""
        self.emit(name=name, status="started")
        blocked = False
        try:
            self.require(*needs)
            status, detail = "passed", check()
        except Skipped as reason:
            status, detail, blocked = "skipped", str(reason), isinstance(reason, Blocked)
        except Exception as error:
            status, detail = "failed", describe(error)
        self.status[name] = status
        self.emit(name=name, status=status, detail=detail, blocked=blocked)

    def expect_signal(self, signal: int, reason: str) -> None:
        """Say that if this signal ends the check that is running, the machine has blocked it for this reason."""
        self.emit(status="at-risk", signal=signal, detail=reason)

    def require(self, *names: str) -> None:
        for name in names:
            if self.status.get(name) != "passed":
                raise Skipped(f"needs the {name} check")
