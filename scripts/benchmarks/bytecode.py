"""What compiling at install costs, and what it saves `import torch` in an environment that cannot keep bytecode.

The packages come from gpuenv's usual cache. The peer is Python's own compileall, in one process, since the CPU time of
its workers could not be counted. The default lock, torch 2.10.0 from PyPI, needs 8 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from install import remove
from measure import GPUENV, HEADER, Run, compare, once

from gpuenv.user_settings import cache_dir

STACK = ("torch==2.10.0", "--source", "pip", "--gpu", "RTX 3080", "--driver", "550.120")
COMPILE_ALL = "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'))"


def installing(label: str, lock: Path, folder: Path, *, compiles: bool) -> Run:
    """Return the run that installs into a new `folder/env`, with the cache that is beside that folder."""
    variables = {"GPUENV_CACHE_DIR": str(folder.with_name("cache")), "GPUENV_COMPILE_BYTECODE": str(int(compiles))}
    return Run(label, [[GPUENV, "install", lock, "-p", folder / "env"]], variables, partial(remove, folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lock", nargs="?", type=Path, help="a lock with torch")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--warm-only", action="store_true", help="leave out the slow first comparison")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuenv-benchmark-") as name:
        folder = Path(name)
        lock, cache, compiled, plain = options.lock or folder, folder / "cache", folder / "compiled", folder / "plain"
        if not options.lock:
            subprocess.run([GPUENV, "solve", *STACK, "-o", folder], check=True, stdout=sys.stderr)
        cache.mkdir()
        for part in ("conda", "uv", "receipts"):
            (cache / part).symlink_to(cache_dir(part))
        cached = installing("`gpuenv install`", lock, compiled, compiles=True)
        first = replace(cached, prepare=partial(remove, compiled, cache / "bytecode"))
        without = installing("Without bytecode", lock, plain, compiles=False)
        commands: list[Sequence[str | Path]] = [*without.commands, [plain / "env/bin/python", "-c", COMPILE_ALL]]
        peer = replace(without, label="Without bytecode, then compileall", commands=commands)
        # This fills the caches.
        once(cached)
        print(HEADER)
        if not options.warm_only:
            compare("`install`, modules not seen before", [first, peer], options.runs, warm_up=False)
        compare("`install`, warm", [cached, without], options.runs, warm_up=False)
        labels = {compiled: "As installed", plain: "Without bytecode"}
        imports = [Run(label, [[at / "env/bin/python", "-B", "-c", "import torch"]]) for at, label in labels.items()]
        compare("`import torch`", imports, options.runs)


if __name__ == "__main__":
    main()
