"""Every way in which gpuenv stops, each with its exit code."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuenv.credentials import redact
from gpuenv.runtime.errors import Exit as Exit


class GpuenvError(Exception):
    """A failure whose message is written for the user. The credentials of any URL in it are taken out."""

    exit_code = Exit.NO

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(GpuenvError):
    """Bad usage, or a file that cannot be understood."""

    exit_code = Exit.BAD_INPUT


class IncompatibleError(GpuenvError):
    """The lock cannot run on the machine that it is being installed for."""


class ExternalError(GpuenvError):
    """The network, the disk or another tool failed. Never a statement about what can be solved."""

    exit_code = Exit.EXTERNAL


class NotBuiltError(ExternalError):
    """A package that comes as source did not build."""

    def __init__(self, package: str, message: str) -> None:
        super().__init__(message)
        self.package = package


@contextmanager
def as_input(flag: str = "") -> Iterator[None]:
    """Report the ValueError of a parser as bad input."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{flag}: {error}" if flag else str(error)) from error
