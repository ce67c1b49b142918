"""Building a wheel of a source distribution or a checkout, for a bundle. It runs under the environment's Python."""

import sys
from pathlib import Path
from typing import List

from ...errors import SetupError
from .wheels import build_wheel


def main(source: str, tools: List[str], out: str) -> None:
    """`tools` are the requirements that the build needs and does not ask for."""
    try:
        build_wheel(Path(sys.prefix).resolve(), Path(source), tools, Path(out))
    except SetupError as error:
        sys.exit(str(error))
