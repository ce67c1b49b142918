"""How long a silent server is waited for, and how often a transfer is tried. The same for every client."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable
from typing import TypeVar

from gpuenv.errors import ExternalError, InputError

T = TypeVar("T")


class TransientError(ExternalError):
    """A transfer failed in a way that another attempt may not."""

    def __init__(self, message: str, *, wait: float = 0, advanced: bool = False) -> None:
        """`wait` is the pause that the server asks for. An attempt that `advanced` the work is not counted."""
        super().__init__(message)
        self.wait, self.advanced = wait, advanced


def whole_number(name: str, default: int, lowest: int) -> int:
    """Return the number that a variable holds."""
    text = os.environ.get(name, "").strip() or str(default)
    if not re.fullmatch("[0-9]{1,6}", text) or int(text) < lowest:
        raise InputError(f"{name} must be a whole number, {lowest} or more, not {text!r}.")
    return int(text)


def timeout() -> int:
    """Return the seconds without data after which a transfer is given up. One that is merely slow has no limit."""
    return whole_number("GPUENV_HTTP_TIMEOUT", 60, 1)


def retries() -> int:
    return whole_number("GPUENV_HTTP_RETRIES", 3, 0)


def timeout_message() -> str:
    return f"no data for {timeout()} s (GPUENV_HTTP_TIMEOUT sets the limit)"


def retrying(attempt: Callable[[], T]) -> T:
    failures = itertools.count()
    while True:
        try:
            return attempt()
        except TransientError as error:
            earlier = 0 if error.advanced else next(failures)
            if earlier >= retries():
                # As a plain error, so that a loop around this one does not start over.
                raise ExternalError(str(error)) from error
            time.sleep(min(max(error.wait, 0.25 * 2**earlier), timeout()))
