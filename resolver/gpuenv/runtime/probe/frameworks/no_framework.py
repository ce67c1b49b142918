"""The checks for an environment whose lock has no framework. They can only say what is left unchecked."""

import sys

from ..checks import Skipped, Steps

NAME = "python"
"""What stands in the settings in place of a framework's name."""


def _check_code() -> str:
    raise Skipped("the lock has no framework, and the GPU code of other packages is not examined")


def _check_kernel() -> str:
    raise Skipped("the test kernel runs only through torch, TensorFlow or JAX; run your own program on the GPU")


def steps() -> Steps:
    return [(NAME, lambda: f"Python {sys.version.split()[0]}"), ("gpu-code", _check_code), ("kernel", _check_kernel)]
