"""The failure that the runtime scripts raise. They cannot import gpuenv's own errors."""

NO, BAD_INPUT, EXTERNAL = 1, 2, 4
"""gpuenv's exit codes."""


class SetupError(Exception):
    """A failure whose message is written for the user."""

    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code
