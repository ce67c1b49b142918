"""What the steps of an exported setup.sh share."""

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Dict, List

from ..activation import ENTRY

if TYPE_CHECKING:
    from typing import NoReturn

PREFIX = Path(sys.prefix).resolve()
RECORDS = PREFIX / "share" / "gpuenv"
NO, BAD_INPUT, EXTERNAL = 1, 2, 4
"""gpuenv's exit codes."""


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def stop(code: int, message: str) -> "NoReturn":
    tell("error: " + message)
    sys.exit(code)


def command_for(script: str) -> List[str]:
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path.insert(0, '.'); from {__package__}.{script} import main; main()",
    ]


def active_variables() -> Dict[str, str]:
    """The process environment after activation."""
    command = ["bash", "--noprofile", "--norc", "-c", '. "$0" >&2; exec env -0', str(PREFIX / ENTRY)]
    # capture_output came with Python 3.7.
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)  # noqa: UP022
    if result.returncode or not result.stdout:
        stop(EXTERNAL, f"Activating {PREFIX} failed: {os.fsdecode(result.stderr).strip()}")
    return dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if "=" in entry)
