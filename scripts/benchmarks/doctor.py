"""`gpuenv doctor` against `python -c "import torch"` in the same environment.

Both use the bytecode that the installer left, and write none. pip and gpuenv leave all of it, and uv none.
"""

import argparse
import subprocess
from pathlib import Path

from measure import GPUENV, HEADER, Run, compare

from gpuenv.install.environment import DEFAULT_PREFIX, Environment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", type=Path, default=[DEFAULT_PREFIX], help="environments with torch")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print(HEADER)
    for prefix in options.prefixes:
        python, doctor = str(Environment.at(prefix).python), [GPUENV, "doctor", "-p", str(prefix), "--offline"]
        version = subprocess.check_output([python, "-B", "-c", "import torch; print(torch.__version__)"], text=True)
        # 0 with a GPU and 3 without. A fault would make it another measurement.
        code = 3 if subprocess.run(doctor, capture_output=True).returncode == 3 else 0
        runs = [
            Run("`gpuenv doctor`", [doctor], code=code),
            Run('`python -c "import torch"`', [[python, "-B", "-c", "import torch"]]),
        ]
        compare(f"torch {version.strip()}", runs, options.runs)


if __name__ == "__main__":
    main()
