"""The checks for an environment that was made for machines without a GPU."""

import sys
from typing import Any, Dict, List

from ..checks import Failed, Steps
from .numerics import compare_values
from .xla_frameworks import Jax, TensorFlow

_LEFT, _RIGHT, _PRODUCT = [[1.0, 2.0], [3.0, 4.0]], [[5.0, -6.0], [7.0, 8.0]], [19.0, 10.0, 43.0, 14.0]


class CpuProbe:
    def __init__(self, settings: Dict[str, Any]) -> None:
        self.settings, self.name = settings, settings["name"]

    def steps(self) -> Steps:
        steps: Steps = [(self.name, self.check_import, [])]
        if self.name != "python":
            steps.append((self.name + "-matmul", self.check_numbers, [self.name]))
        if self.settings["with_kernel"] and self.settings["gpu_expected"] and not self.settings["compile_only"]:
            steps.append(("gpu", self.check_gpu, []))
        return steps

    def check_import(self) -> str:
        python = f"Python {sys.version.split()[0]}"
        return python if self.name == "python" else f"{self.name} {__import__(self.name).__version__}, {python}"

    def check_numbers(self) -> str:
        compare_values("the matrix product", [number for row in self._product() for number in row], _PRODUCT)
        return "a matrix product on the CPU is right"

    def _product(self) -> List[List[float]]:
        if self.name == "torch":
            import torch

            return list(torch.tensor(_LEFT).mm(torch.tensor(_RIGHT)).tolist())
        import numpy

        left, right = numpy.float32(_LEFT), numpy.float32(_RIGHT)
        if self.name == "tensorflow":
            return list(TensorFlow().compute("/cpu:0", "matmul", left, right).tolist())
        jax = Jax()
        return list(jax.compute(jax.module.devices("cpu")[0], "matmul", left, right).tolist())

    def check_gpu(self) -> str:
        raise Failed("this machine has a GPU, and the environment has no CUDA; install again, or pass --gpu none")
