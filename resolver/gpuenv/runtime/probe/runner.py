"""Running the probe as a child, so that a crash or a hang is just a failed check."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Tuple

from ..launch import started_script
from .report import Check, Report

TIMEOUT_SECONDS = 600.0


def _events(descriptor: int, timeout: float) -> Iterator[Dict[str, Any]]:
    pending = b""
    while True:
        if not select.select([descriptor], [], [], timeout)[0]:
            raise TimeoutError
        chunk = os.read(descriptor, 1 << 16)
        if not chunk:
            return
        *lines, pending = (pending + chunk).split(b"\n")
        yield from map(json.loads, lines)


def ending(code: int, log: str) -> str:
    """Say how a script ended, with the last line of its output."""
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
    last = log.strip().rpartition("\n")[2]
    return f"Python {how}" + (f": {last[:300]}" if last else "")


def run_probes(
    python: Path,
    variables: Dict[str, str],
    settings: Dict[str, Any],
    timeout: float,
    step: Callable[[str], None],
    detail: Callable[[str], None],
) -> Report:
    """Run the probe for each framework and GPU package in a process of its own, so that none can hide another.

    The settings are those that main.py describes, with `frameworks`, `packages`, and the `driver` if a GPU works.
    """
    checks: List[Check] = []

    def run(own: Dict[str, Any]) -> None:
        outcomes, output = _watch_probe(python, variables, own, timeout, step)
        detail(output.strip())
        checks.extend(outcomes)

    frameworks = settings["frameworks"] or ["python"]
    arch_list = variables.get("TORCH_CUDA_ARCH_LIST") if settings["locked"] else None
    # torch's probe checks the add-ons, but for those that have an operation to run.
    with_operation = [package["name"] for package in settings["packages"] if "operation" in package]
    addons = [addon for addon in settings["addons"] if addon["name"] not in with_operation]
    for name in frameworks:
        own = dict(settings, name=name, addons=addons, with_kernel=name == frameworks[0], arch_list=arch_list)
        if settings["driver"]:
            own["why_no_gpu"] = f"{name} finds no GPU under driver {settings['driver']}:"
        run(own)
    gpu_checks = ["gpu", *(f"{name}-gpu" for name in frameworks)]
    gpu_works = any(check.name in gpu_checks and check.status == "passed" for check in checks)
    checked = {check.name for check in checks}
    for package in (package for package in settings["packages"] if package["name"] not in checked):
        run(dict(settings, name=package["name"], package=package, gpu_works=gpu_works))
    return Report(tuple(checks), settings["compile_only"], settings["without_gpu"])


def _watch_probe(
    python: Path, variables: Dict[str, str], settings: Dict[str, Any], timeout: float, step: Callable[[str], None]
) -> Tuple[List[Check], str]:
    """Run the probe. Returns its checks and output. `timeout` is for each check."""
    checks: List[Check] = []
    planned, trouble = [settings["name"]], ""
    risks: Dict[int, str] = {}
    reader, writer = os.pipe()
    options = {"env": dict(variables, PYTHONIOENCODING="utf-8:replace"), "stdin": subprocess.DEVNULL}
    script = started_script(python, "probe.main", dict(settings, events=writer), pass_fds=[writer], **options)
    with open(reader, "rb"), open(writer, "wb") as own_end, script as (process, folder):
        own_end.close()
        try:
            for event in _events(reader, timeout):
                if event["status"] == "planned":
                    planned = event["names"]
                elif event["status"] == "started":
                    step(f"Checking {event['name']}")
                    risks.clear()
                elif event["status"] == "at-risk":
                    risks[-event["signal"]] = event["detail"]
                else:
                    checks.append(Check(**event))
            if len(checks) < len(planned):
                process.wait(timeout)
        except (TimeoutError, subprocess.TimeoutExpired):
            trouble = f"it hung: no answer in {timeout:g} s"
        output = (folder / "log").read_text(encoding="utf-8", errors="replace")
    unfinished = planned[len(checks) :]
    if unfinished and process.returncode in risks:
        checks.append(Check(unfinished[0], "skipped", risks[process.returncode], blocked=True))
    elif unfinished:
        checks.append(Check(unfinished[0], "failed", trouble or ending(process.returncode, output)))
    checks += [Check(name, "skipped", f"the probe stopped at the {unfinished[0]} check") for name in unfinished[1:]]
    return checks, output
