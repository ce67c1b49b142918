"""`gpuenv install` against micromamba followed by uv, on the same lock.

Both start from no environment, check every hash and compile no bytecode. A cold run also starts from an empty cache,
so it measures the link as well. The default lock, torch 1.2.0 for CUDA 10.0, needs 6 GB of disk.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from commits import gpuenv_at
from measure import GPUENV, HEADER, Run, at_commit, compare
from solve import tool
from uv import find_uv_bin

from gpuenv.lock.file import read_lock, render_lock

SMALL_STACK = ("torchvision", "--gpu", "T4", "--driver", "410.79")


def runs(lock_file: Path, folder: Path) -> list[Run]:
    """Each keeps its cache in `folder/cache` and its environment in `folder/made`."""
    lock, cache, prefix = read_lock(lock_file), folder / "cache", folder / "made" / "env"
    # Given the whole lock, micromamba would hand the wheels to pip.
    conda, wheels = folder / "conda-only-lock.yml", folder / "wheels.txt"
    conda.write_text(render_lock(lock.with_changes(packages=tuple(lock.managed_by("conda"))), folder))
    wheels.write_text("".join(f"{p.name} @ {p.url} --hash=sha256:{p.sha256}\n" for p in lock.managed_by("pip")))
    create: list[str | Path] = [
        tool("micromamba", "micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--no-pyc",
        "-f",
        conda,
        "-p",
        prefix,
    ]
    add: list[str | Path] = [find_uv_bin(), "--no-config", "--no-python-downloads", "pip", "install"]
    add += ["--no-deps", "--require-hashes", "--python", prefix / "bin" / "python", "-r", wheels]
    variables = {
        "GPUENV_CACHE_DIR": str(cache),
        "GPUENV_COMPILE_BYTECODE": "0",
        "UV_CACHE_DIR": str(cache / "uv"),
        "CONDA_PKGS_DIRS": str(cache / "pkgs"),
        "MAMBA_ROOT_PREFIX": str(folder / "root"),
        "CONDA_REGISTER_ENVS": "false",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return [
        Run("`gpuenv install`", [[GPUENV, "install", lock_file, "-p", prefix]], variables),
        Run("micromamba, then uv", [create, add], variables),
    ]


def remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lock", nargs="?", type=Path, help="a lock without source builds")
    parser.add_argument("--only", choices=("cold", "warm"))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT", help="compare with gpuenv at this commit, in place of its peers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as name:
        folder = Path(name)
        if not options.lock:
            # An earlier commit cannot read a later lock format, so it writes the lock that both install.
            program = gpuenv_at(options.against) if options.against else GPUENV
            subprocess.run([program, "solve", *SMALL_STACK, "-o", folder], check=True, stdout=sys.stderr)
        peers = runs(options.lock or folder / "conda-lock.yml", folder)
        if options.against:
            peers = [peers[0], at_commit(peers[0], options.against)]
        print(HEADER)
        for work, gone in {"cold": ("made", "cache"), "warm": ("made",)}.items():
            if options.only in (None, work):
                prepare = partial(remove, *(folder / part for part in gone))
                compare(f"`install`, {work}", [replace(run, prepare=prepare) for run in peers], options.runs)


if __name__ == "__main__":
    main()
