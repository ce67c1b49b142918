"""Solve each installation that `gpuenv explain` offers for the logs in tests/logs. Nothing is installed.

A `gpuenv solve` is run with --dry-run, a pip command is resolved by uv for the log's system, and a conda command's
packages by micromamba, which must be on PATH.
Commands that need PyTorch's or NVIDIA's own index, or the user's own folder, are only counted.
"""

from __future__ import annotations

import argparse
import io
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from gpuenv.diagnose.log.explanation import explain
from gpuenv.diagnose.log.owners import listed_owners
from gpuenv.tables import tomllib

LOGS = Path(__file__).parents[1] / "tests/logs"
GPU, DRIVER = "RTX 4090", "550.120"
"""The machine of a log that names none, as in the tests."""
CLASHING_PROJECT = "torch==2.1.0\ntorchvision==0.20.0\n"
"""What `--from .` reads."""
SOLVE = (sys.executable, "-m", "gpuenv", "solve", "--dry-run")
Check = tuple[str, ...]


def reports() -> dict[str, dict[str, Any]]:
    tables = (tomllib.loads(path.read_text("utf-8")) for path in sorted(LOGS.glob("*.toml")))
    return {name: report for table in tables for name, report in table.items()}


def package_reports() -> Iterator[dict[str, Any]]:
    """Yield, for each package that explain knows, a log of a failure inside it."""
    for owner in listed_owners().values():
        frame = f'File "/env/site-packages/{owner.name.replace("-", "_")}/core.py", line 1, in run'
        yield {"log": f"{frame}\nRuntimeError: cuDNN version incompatibility\n"}


def checks_of(report: dict[str, Any]) -> Iterator[tuple[str, Check]]:
    """Yield each installing command in a log's fixes, with the command that solves it. That is empty if none can."""
    gpu, driver = report.get("gpu", GPU), report.get("driver", DRIVER)
    for finding in explain(io.BytesIO(report["log"].encode()), gpus=[gpu], driver=driver).findings:
        for command in re.findall(r"`((?:gpuenv solve|conda install|[^`]*pip install) [^`]+)`", finding.fix):
            words = shlex.split(re.split(r" (?:install|solve) ", command, maxsplit=1)[1])
            if words[-1] == "llama-cpp-python":
                # It is published only as source.
                yield command, (*SOLVE, words[-1], "--no-torch", "--gpu", gpu)
            elif command.startswith("gpuenv"):
                # Without --gpu it would detect the card.
                card = () if "--gpu" in words else ("--gpu", "T4")
                yield command, (*SOLVE, *card, *(word for word in words if word != "--verify"))
            elif command.startswith("conda"):
                yield command, ("micromamba", "create", "--dry-run", "-q", "-p", "./env", "-c", "conda-forge", *words)
            else:
                is_for_windows = re.search(r"(?i)\.dll|dll load|:\\", report["log"]) or "-windows" in command
                yield command, _with_uv(words, on_windows=bool(is_for_windows))


def _with_uv(words: list[str], *, on_windows: bool) -> Check:
    if {"--index-url", "."} & set(words) or words[0].startswith("tensorrt"):
        return ()
    specs = dict.fromkeys(word for word in words if not word.startswith("-"))
    if "--no-build-isolation" in words:
        # uv would run its setup.py. gpuenv has the metadata of such a source without that.
        return (*SOLVE, "torch", list(specs)[-1], "--gpu", GPU, "--driver", DRIVER)
    platform = "windows" if on_windows else "x86_64-manylinux_2_28"
    compile_ = (find_uv_bin(), "--no-python-downloads", "pip", "compile", "-q", "--only-binary", ":all:")
    return (*compile_, "--python-platform", platform, "--python-version", "3.10", "-", "<", *specs)


def failure_of(check: Check) -> str | None:
    """Run a check in a folder of its own, and return its output if it fails. What follows `<` is its input."""
    end = check.index("<") if "<" in check else len(check)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_text(CLASHING_PROJECT)
        given = "\n".join(check[end + 1 :])
        result = subprocess.run(check[:end], input=given, cwd=folder, capture_output=True, text=True)
    return f"{result.stdout}{result.stderr}It exited with {result.returncode}.\n" if result.returncode else None


def distinct_checks(logs: Iterable[dict[str, Any]]) -> dict[str, Check]:
    return dict(pair for report in logs for pair in checks_of(report))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="solve only the commands that hold one of these")
    parser.add_argument("--packages", action="store_true", help="take a log for each package that explain knows")
    options = parser.parse_args()
    words = options.words or [""]
    everything = distinct_checks(package_reports() if options.packages else reports().values())
    checks = {command: check for command, check in everything.items() if any(word in command for word in words)}
    failed = 0
    for command, check in checks.items():
        failure = failure_of(check) if check else None
        failed += failure is not None
        print("FAILED " if failure else "solves " if check else "skipped", command, flush=True)
        print(failure or "", end="")
    skipped = sum(not check for check in checks.values())
    print(f"{len(checks) - skipped - failed} solve, {failed} do not, and {skipped} cannot be tried here.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
