"""Every command that reads a lock or uses its environment finds them from a subfolder."""

from pathlib import Path

from gpuenv.cli import COMMANDS
from tests.support.faults import SOLVE
from tests.support.installing import in_environment
from tests.support.servers.strict_world import world_server  # noqa: F401

IN_ORDER = {
    "check": ["--gpu", "A100", "--driver", "550"],
    "install": ["--locked"],
    "add": ["six"],
    "solve": ["--upgrade", "six"],
    "list": ["--outdated", "six"],
    "why": ["six"],
    "remove": ["six"],
    "export": ["requirements"],
    "verify": ["--compile-only"],
    "doctor": [],
    "kernel": [],
    "cache": ["info"],
}
MAY_FAIL_SAYING = {"verify": "torch 2.10.0", "doctor": ".gpuenv/", "kernel": "gpuenv add ipykernel"}
NEED_NO_LOCK = {"detect", "revive", "explain", "inspect"}


def test_no_command_misses_the_lock_or_writes_into_the_subfolder(gpuenv, monkeypatch):
    assert set(COMMANDS) == {*IN_ORDER, "run", *NEED_NO_LOCK}
    assert gpuenv(*SOLVE).code == 0
    prefix = Path(".gpuenv/env").absolute()
    Path("src/deep").mkdir(parents=True)
    monkeypatch.chdir("src/deep")
    results = {command: gpuenv(command, *arguments) for command, arguments in IN_ORDER.items()}
    # The environment has no ipykernel, and a torch that is a stand-in.
    assert [result for command, result in results.items() if result.code and command not in MAY_FAIL_SAYING] == []
    assert [results[command] for command, text in MAY_FAIL_SAYING.items() if text not in str(results[command])] == []
    assert str(prefix) in results["cache"].out
    assert in_environment("python", "-c", "import sys; print(sys.prefix)").stdout.strip() == str(prefix)
    assert list(Path().iterdir()) == []
