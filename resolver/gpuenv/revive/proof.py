"""Showing that the modules which a repository imports can be imported in an environment."""

from __future__ import annotations

import json
import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuenv.host.detect import detect
from gpuenv.install.environment import Environment
from gpuenv.project.code.values import Code, Import, Need
from gpuenv.runtime.launch import started_script
from gpuenv.runtime.probe.runner import ending
from gpuenv.tables import settings

_SECONDS = 600
"""The time that one import may take. The first of a large package is slow on a network disk."""


@dataclass(frozen=True)
class ImportResult:
    module: Import
    error: str = ""
    """The first line of the error, or nothing if it imports."""
    traceback: str = ""
    through: tuple[str, ...] = ()
    """The top-level modules whose code was running when it failed, the outermost first."""
    machine_lacks: str = ""
    """What this machine does not have, such as "a GPU", if that is why it failed."""

    @property
    def is_absent(self) -> bool:
        """Whether the environment has no such top-level module at all."""
        return bool(self.error) and not self.traceback

    @property
    def is_done_without(self) -> bool:
        """Whether it is absent, and only a function or a branch imports it, so that the code starts all the same."""
        return self.is_absent and self.module.need == Need.DEFERRED

    @property
    def has_failed(self) -> bool:
        return bool(self.error) and not (self.machine_lacks or self.is_done_without)


def prove_imports(code: Code, environment: Environment) -> tuple[ImportResult, ...]:
    """Import each third-party module that the code needs, with the names that it takes from it."""
    pending = sorted((each for each in code.imports if each.need > Need.OPTIONAL), key=lambda each: each.module)
    variables, results = environment.variables(), list[ImportResult]()
    while pending:
        results += (answered := _import_until_one_fails(pending, environment, variables))
        pending = pending[len(answered) :]
        # What is inside a package that does not load fails in the same way.
        last = results[-1]
        if last.traceback and not last.module.names:
            inside = [each for each in pending if each.module.startswith(f"{last.module.module}.")]
            results += (replace(last, module=each) for each in inside)
            pending = [each for each in pending if each not in inside]
    return tuple(results)


def _import_until_one_fails(
    imports: Sequence[Import], environment: Environment, variables: dict[str, str]
) -> list[ImportResult]:
    """Return the results of the first few imports, and at least one."""
    wanted = [{"module": each.module, "names": each.names} for each in imports]
    options = {"env": variables, "stdin": subprocess.DEVNULL}
    with started_script(environment.python, "probe.repository_imports", wanted, _SECONDS, **options) as (
        process,
        folder,
    ):
        status, facts = process.wait(), folder / "facts"
        answers = list(map(json.loads, facts.read_text().splitlines())) if facts.exists() else []
        output = (folder / "log").read_text(encoding="utf-8", errors="replace")
    if not answers:
        error = f"it hung: no answer in {_SECONDS} s" if status == -signal.SIGALRM else ending(status, output)
        answers = [{"error": error, "traceback": f"{output}\n{error}"}]
    return [_result(each, answer, output) for each, answer in zip(imports, answers, strict=False)]


def _result(module: Import, answer: dict[str, Any], output: str) -> ImportResult:
    error = " ".join(answer.get("error", "").split())
    # NumPy, for one, prints the cause and then raises a vague error.
    traceback = answer.get("traceback", "") and output[-10_000:] + answer["traceback"]
    return ImportResult(module, error, traceback, tuple(answer.get("through", ())), _what_the_machine_lacks(error))


def _what_the_machine_lacks(error: str) -> str:
    signs = settings("import-fixes")["machine"]
    if re.search(signs["gpu"], error) and not detect().gpus:
        return "a GPU"
    return "a display" * bool(re.search(signs["display"], error))
