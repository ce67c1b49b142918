"""The test extension of `gpuenv verify`, against the same kernel bound the usual way, with pybind11."""

import argparse
import shutil
from functools import partial
from pathlib import Path

from measure import HEADER, Run, compare

from gpuenv.install.environment import DEFAULT_PREFIX, Environment
from gpuenv.runtime.launch import runtime_script

# The probe has imported torch already, so that import is not part of the build. setup.py's own is.
BUILD = """import importlib.util, os, types
from gpuenv_runtime.probe.frameworks import extension
os.mkdir("out")
extension.build(types.SimpleNamespace(__file__=importlib.util.find_spec("torch").origin), "out", "8.6")
"""
PYBIND = """#include <torch/extension.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("count", [](at::Tensor x) { return x.numel(); }); }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", type=Path, default=DEFAULT_PREFIX)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    environment = Environment.at(options.prefix)
    script = partial(runtime_script, environment.python, "extension")
    with script() as (_, ours), script() as (_, usual):
        (usual / "gpuenv_runtime/probe/frameworks/operator.cpp").write_text(PYBIND)
        runs = [
            Run(
                label,
                [[environment.python, "-c", BUILD]],
                environment.variables(),
                partial(shutil.rmtree, folder / "out", ignore_errors=True),
                folder=folder,
            )
            for label, folder in (("gpuenv's extension", ours), ("with pybind11", usual))
        ]
        print(HEADER)
        compare("build", runs, options.runs, warm_up=False)


if __name__ == "__main__":
    main()
