"""Run this tree's detect, verify and doctor on a machine's own torch, and save their output with the driver's answers.

It needs no network and installs nothing. gpuenv's dependencies come from the wheels in build/gpu-check/wheels, which
--pack fetches beforehand on a machine that has a network. The exit code is verify's, or 1 if doctor finds a fault.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / "build/gpu-check/wheels"
# All the commands together, so that the results are saved within five minutes.
TOTAL_SECONDS = 280
TOOL_FAILED = 4
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
COMPILED = ("cramjam", "msgspec", "tree_sitter")
"""The dependencies that have a wheel for each Python, and whose compiled part verify or doctor cannot do without."""
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Result:
    code: int | None
    """None if it ran out of time."""
    output: str
    seconds: float


def pack(wheels: Path) -> int:
    """Fetch the wheels of gpuenv's dependencies. uv is left out: it is large, and only solves and installs."""
    python = ROOT / ".venv/bin/python"
    listing = "from importlib.metadata import requires; print(*requires('gpuenv'), sep='\\n')"
    try:
        subprocess.run([ROOT / "scripts/setup"], check=True)
        lines = subprocess.check_output([python, "-c", listing], text=True).splitlines()
        # The other machine may have another Python, so the markers are dropped.
        wanted = [line.partition(";")[0] for line in lines if "extra ==" not in line and not re.match(r"uv\b", line)]
        with tempfile.TemporaryDirectory() as folder:
            options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--dest", folder]
            download = [str(python), "-m", "pip", "download", *options]
            # The oldest Python decides which releases serve them all.
            compiled = list(COMPILED)
            for version in PYTHONS:
                subprocess.run([*download, "--no-deps", "--python-version", version, *compiled], check=True)
                compiled = ["==".join(next(Path(folder).glob(f"{name}-*")).name.split("-")[:2]) for name in COMPILED]
            subprocess.run([*download, *compiled, *wanted], check=True)
            for earlier in wheels.glob("*.whl"):
                earlier.unlink()
            shutil.copytree(folder, wheels, dirs_exist_ok=True)
    except subprocess.CalledProcessError:
        print("error: The wheels could not be fetched. --pack needs a network.", file=sys.stderr)
        return TOOL_FAILED
    megabytes = sum(wheel.stat().st_size for wheel in wheels.glob("*.whl")) / 1e6
    print(f"Take {os.path.relpath(wheels)} ({megabytes:.0f} MB) along with this tree, and run scripts/gpu-check there.")
    return 0


def unpack(wheels: Path, site: Path) -> None:
    """Lay out gpuenv and its dependencies as an installation would."""
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    shutil.copytree(ROOT / "resolver/gpuenv", site / "gpuenv")
    shutil.copytree(ROOT / "data", site / "gpuenv/data")
    shutil.copy(Path(__file__).with_name("raw_answers.py"), site)


class Recorder:
    """Runs modules of the unpacked folder within one time limit, and saves what they print."""

    def __init__(self, site: Path, results: Path) -> None:
        self._site, self._results = site, results
        self._deadline = time.monotonic() + TOTAL_SECONDS
        self._uuids: dict[str, str] = {}
        self._log = ""

    def save(self, name: str, text: str) -> None:
        """Each card's UUID is replaced by a number, the same in every file, so that the files can be published."""

        def numbered(match: re.Match[str]) -> str:
            return self._uuids.setdefault(match[0], f"{len(self._uuids) + 1:08x}-0000-0000-0000-000000000000")

        (self._results / name).write_text(_UUID.sub(numbered, text), encoding="utf-8")

    def run(self, name: str, seconds: float, module: str, *arguments: str) -> Result:
        """Run a module's `main` and save its output as NAME.json. What it writes to stderr goes to log.txt."""
        # The folder is not put on PYTHONPATH, where the Python that is examined would import from it too.
        start = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {module} import main; main()"
        command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", start, str(self._site), *arguments]
        print(f"Running {name}", file=sys.stderr)
        began, code = time.monotonic(), None
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
            try:
                code = process.wait(max(1, min(seconds, self._deadline - began)))
            except subprocess.TimeoutExpired:
                # An interrupt lets gpuenv end its own children.
                process.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(3)
                process.kill()
            output.seek(0)
            errors.seek(0)
            text, complaints = (file.read().decode(errors="replace") for file in (output, errors))
        self._log += f"== {name}\n{complaints}\n"
        self.save(f"{name}.json", text)
        self.save("log.txt", self._log)
        return Result(code, text, time.monotonic() - began)


