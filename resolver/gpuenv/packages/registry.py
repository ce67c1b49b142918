"""The frameworks, by name."""

from gpuenv.packages.framework import Framework
from gpuenv.packages.jax import Jax
from gpuenv.packages.tensorflow import TensorFlow
from gpuenv.packages.torch.framework import Torch

BY_NAME: dict[str, Framework] = {framework.name: framework for framework in (Torch(), TensorFlow(), Jax())}
