"""gpuenv run"""

import os
import signal
from typing import Annotated

from typer import Argument

from gpuenv.cli.options import Prefix
from gpuenv.errors import InputError
from gpuenv.install.environment import DEFAULT_PREFIX, Environment


def command(words: Annotated[list[str], Argument(metavar="-- COMMAND...")], prefix: Prefix = DEFAULT_PREFIX) -> None:
    """Run a command in the activated environment."""
    variables = Environment.at(prefix).variables()
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, variables)
    except (OSError, ValueError) as error:
        why = "no such command" if isinstance(error, FileNotFoundError | ValueError) else error.strerror
        raise InputError(f"Cannot run {words[0]!r} in {prefix}: {why}.") from error
