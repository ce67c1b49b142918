"""The exit codes, and the failure that the runtime scripts raise. They cannot import gpuenv's own errors."""

from enum import IntEnum


class Exit(IntEnum):
    YES = 0
    NO = 1
    BAD_INPUT = 2
    GPU_UNCHECKED = 3
    EXTERNAL = 4


class SetupError(Exception):
    """A failure whose message is written for the user."""

    def __init__(self, exit_code: Exit, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code