def summarize(results: dict[str, Result]) -> str:
    lines = []
    for name, result in results.items():
        ending = "ran out of time" if result.code is None else f"exit code {result.code}"
        lines.append(f"{name}: {ending}, {result.seconds:.0f} s")
        try:
            answer = json.loads(result.output)
        except ValueError:
            answer = {"error": "It gave no answer; see log.txt."}
        if "error" in answer:
            lines.append(f"  {answer['error']}")
        elif name == "detect":
            cards = ", ".join(gpu["name"] for gpu in answer["gpus"])
            lines.append(f"  {cards} on driver {answer['driver']}" if cards else f"  {answer['detail']}")
        elif name == "doctor":
            lines += [f"  {finding['summary']} [{finding['id']}]" for finding in answer["findings"]]
        elif name == "verify":
            lines += [f"  {check['status']:<8} {check['name']:<17} {check['detail']}" for check in answer["checks"]]
    return "\n".join(lines)


def check(wheels: Path, prefix: str, folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as site:
        unpack(wheels, Path(site))
        recorder, gpuenv = Recorder(Path(site), folder), "gpuenv.__main__"
        results = {name: recorder.run(name, 25, "raw_answers", name) for name in ("nvml", "nvidia-smi", "cuda")}
        results["detect"] = recorder.run("detect", 45, gpuenv, "detect", "--json")
        results["doctor"] = recorder.run("doctor", 90, gpuenv, "doctor", "-p", prefix, "--json", "--offline")
        # With a limit for each check, one that hangs does not cost the results of the others.
        options = ("-p", prefix, "--json", "--verbose", "--timeout=150")
        results["verify"] = recorder.run("verify", TOTAL_SECONDS, gpuenv, "verify", *options)
    summary = summarize(results)
    recorder.save("summary.txt", summary + "\n")
    print(f"{summary}\n\nThe results are in {folder}.")
    verify, doctor = (TOOL_FAILED if (code := results[name].code) is None else code for name in ("verify", "doctor"))
    # Without a GPU doctor ends with 3, which verify has said already.
    return doctor if verify in (0, 3) and doctor not in (0, 3) else verify


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    results = os.environ.get("OUT") or ROOT / "build/gpu-check/results"
    parser.add_argument(
        "results", nargs="?", type=Path, default=results, help="default: $OUT, or build/gpu-check/results"
    )
    parser.add_argument("-p", "--prefix", default=sys.executable, help="the environment; default: that of python3")
    parser.add_argument("--pack", action="store_true", help="fetch the wheels, and check nothing")
    parser.add_argument("--wheels", type=Path, default=WHEELS, help="default: build/gpu-check/wheels")
    options = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036 (python3 is whatever the machine has)
        parser.error("python3 must be 3.10 or later. Put one on PATH, and name the environment with -p.")
    if not options.pack and not any(options.wheels.glob("*.whl")):
        parser.error(f"There are no wheels in {options.wheels}. Fetch them with --pack where there is a network.")
    try:
        return pack(options.wheels) if options.pack else check(options.wheels, options.prefix, options.results)
    except (OSError, zipfile.BadZipFile) as error:
        print(f"error: {error}", file=sys.stderr)
        return TOOL_FAILED


if __name__ == "__main__":
    sys.exit(main())
