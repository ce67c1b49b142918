"""`gpuenv add` against `uv add`: one small package joins a project whose torch environment is installed.

Each tool has its own copy of one pyproject.toml, with the same torch and Python. The caches are warm, but the
solvers' answers that gpuenv remembers have expired, so uv really solves. A day later, its index pages have expired too.
It needs about 20 GB of disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import GPUENV, HEADER, Run, compare
from uv import find_uv_bin

from gpuenv.user_settings import cache_dir

DAY = 86400
PYPROJECT = """\
[project]
name = "trainer"
version = "1"
requires-python = "==3.13.*"
dependencies = ["torch==2.10.0"]

[tool.gpuenv]
targets = [{ gpu = "RTX 3080", driver = "550.120" }]
"""


def quietly(folder: Path, *command: str | Path) -> None:
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", default="einops")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    package, uv = options.package, [find_uv_bin(), "--cache-dir", str(cache_dir("uv"))]
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as name:
        ours, theirs = Path(name, "gpuenv"), Path(name, "uv")
        for folder in (ours, theirs):
            folder.mkdir()
            (folder / "pyproject.toml").write_text(PYPROJECT)
        subprocess.run([GPUENV, "solve", "--install"], cwd=ours, check=True, stdout=sys.stderr)
        quietly(ours, GPUENV, "add", package)
        quietly(theirs, *uv, "add", package, "--python", ours / ".gpuenv/env/bin/python")

        def undo_ours(*expired: str) -> None:
            quietly(ours, GPUENV, "remove", package)
            for path in (path for folder in expired for path in cache_dir(folder).iterdir()):
                os.utime(path, (path.stat().st_mtime - DAY,) * 2)

        undo_theirs = partial(quietly, theirs, *uv, "remove", package)
        peer = Run("`uv add`", [[*uv, "add", package]], prepare=undo_theirs, folder=theirs)
        offline = replace(peer, label="`uv add --offline`", commands=[[*uv, "add", "--offline", package]])
        print(HEADER)
        for work, expired in {"warm": ["answers"], "a day later": ["answers", "pages"]}.items():
            run = Run("`gpuenv add`", [[GPUENV, "add", package]], prepare=partial(undo_ours, *expired), folder=ours)
            compare(f"Adding {package}, {work}", [run, peer, offline], options.runs)


if __name__ == "__main__":
    main()
