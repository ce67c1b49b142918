"""Solve GPU packages on six machines, and judge each answer from the files. The exit code is 1 if one is wrong."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from commits import gpuenv_at

from .answers import solve
from .cases import FEWEST_OUTSIDE_CATALOG, GRID, PACKAGES, TRAPS, outside_catalog
from .verdicts import Verdict, judge_answer

MOST_LINES = 4


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/package-sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the cases that match one, such as 'xformers on V100'")
    parser.add_argument("--traps", action="store_true", help="run only the known traps")
    parser.add_argument("--commit", help="ask the gpuenv of this commit")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the answers here, and reuse those it holds")
    options = parser.parse_args()
    # The entry script sets it to find this package. gpuenv is to run as it does for a user.
    os.environ.pop("PYTHONPATH", None)
    outside = len(outside_catalog())
    print(f"{outside} of the {len(PACKAGES)} packages are outside gpuenv's catalog.")
    if outside < FEWEST_OUTSIDE_CATALOG:
        sys.exit(f"At least {FEWEST_OUTSIDE_CATALOG} must be. Add others to cases.toml.")
    program = gpuenv_at(options.commit) if options.commit else str(Path(sys.executable).with_name("gpuenv"))
    cases = [
        case
        for case in dict.fromkeys(TRAPS if options.traps else GRID + TRAPS)
        if re.search("|".join(options.patterns), str(case))
    ]
    tally: Counter[Verdict] = Counter()
    with tempfile.TemporaryDirectory(prefix="gpuenv-sweep-") as scratch:
        for case in cases:
            answer = solve(program, [*case.arguments, "--json"], Path(options.keep or scratch))
            verdict, evidence = judge_answer(program, case, answer)
            tally[verdict] += 1
            print(
                f"{verdict.value:15} {answer.seconds:4.0f} s  {case}", *evidence[:MOST_LINES], sep="\n    ", flush=True
            )
    print(f"{len(cases)} answers: " + ", ".join(f"{tally[one]} {one.value.lower()}" for one in Verdict))
    return int(any(verdict.is_wrong for verdict in tally))


if __name__ == "__main__":
    sys.exit(main())
