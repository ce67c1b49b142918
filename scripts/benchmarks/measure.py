"""Running commands in turn, each as a whole process, and comparing their medians."""

from __future__ import annotations

import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from commits import gpuenv_at

GPUENV = str(Path(sys.executable).with_name("gpuenv"))
HEADER = (
    "| Work | Command | Wall, s | CPU, s | Peak, MB | gpuenv's wall time over this | And its CPU time |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Run:
    label: str
    commands: Sequence[Sequence[str | Path]]
    """One after another. Their times are added."""
    variables: Mapping[str, str] = field(default_factory=dict)
    prepare: Callable[[], object] = object
    """Called before each run, outside the measurement."""
    code: int = 0
    folder: Path | None = None


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float
    """The peak resident size of the largest process."""


def at_commit(run: Run, commit: str) -> Run:
    """Return the same run with the gpuenv of another commit, which gets a cache of its own."""
    program = gpuenv_at(commit)
    return replace(
        run,
        label=f"{run.label} at {commit}",
        commands=[[program if word == GPUENV else word for word in command] for command in run.commands],
        variables={**run.variables, "GPUENV_CACHE_DIR": f"{run.variables['GPUENV_CACHE_DIR']}/other-commit"},
    )


def once(run: Run) -> Cost:
    run.prepare()
    wall = cpu = peak = 0.0
    for command in run.commands:
        with tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            environment = {**os.environ, **run.variables}
            process = subprocess.Popen(command, env=environment, cwd=run.folder, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            wall += time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != run.code:
                output.seek(0)
                said = output.read()[-2000:].decode(errors="replace")
                sys.exit(f"{shlex.join(map(str, command))} exited with {process.returncode}:\n{said}")
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss / 1024)
    return Cost(wall, cpu, peak)


def compare(work: str, runs: Sequence[Run], times: int = 5, *, warm_up: bool = True) -> list[Cost]:
    """Print a row of a Markdown table for each run. The first is gpuenv's, and the rest are its peers."""
    rounds = [[once(run) for run in runs] for _ in range(times + warm_up)][warm_up:]
    costs = [
        Cost(*(statistics.median(getattr(cost, name) for cost in column) for name in ("wall", "cpu", "megabytes")))
        for column in zip(*rounds, strict=True)
    ]
    for index, (run, cost) in enumerate(zip(runs, costs, strict=True)):
        title, ratio = (
            ("", f"{costs[0].wall / cost.wall:.2f}x | {costs[0].cpu / cost.cpu:.2f}x") if index else (work, "|")
        )
        # Linux starts a child's peak at the size of its parent.
        floor = "≤" * (cost.megabytes <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        figures = f"{cost.wall:.2f} | {cost.cpu:.2f} | {floor}{cost.megabytes:.0f}"
        print(f"| {title} | {run.label} | {figures} | {ratio} |", flush=True)
    return costs
