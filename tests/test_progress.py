"""An install shows a moving line on a terminal, and only plain lines in a log."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.faults import GPUENV, SOLVE
from tests.support.servers.world import extension_source

# It goes on only once the test has seen its progress.
WAITING_BUILD = """
finish = build_wheel
def build_wheel(*arguments, **options):
    import time
    print("[1/4] nvcc -c kernel.cu", flush=True)
    for _ in range(1200):
        if os.path.exists(SEEN):
            return finish(*arguments, **options)
        time.sleep(0.05)
"""


@pytest.fixture
def seen(gpuenv, tmp_path, monkeypatch):
    """Locks an add-on, and returns the file for which its build waits."""
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    files = extension_source("ops", "1.0")
    files["backend.py"] += f"{WAITING_BUILD}\nSEEN = {str(tmp_path / 'seen')!r}\n"
    Path("ops").mkdir()
    for name, content in files.items():
        Path("ops", name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert gpuenv(*SOLVE, "--build", "./ops").code == 0
    return tmp_path / "seen"


def test_a_terminal_gets_a_bar_and_the_time(seen):
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"}
    shown = b""
    with subprocess.Popen([*GPUENV, "install"], stdout=terminal, stderr=terminal, env=variables) as process:
        os.close(terminal)
        # Reading fails once the other end is closed.
        with suppress(OSError), open(screen, "rb", buffering=0) as output:
            while chunk := output.read(4096):
                shown += chunk
                if re.search(rb"\d:\d\d ops: \[1/4\] kernel\.cu .* 25%", shown):
                    seen.touch()
    assert (process.returncode, seen.exists(), b"Building ops (log: " in shown) == (0, True, True), shown
    working, _, result = shown.partition(b"Installed in")
    # The cursor is back, and nothing is drawn over the result.
    assert (working.count(b"\x1b[?25l"), b"\x1b" in result) == (working.count(b"\x1b[?25h"), False)


def test_a_log_gets_a_line_for_each_step_and_each_compiled_file(gpuenv, seen):
    seen.touch()
    log = gpuenv("install").err
    assert re.search("[\x1b\r]", log) is None
    assert re.search(r"^Installing \d+ conda packages.*^ops: \[1/4\] kernel\.cu$", log, re.MULTILINE | re.DOTALL), log
