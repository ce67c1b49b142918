"""gpuenv run"""

import os
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpuenv.cli.common.options import Prefix
from gpuenv.errors import InputError
from gpuenv.install.environment import Environment
from gpuenv.install.programs import find_program
from gpuenv.runtime.location import WITHOUT_GPU
from gpuenv.workspace.finding import nearest_prefix


def command(words: Annotated[list[str], Argument(metavar="-- COMMAND...")], prefix: Prefix = None) -> None:
    """Run a command in the activated environment."""
    prefix = prefix or nearest_prefix()
    environment = Environment.at(prefix)
    variables = environment.variables()
    program = find_program(words[0], environment, variables)
    if (environment.prefix / WITHOUT_GPU).exists():
        _warn_of_unused_gpu(prefix)
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(program, [program, *words[1:]], variables)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        why = "its interpreter is gone" if is_missing and os.path.exists(program) else error.strerror
        raise InputError(f"Cannot run {program} in {prefix}: {why}.") from error


def _warn_of_unused_gpu(prefix: Path) -> None:
    from gpuenv.cli.common.output import warn
    from gpuenv.host.detect import detect

    if not detect().lacks_gpu:
        warn(f"{prefix} has no CUDA, and will not use this machine's GPU. `gpuenv install` takes the part that does.")
