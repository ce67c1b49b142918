"""Running doctor's scripts under the environment's Python, side by side, without leaving a trace there."""

from __future__ import annotations

import json
import math
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from gpuenv.binaries.loading import TRACE, loaded_files
from gpuenv.credentials import redact
from gpuenv.errors import InputError
from gpuenv.install.environment import Environment
from gpuenv.model.build import FRAMEWORKS
from gpuenv.runtime.launch import started_script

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
    is_fatal: bool = False
    """Whether the import of the framework crashed or hung Python."""

    @property
    def last_line(self) -> str:
        return redact(self.output.strip().rpartition("\n")[2])[:300]

    @property
    def fatal_errors(self) -> list[str]:
        """What stands in for the errors of an import that crashed or hung Python."""
        return [f"Python {self.ending}", *self.crash_evidence]

    @property
    def crash_evidence(self) -> list[str]:
        last = [f"The last library to be loaded was {self.loaded[-1]}"] if self.loaded else []
        return last + [f"Its last words were: {self.last_line}"] * bool(self.last_line)

    @property
    def import_errors(self) -> list[str]:
        """Why the framework did not import, outermost error first. Empty if it did."""
        return list(self.facts["errors"])


def without_file(errors: str) -> str:
    """Return errors without the ` (in FILE)` that a script adds to each."""
    return re.sub(r" \(in /.*\)$", "", errors, flags=re.MULTILINE)


@dataclass(frozen=True)
class Probe:
    process: subprocess.Popen[bytes]
    folder: Path

    def result_of(self, plan: object, timeout: float = TIMEOUT_SECONDS) -> ProbeResult:
        """Give the script its plan in a file, as it may be too busy to empty a pipe. Closing its input tells it so."""
        (self.folder / "plan").write_text(json.dumps(plan))
        assert self.process.stdin
        self.process.stdin.close()
        return self.result(timeout)

    def result(self, timeout: float = TIMEOUT_SECONDS, alarm: float | None = None) -> ProbeResult:
        """Wait for the script. `alarm` is the time after which it ends itself if one of its steps hangs."""
        try:
            code = self.process.wait(timeout)
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
            ending = f"hung for {alarm:g} s" if alarm and code == -signal.SIGALRM else ending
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


def _variables(environment: Environment) -> dict[str, str]:
    """Return the environment's variables. An active one is not activated again, which would hide later changes."""
    active = os.environ.get("CONDA_PREFIX")
    return dict(os.environ) if active and Path(active).resolve() == environment.prefix else environment.variables()


class Probes:
    """Surveys an environment, and starts the scripts that take longer. They are stopped when `stack` closes."""

    def __init__(self, environment: Environment, stack: ExitStack) -> None:
        self.environment, self.variables, self._stack = environment, _variables(environment), stack
        self._turn, self._is_closed = Lock(), False
        self.survey = self._survey()
        self._imports = {name: self._start("imports", name) for name in FRAMEWORKS if name in self.survey["modules"]}
        self.build_tools = self._start("build_tools")

    def _start(self, script: str, *arguments: object) -> Probe:
        variables = {**self.variables, **(TRACE if script == "imports" else {}), "PYTHONDONTWRITEBYTECODE": "1"}
        python, module = self.environment.python, f"probe.doctor.{script}"
        started = started_script(python, module, *arguments, env=variables, stdin=subprocess.PIPE)
        return Probe(*self._stack.enter_context(started))

    def _survey(self) -> dict[str, Any]:
        python = self.environment.python
        try:
            survey = self._start("survey", *FRAMEWORKS, "torchvision", "torchaudio", "apex").result()
        except OSError as error:
            raise InputError(f"{python} cannot be run: {error.strerror}.") from error
        if not survey.facts:
            said = f": {survey.last_line}" if survey.last_line else "."
            raise InputError(f"{python} is not a working Python of 3.6 or later. It {survey.ending}{said}")
        return survey.facts

    def load_packages(self, plan: object) -> ProbeResult:
        """Load the libraries of GPU packages, as runtime/probe/doctor/packages.py describes."""
        return self._start("packages", plan).result()

    def import_modules(self, modules: Sequence[tuple[str, bool]], timeout: float) -> ProbeResult:
        """Import modules in one process, as runtime/probe/doctor/modules.py describes. `timeout` is for each."""
        with self._turn:
            if self._is_closed:
                raise CancelledError
            probe = self._start("modules", modules, math.ceil(timeout))
        assert probe.process.stdin
        probe.process.stdin.close()
        return probe.result(timeout * (len(modules) + 1), alarm=timeout)

    def close(self) -> None:
        """Let no other thread start a script, since nothing would stop it any more."""
        with self._turn:
            self._is_closed = True

    def finish_import(self, framework: str, plan: object, timeout: float) -> ProbeResult:
        """Have a framework's probe carry out the plan. If the import ends it, another loads just the libraries."""
        result = self._imports[framework].result_of(plan, timeout)
        if "errors" in result.facts:
            return result
        second = self._start("imports", framework, "crashed").result_of(plan)
        return replace(second, facts=second.facts | {"errors": result.fatal_errors}, is_fatal=True)
