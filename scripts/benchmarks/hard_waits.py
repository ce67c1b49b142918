"""How long one solve waits for uv.

As a script, this is gpuenv's command line, with a line added to the file in RUNS for each run of uv that it waits for.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from unittest.mock import patch

from gpuenv.backends.uv.messages import Result
from gpuenv.backends.uv.running import Uv

RUNS = "GPUENV_BENCHMARK_RUNS"


def seconds_waited(runs: Path) -> float:
    """Return for how long at least one of the runs in the file was under way."""
    total = reached = 0.0
    for start, end in sorted(tuple(map(float, line.split())) for line in runs.read_text().splitlines()):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def main() -> None:
    from gpuenv.__main__ import main as gpuenv

    attempt = Uv._attempt

    def timed(command: Uv) -> Result:
        start = time.perf_counter()
        try:
            return attempt(command)
        finally:
            with open(os.environ[RUNS], "a") as runs:
                print(start, time.perf_counter(), file=runs)

    with patch.object(Uv, "_attempt", timed):
        gpuenv()


if __name__ == "__main__":
    main()
