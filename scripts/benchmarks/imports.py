"""Time and peak memory of reading a repository's code at two sizes, against parsing the same files and no more."""

import argparse
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from measure import HEADER, Run, compare

from gpuenv.project.code.tree import MOST_FILES

SOURCES = sorted(Path(__file__).parents[2].glob("resolver/**/*.py"))
FILES_IN_A_FOLDER = 20
READ = """
import pathlib, sys
from gpuenv.errors import InputError
from gpuenv.project.code.reader import read_code
try:
    assert read_code(pathlib.Path(sys.argv[1])).uses
except InputError:
    sys.exit(2)
"""
PARSE = "import ast, pathlib, sys\nfor path in pathlib.Path(sys.argv[1]).rglob('*.py'): ast.parse(path.read_bytes())"


def write_repository(folder: Path, count: int) -> None:
    """Write copies of gpuenv's own files. Each imports the one before, and every fifth uses something removed."""
    before = "os"
    for number, source in enumerate(islice(cycle(SOURCES), count)):
        package = folder / "project" / f"part{number // FILES_IN_A_FOLDER}"
        package.mkdir(parents=True, exist_ok=True)
        added = f"import {before}, torch, numpy as np\n" + "dtype = np.float\n" * (number % 5 == 0)
        (package / f"file{number}.py").write_text(source.read_text() + added)
        before = f"project.{package.name}.file{number}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000, help="the larger repository")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(HEADER)
    for count in (options.files // 10, options.files):
        with tempfile.TemporaryDirectory() as folder:
            write_repository(Path(folder), count)
            ours = Run("read_code", [[sys.executable, "-c", READ, folder]])
            peer = Run("ast.parse", [[sys.executable, "-c", PARSE, folder]])
            compare(f"{count:,} files", [ours, peer], times=options.runs, warm_up=False)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(MOST_FILES + 1):
            Path(folder, f"file{number}.py").touch()
        ours = Run("read_code", [[sys.executable, "-c", READ, folder]], code=2)
        peer = Run("find", [["find", folder, "-name", "*.py", "-size", "+0"]])
        compare(f"{MOST_FILES + 1:,} files, refused", [ours, peer], times=options.runs, warm_up=False)


if __name__ == "__main__":
    main()
