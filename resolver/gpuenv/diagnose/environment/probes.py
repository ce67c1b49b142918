"""Running doctor's scripts under the environment's Python, side by side, without leaving a trace there."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuenv.binaries.loading import loaded_files
from gpuenv.install.environment import Environment

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ProbeResult:
    facts: dict[str, Any]
    """All that the script reported before it ended."""
    ending: str
    """How it ended, in words that follow "Python"."""
    output: str
    loaded: list[str]
    """The libraries in the loader's trace, if the script ran with one."""

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][:300]


@dataclass(frozen=True)
class Probe:
    process: subprocess.Popen[bytes]
    folder: Path

    def send(self, plan: object) -> None:
        """Give the script its plan in a file, as it may be too busy to empty a pipe. Closing its input tells it so."""
        (self.folder / "plan").write_text(json.dumps(plan))
        assert self.process.stdin
        self.process.stdin.close()

    def result(self, timeout: float = TIMEOUT_SECONDS) -> ProbeResult:
        try:
            code = self.process.wait(timeout)
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
        except subprocess.TimeoutExpired:
            ending = f"hung for {timeout:g} s"
        facts: dict[str, Any] = {}
        for line in self._text("facts").splitlines():
            facts |= json.loads(line)
        pid = facts.get("pid", 0)
        return ProbeResult(facts, ending, self._text("log"), loaded_files(self._text(f"trace.{pid}"), pid))

    def _text(self, name: str) -> str:
        path = self.folder / name
        return os.fsdecode(path.read_bytes()) if path.exists() else ""


@contextmanager
def start_probe(
    environment: Environment, variables: Mapping[str, str], script: str, *arguments: str
) -> Iterator[Probe]:
    with environment.script(f"probe.doctor.{script}") as (command, folder), (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*command, *arguments],
            cwd=folder,
            env={**variables, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Probe(process, folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            assert process.stdin
            process.stdin.close()
            # A process that is stuck inside the driver may outlive SIGKILL.
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
