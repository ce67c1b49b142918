"""Running the probe as a child, so that a crash or a hang is just a failed check."""

import json
import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Tuple

from ..launch import runtime_script
from .frameworks import no_framework
from .report import Outcome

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


def _ending(code: int, log: str) -> str:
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
) -> List[Outcome]:
    """Run the probe for each framework in a process of its own, since they do not always share one peacefully.

    The settings are those that main.py describes, with two more: `frameworks`, and the `driver` if a GPU works.
    """
    checks, frameworks = [], settings["frameworks"] or [no_framework.NAME]
    arch_list = variables.get("TORCH_CUDA_ARCH_LIST") if settings["locked"] else None
    for name in frameworks:
        own = dict(settings, framework=name, with_kernel=name == frameworks[0], arch_list=arch_list)
        if settings["driver"]:
            own["why_no_gpu"] = f"{name} finds no GPU under driver {settings['driver']}:"
        with runtime_script(python, "probe.main") as (command, folder):
            outcomes, output = _watch_probe(command, folder, variables, own, timeout, step)
        detail(output.strip())
        checks += outcomes
    return checks


def _watch_probe(
    command: List[str],
    folder: Path,
    variables: Dict[str, str],
    settings: Dict[str, Any],
    timeout: float,
    step: Callable[[str], None],
) -> Tuple[List[Outcome], str]:
    """Run the probe's command in a scratch folder. Returns its checks and output. `timeout` is for each check."""
    done: Dict[str, Outcome] = {}
    planned: List[str] = []
    trouble = ""
    risks: Dict[int, str] = {}
    reader, writer = os.pipe()
    with open(reader, "rb"), (folder / "log").open("w+b") as log:
        (folder / "settings.json").write_text(json.dumps({**settings, "events": writer}))
        with open(writer, "wb"):
            process = subprocess.Popen(
                [*command, "settings.json"],
                cwd=str(folder),
                env=dict(variables, PYTHONIOENCODING="utf-8:replace"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                start_new_session=True,
            )
        try:
            for event in _events(reader, timeout):
                if event["status"] == "planned":
                    planned.append(event["name"])
                elif event["status"] == "started":
                    step(f"Checking {event['name']}")
                    risks.clear()
                elif event["status"] == "at-risk":
                    risks[-event["signal"]] = event["detail"]
                else:
                    done[event["name"]] = Outcome(**event)
            if not planned or len(done) < len(planned):
                process.wait(timeout)
        except (TimeoutError, subprocess.TimeoutExpired):
            trouble = f"it hung: no answer in {timeout:g} s"
        finally:
            # The whole group, since a compiler may still be running.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
    output = (folder / "log").read_text(encoding="utf-8", errors="replace")
    checks = list(done.values())
    unfinished = [name for name in planned or [settings["framework"]] if name not in done]
    if unfinished and process.returncode in risks:
        checks.append(Outcome(unfinished[0], "skipped", risks[process.returncode], blocked=True))
    elif unfinished:
        checks.append(Outcome(unfinished[0], "failed", trouble or _ending(process.returncode, output)))
    checks += [Outcome(name, "skipped", f"the probe stopped at the {unfinished[0]} check") for name in unfinished[1:]]
    return checks, output
