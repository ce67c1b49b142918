"""How the probe tells its parent what it is doing: one line of JSON for each event."""

import json
import traceback
from typing import IO, Callable, Dict, List, Tuple

Steps = List[Tuple[str, Callable[[], str]]]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class Checks:
    def __init__(self, events: IO[str]) -> None:
        self._events = events
        self.status: Dict[str, str] = {}

    def emit(self, **event: str) -> None:
        self._events.write(json.dumps(event) + "\n")
        self._events.flush()

    def run(self, name: str, check: Callable[[], str]) -> None:
        """The check is announced first, so that a crash or hang can be laid at its door."""
        self.emit(name=name, status="started")
        try:
            status, detail = "passed", check()
        except Skipped as reason:
            status, detail = "skipped", str(reason)
        except Failed as reason:
            status, detail = "failed", str(reason)
        except Exception as error:
            lines = "".join(traceback.format_exception_only(type(error), error)).strip().splitlines()
            status, detail = "failed", " ".join(lines[:3])
        self.status[name] = status
        self.emit(name=name, status=status, detail=detail)

    def passed(self, name: str) -> bool:
        return self.status.get(name) == "passed"

    def require(self, *names: str) -> None:
        for name in names:
            if not self.passed(name):
                raise Skipped(f"needs the {name} check")
