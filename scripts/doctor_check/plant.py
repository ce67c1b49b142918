"""Plant the faults of cases.toml in real environments, and see whether doctor names each and nothing else is blamed.

It needs conda-forge, PyPI and about 25 GB of disk. The exit code is 1 if doctor is wrong once.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.conda.tools import tool_python
from gpuenv.progress import SILENT
from gpuenv.tables import tomllib
from gpuenv.user_settings import cache_dir

MACHINE = ["--gpu", "RTX 3080", "--driver", "570.133"]
_HELPERS = 'add() { uv pip install -q --python env "$@"; }; remove() { uv pip uninstall -q --python env "$@"; }\n'
_VARIABLES = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "MACHINE": shlex.join(MACHINE),
    "UV_CACHE_DIR": str(cache_dir("uv")),
    "UV_PYTHON_DOWNLOADS": "never",
}


def _run(folder: Path, *words: str, variables: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, cwd=folder, env={**_VARIABLES, **variables}, capture_output=True, text=True)


def _shell(folder: Path, command: str) -> None:
    if (result := _run(folder, "bash", "-c", _HELPERS + command)).returncode:
        sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")


def _doctor(folder: Path, prefix: str, variables: Mapping[str, str] = {}) -> dict[str, Any]:
    result = _run(folder, "gpuenv", "doctor", "-p", prefix, *MACHINE, "--json", variables=variables)
    if not result.stdout:
        sys.exit(f"doctor failed:\n{result.stderr}")
    return dict(json.loads(result.stdout))


def _outline(report: Mapping[str, Any]) -> str:
    return " ".join(f"[{each['id']}] {each['summary']}" for each in report["findings"]) or "no fault"


def _snapshot(prefix: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in prefix.resolve().rglob("*")}


def _follow(folder: Path, way_out: Mapping[str, Any]) -> tuple[bool, str]:
    """Run doctor's command, and examine the environment that it makes."""
    for words in (way_out["args"], ["verify", "-p", way_out["prefix"], "--compile-only"]):
        if (result := _run(folder, "gpuenv", *words)).returncode:
            return False, f"gpuenv {words[0]} failed:\n{result.stdout}{result.stderr}"
    report = _doctor(folder, way_out["prefix"])
    shutil.rmtree((folder / way_out["prefix"]).parents[1])
    return not report["findings"], f"its environment passes verify --compile-only, and has {_outline(report)}"


def _check_fault(folder: Path, fault: Mapping[str, Any]) -> Iterator[tuple[bool, str]]:
    _shell(folder, fault["plant"])
    before = _snapshot(folder / "env")
    variables = {name: str(folder / path) for name, path in fault.get("variables", {}).items()}
    report = _doctor(folder, "env", variables)
    found = report["findings"][:1]
    is_named = any(f["id"] == fault["cause"] and all(name in f["summary"] for name in fault["names"]) for f in found)
    yield is_named, f"{fault['name']}: {_outline(report)}"
    if way_out := report["way_out"]:
        remarks = "; ".join(filter(None, [way_out["why_not_solved"], *way_out["changes"], *way_out["left_out"]]))
        yield way_out["solved"], f"  {way_out['command']}  # {remarks}"
    if fault.get("follow"):
        works, words = _follow(folder, way_out) if way_out else (False, "there is no command")
        yield works, f"  {words}"
    if _snapshot(folder / "env") != before:
        yield False, "  the examined environment has changed"
    _shell(folder, fault.get("undo", ""))


def _with_its_python(command: str) -> str:
    """Return a command in which `PYTHON3.X` has become the path of that Python, which comes from conda-forge."""

    def path(found: re.Match[str]) -> str:
        config = CondaConfig.load()
        channels = Channels([config.channel("conda-forge")], config)
        return shlex.quote(str(tool_python(f"python-{found[1]}", [f"python {found[1]}.*"], channels, SILENT)))

    return re.sub(r"PYTHON(3\.\d+)", path, command)


def _check(name: str, command: str, faults: list[dict[str, Any]]) -> Iterator[tuple[bool, str]]:
    with tempfile.TemporaryDirectory(prefix="doctor-check-") as temporary:
        folder = Path(temporary)
        _shell(folder, _with_its_python(command))
        report = _doctor(folder, "env")
        yield not report["findings"], f"{name}, intact: {_outline(report)}"
        for fault in faults:
            yield from _check_fault(folder, fault)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/doctor-check", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the faults whose name or environment matches")
    pattern = re.compile(parser.parse_args().pattern)
    cases, wrong = tomllib.loads(Path(__file__).with_name("cases.toml").read_text()), 0
    for name, command in cases["environments"].items():
        faults = [f for f in cases["faults"] if f["environment"] == name and pattern.search(f"{name}: {f['name']}")]
        for is_right, words in _check(name, command, faults) if faults else ():
            print("ok   " if is_right else "WRONG", words, flush=True)
            wrong += not is_right
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
