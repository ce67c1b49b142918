"""The Tab key, in real shells. zsh and fish are live tests only because they come from conda-forge."""

import os
import pty
import select
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.cli import COMMANDS
from gpuenv.cli.common import completions
from gpuenv.rules.gpus import find_card
from tests.conftest import RTX_3080
from tests.support.faults import GPUENV
from tests.support.pages import page
from tests.support.tools import tool

LINES = {"gpuenv so": "solve", "gpuenv list --outd": "--outdated", "gpuenv cache pr": "prune"}
LINES |= {"gpuenv why nump": "numpy", "gpuenv solve --gpu GH2": "GH200", "gpuenv check some-f": "some-file"}
# The help of these two has backticks and an apostrophe, and zsh evaluates it.
LINES |= {"gpuenv check --ho": "--host", "gpuenv --ver": "--version"}
PROMPT = b"ready>"


@pytest.fixture(params=["bash", *(pytest.param(name, marks=pytest.mark.live) for name in ("zsh", "fish"))])
def shell(request):
    return request.param if request.param == "bash" else tool(request.param, request.param) / request.param


def documented_setup(name):
    """The line that the manual gives for a shell's start-up file."""
    row = next(line for line in page("commands.md").splitlines() if line.startswith(f"| {name} |"))
    return row.split("`")[3].replace("\\|", "|")


def press_tab(shell, lines):
    """Type each line and a Tab into an interactive shell, and yield the last word of what it made of the line."""
    terminal, its_end = pty.openpty()
    flags = ["--norc"] if shell == "bash" else ["--no-rcs", "--emacs"]
    process = subprocess.Popen(
        [shell, *flags, "-i"], stdin=its_end, stdout=its_end, stderr=its_end, start_new_session=True
    )

    def send(keys):
        os.write(terminal, keys.encode())
        seen = b""
        while PROMPT not in seen.partition(b"\n")[2]:
            assert select.select([terminal], [], [], 120)[0], seen
            seen += os.read(terminal, 4096)

    try:
        before = "autoload -U compinit; compinit -u; " * (shell != "bash")
        send(f"PS1=ready'>'; {before}{documented_setup(Path(shell).name)}\n")
        for line in lines:
            send(f"{line}\t\x01echo >../line \n")
            yield Path("../line").read_text().split()[-1]
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)


def ask_fish(shell, lines):
    script = "; ".join([documented_setup("fish"), *(f"complete --do-complete {shlex.quote(line)}" for line in lines)])
    output = subprocess.run([shell, "--no-config", "-c", script], capture_output=True, text=True, check=True).stdout
    return [line.split()[0] for line in output.splitlines()]


def test_a_shell_completes_commands_flags_packages_gpus_and_files(shell, world, solved, monkeypatch):
    solved("torch", *RTX_3080)
    Path("src").mkdir()
    Path("src/some-file").touch()
    monkeypatch.chdir("src")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TERM", "vt100")
    complete = ask_fish if Path(shell).name == "fish" else press_tab
    assert list(complete(shell, LINES)) == list(LINES.values())


def offered(*words):
    variables = {"_GPUENV_COMPLETE": "complete_bash", "COMP_CWORD": str(len(words))}
    variables["COMP_WORDS"] = "\n".join(["gpuenv", *words])
    result = subprocess.run(GPUENV, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout.split()


def test_what_is_offered_comes_from_the_lock_that_the_command_would_read(solved):
    assert offered("") == list(COMMANDS)
    lock = solved("high", "--no-torch", *RTX_3080)
    api.write_outputs(lock, "other")
    assert offered("remove", "") == ["high"]
    api.write_outputs(lock.with_changes(packages=(*lock.packages, replace(lock.find("low"), name="low;echo"))), ".")
    assert offered("why", "l") == []
    assert offered("why", "--lock", "first", "--lock", "other", "lo") == ["low"]
    assert offered("solve", "-o", "other", "--upgrade", "hi") == ["high"]


@pytest.mark.parametrize("typed", ["", "a"])
def test_every_gpu_that_is_offered_is_accepted(typed):
    names = completions.gpus(typed)
    assert {"a100", "rtx-4090", "v100", "h100", "t4", "sm_86"} <= set(map(str.lower, names))
    assert ("a100" in names) == bool(typed)
    assert all(find_card(name) for name in names if name not in ("auto", "none"))


def test_the_completions_add_nothing_to_what_a_command_imports():
    code = "import sys, gpuenv.cli; before = set(sys.modules); import gpuenv.cli.common.completions as new; "
    code += "print(*set(sys.modules) - before - {new.__name__})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
