"""Doing something that may crash, hang or leave its mark, in a copy of this process."""

import json
import os
import signal
from typing import Any, Callable


def in_child_process(work: Callable[[], Any], seconds: int = 30) -> Any:
    """Return what the work returns, which must suit JSON, or None if it did not return."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            signal.alarm(seconds)
            with open(writer, "w") as file:
                json.dump(work(), file)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as file:
        answer = file.read()
    os.waitpid(child, 0)
    return json.loads(answer or "null")


def tell(**facts: Any) -> None:
    """Add to the answer at once, so that a later crash does not lose it."""
    with open("facts", "a") as file:
        file.write(json.dumps(facts) + "\n")
