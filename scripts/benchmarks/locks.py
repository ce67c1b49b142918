"""Solve requests with this tree and with another commit, and compare the locked files, or the words of the refusals.

Both use the real conda-forge and PyPI, each with an empty cache of its own. The exit code is 1 if any request differs.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from commits import gpuenv_at
from hard_cases import CASES
from measure import GPUENV

REQUESTS = (
    "torch --gpu 'RTX 3080' --driver 550.120",
    "torch --gpu K80 --driver 470.256",
    "torch --gpu 'GTX 1080' --driver 535.183",
    "torch --gpu 'RTX 2080 Ti' --driver 418.87",
    "torch --gpu T4 --driver 410.79",
    "torch --gpu H100 --driver 580.159",
    "torch --gpu 'RTX 5090' --driver 575.64",
    "torch --gpu T4 --gpu A100 --gpu H100 --driver 535.183",
    "torch --gpu A100 --driver 550.120 --source conda",
    "torch --gpu V100 --driver 470.256 --source pip",
    "torch --gpu A100 --driver 550.120 --cuda 11.8",
    "torch --gpu 'RTX 4090' --driver 560.35 --python 3.9",
    "torch==2.1.2 --gpu 'RTX 3090' --driver 535.183",
    "'torch<2' --gpu A100 --driver 525.147",
    "tensorflow --gpu 'RTX 3080' --driver 550.120",
    "tensorflow==2.3.0 --gpu V100 --driver 450.80",
    "tensorflow --gpu A100 --driver 550.120 --source conda",
    "tensorflow==2.15.0 --gpu T4 --driver 535.183 --python 3.10",
    "jax --gpu H100 --driver 580.159",
    "jax --gpu 'RTX 3080' --driver 550.120 --python 3.11",
    "jax==0.4.30 --gpu A100 --driver 535.183",
    "jax --gpu A100 --driver 550.120 --source conda",
    *(case.arguments for case in CASES),
)


def locked_files(program: str, request: str, folder: Path) -> set[str]:
    """Return the URL and hash of each file in the request's lock, or each line of its refusal.

    A solve that fails in another way ends this script.
    """
    variables = os.environ | {"GPUENV_CACHE_DIR": str(folder / "cache")}
    with tempfile.TemporaryDirectory() as out:
        command = [program, "solve", *shlex.split(request)]
        result = subprocess.run(command, cwd=out, env=variables, capture_output=True, text=True)
        if result.returncode == 1:
            return set(result.stdout.splitlines())
        if result.returncode:
            sys.exit(f"{shlex.join(command)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
        packages = yaml.safe_load(Path(out, "conda-lock.yml").read_bytes())["package"]
    return {f"{package['url']} {package['hash']['sha256']}" for package in packages}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", default="", metavar="TEXT", help="take only the requests that hold this text")
    options = parser.parse_args()
    commit, requests = options.commit, [request for request in REQUESTS if options.only in request]
    programs = {"theirs": gpuenv_at(commit), "ours": GPUENV}
    different = 0
    with tempfile.TemporaryDirectory(prefix="gpuenv-compare-") as folder:
        for request in requests:
            theirs, ours = (locked_files(program, request, Path(folder, side)) for side, program in programs.items())
            different += theirs != ours
            print(f"{'same' if theirs == ours else 'DIFFERENT':9}  {len(ours):3} lines  {request}", flush=True)
            for file in sorted(theirs ^ ours):
                print(f"    only {'here' if file in ours else f'at {commit}'}: {file}")
    print(f"{different} of {len(requests)} requests have another answer than at {commit}.")
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
