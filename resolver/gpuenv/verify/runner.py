"""Running the probe as a child, so that a crash or a hang is just a failed check."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpuenv.install.environment import Environment
from gpuenv.progress import Progress
from gpuenv.verify.report import Check


def _events(descriptor: int, timeout: float) -> Iterator[dict[str, Any]]:
    pending = b""
    while True:
        if not select.select([descriptor], [], [], timeout)[0]:
            raise TimeoutError
        if not (chunk := os.read(descriptor, 1 << 16)):
            return
        *lines, pending = (pending + chunk).split(b"\n")
        yield from map(json.loads, lines)


def _ending(code: int, log: str) -> str:
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
    last = log.strip().rpartition("\n")[2]
    return f"Python {how}" + (f": {last[:300]}" if last else "")


def run_probe(
    environment: Environment,
    variables: dict[str, str],
    settings: dict[str, Any],
    timeout: float,
    progress: Progress,
) -> list[Check]:
    """`timeout` is for each check."""
    done: dict[str, Check] = {}
    planned: list[str] = []
    trouble = ""
    reader, writer = os.pipe()
    with (
        environment.script("probe") as (command, folder),
        open(reader, "rb"),
        (folder / "log").open("w+b") as log,
    ):
        (folder / "settings.json").write_text(json.dumps({**settings, "events": writer}))
        with open(writer, "wb"):
            process = subprocess.Popen(
                [*command, "settings.json"],
                cwd=folder,
                env=variables | {"PYTHONIOENCODING": "utf-8:replace"},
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
                    progress.step(f"Checking {event['name']}")
                else:
                    done[event["name"]] = Check(**event)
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
    progress.detail(output.strip())
    unfinished = [name for name in planned or [settings["framework"]] if name not in done]
    if not unfinished:
        return list(done.values())
    return [
        *done.values(),
        Check(unfinished[0], "failed", trouble or _ending(process.returncode, output)),
        *(Check(name, "skipped", f"the probe stopped at the {unfinished[0]} check") for name in unfinished[1:]),
    ]
