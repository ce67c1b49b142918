"""The checks for an environment without a framework. The test kernel goes to the CUDA driver as PTX."""

import sys
from pathlib import Path
from typing import Any, Sequence

from ..checks import Failed, Skipped, Steps
from ..gpu_probe import GpuProbe
from .extension import HERE


class PythonProbe(GpuProbe):
    def steps(self) -> Steps:
        return [
            ("python", lambda: f"Python {sys.version.split()[0]}", []),
            ("gpu", self.check_gpu, []),
            *self.cards.steps(),
            ("kernel", self.check_kernel, ["gpu"]),
        ]

    def find_gpus(self) -> Sequence[Any]:
        if self.cards.used:
            return [card.name for card in self.cards.used]
        if self.settings["gpu_expected"]:
            raise Failed(f"{self.settings['why_no_gpu']} CUDA does not start".strip())
        raise Skipped(self.settings["why_no_gpu"])

    def check_kernel(self) -> str:
        return self.run_test_kernel(lambda _: Path(HERE, "kernel.ptx").read_bytes())
