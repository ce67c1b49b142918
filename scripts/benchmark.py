"""Measure CPU time against a peer in the same run.

extension PREFIX   the test extension of `gpuenv verify`, against the same kernel bound the usual way, with pybind11
fleet              a solve for 1,000 host profiles of three kinds, against one for three profiles
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gpuenv.install.environment import Environment

# The probe has imported torch already, so that import is not part of the build. setup.py's own is.
BUILD = """import importlib.util, os, types
from gpuenv_inside import extension
os.mkdir("out")
extension.build(types.SimpleNamespace(__file__=importlib.util.find_spec("torch").origin), "out", "8.6")
"""
PYBIND = """#include <torch/extension.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("count", [](at::Tensor x) { return x.numel(); }); }
"""
KINDS = [("Tesla T4", "7.5", "535.54"), ("GeForce RTX 3080", "8.6", "550.120"), ("H100", "9.0", "580.95")]


def build_extension(prefix: Path, *, usual: bool) -> None:
    environment = Environment.at(prefix)
    with environment.script("extension") as (_, folder):
        if usual:
            (folder / "gpuenv_inside/operator.cpp").write_text(PYBIND)
        command = [str(environment.python), "-c", BUILD]
        subprocess.run(command, cwd=folder, env=environment.variables(), check=True, capture_output=True)


def solve_fleet(count: int) -> None:
    folder = Path(tempfile.mkdtemp())
    arguments = []
    for number in range(count):
        name, capability, driver = KINDS[number % len(KINDS)]
        gpus = [{"name": name, "capability": capability}]
        profile = {"version": 1, "status": "ok", "driver": driver, "gpus": gpus, "platform": "linux-64"}
        (folder / f"{number}.json").write_text(json.dumps(profile))
        arguments += ["--host", f"{number}.json"]
    subprocess.run([sys.executable, "-m", "gpuenv", "solve", *arguments], cwd=folder, check=True, capture_output=True)
    shutil.rmtree(folder)


def cpu_seconds(work: Callable[[], None]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(subject: Callable[[], None], peer: Callable[[], None], runs: int) -> None:
    times = [(cpu_seconds(subject), cpu_seconds(peer)) for _ in range(runs)]
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    print(f"{ours:.1f} s against the peer's {theirs:.1f} s: {ours / theirs:.2f}x (CPU time, median of {runs})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["extension", "fleet"])
    parser.add_argument("prefix", nargs="?", type=Path, default=Path(".gpuenv/env"))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if options.what == "fleet":
        compare(lambda: solve_fleet(1000), lambda: solve_fleet(len(KINDS)), options.runs)
    else:
        prefix = options.prefix
        compare(lambda: build_extension(prefix, usual=False), lambda: build_extension(prefix, usual=True), options.runs)


if __name__ == "__main__":
    main()
