"""What it costs to judge the GPU packages of a request.

The first table sets a solve that has to examine a large wheel against downloading and unpacking that wheel. The second
counts the work for requests of catalogued packages, with the indexes in the cache but no answer remembered.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import rattler.solver.solver
import requests
import yaml
from measure import GPUENV, HEADER, Run, compare

from gpuenv import api
from gpuenv.binaries.catalog import is_catalogued
from gpuenv.resolve import search

UNKNOWN = "mxnet-cu116"
CATALOGUED = (
    ("onnxruntime-gpu", "RTX 3080", "550.120"),
    ("torch xformers", "V100", "535.183"),
    ("faster-whisper", "RTX 5090", "580.95"),
    ("xgboost", "RTX 3080", "550.120"),
    ("cupy-cuda12x", "H100", "580.159"),
    ("torch torchcodec", "RTX 3080", "550.120"),
    ("torch bitsandbytes", "P100", "535.183"),
    ("vllm", "H100", "580.159"),
    ("vllm", "RTX 3080", "550.120"),
)


def unknown_wheel(folder: Path, times: int) -> None:
    if is_catalogued(UNKNOWN):
        sys.exit(f"{UNKNOWN} is in the catalog now. Name another wheel of 500 MB or more.")
    cache, work = folder / "cache", folder / "work"
    solve = [GPUENV, "solve", UNKNOWN, "--no-torch", "--gpu", "RTX 3080", "--driver", "550.120", "-o", str(work)]
    subprocess.run(solve, check=True, capture_output=True)
    locked = yaml.safe_load((work / "conda-lock.yml").read_bytes())["package"]
    url = next(package["url"] for package in locked if package["name"] == UNKNOWN)

    def remove(*folders: Path) -> None:
        for each in folders:
            shutil.rmtree(each, ignore_errors=True)

    unpack: list[list[str | Path]] = [
        ["curl", "--silent", "--fail", "--create-dirs", "--output", work / "wheel", url],
        ["unzip", "-q", work / "wheel", "-d", work],
    ]
    runs = [
        Run("`gpuenv solve`", [solve], prepare=partial(remove, work, cache / "libraries", cache / "outlines")),
        Run("The same, once the wheel is known", [solve], prepare=partial(remove, work)),
        Run("curl, then unzip", unpack, prepare=partial(remove, work)),
    ]
    print(HEADER)
    compare(f"Examine {UNKNOWN}", runs, times, warm_up=False)


def count_work(specs: str, gpu: str, driver: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    send = requests.Session.send

    def counted_send(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        response = send(session, request, **options)
        if request.method == "GET" and str(request.url).endswith((".whl", ".conda")):
            counts["bytes"] += int(response.headers["Content-Length"])
        return response

    def spy(owner: object, name: str) -> Any:
        return patch.object(owner, name, wraps=getattr(owner, name))

    with (
        patch.object(requests.Session, "send", counted_send),
        spy(search, "solve_stack") as solves,
        spy(rattler.solver.solver, "py_solve") as conda,
        patch.object(subprocess.Popen, "__init__", autospec=True, side_effect=subprocess.Popen.__init__) as started,
    ):
        api.solve(api.parse_request(shlex.split(specs)), api.select_fleet([gpu], driver=driver))
    uv = sum(Path(call.args[1][0]).name == "uv" for call in started.call_args_list)
    return counts + Counter(solves=solves.call_count, conda=conda.call_count, uv=uv)


def catalogued_requests(folder: Path) -> None:
    print("| Request | Machine | Solves | Runs of uv | conda solves | Bytes of packages read |")
    print("|---|---|--:|--:|--:|--:|")
    for specs, gpu, driver in CATALOGUED:
        count_work(specs, gpu, driver)
        shutil.rmtree(folder / "cache" / "answers")
        counts = count_work(specs, gpu, driver)
        figures = " | ".join(str(counts[name]) for name in ("solves", "uv", "conda", "bytes"))
        print(f"| `{specs}` | {gpu}, {driver} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as folder:
        os.environ["GPUENV_CACHE_DIR"] = str(Path(folder, "cache"))
        unknown_wheel(Path(folder), options.runs)
        print()
        catalogued_requests(Path(folder))


if __name__ == "__main__":
    main()
