"""The frameworks, by name."""

from gpuenv.frameworks.framework import Framework
from gpuenv.frameworks.jax import Jax
from gpuenv.frameworks.tensorflow import TensorFlow
from gpuenv.frameworks.torch.framework import Torch

BY_NAME: dict[str, Framework] = {framework.name: framework for framework in (Torch(), TensorFlow(), Jax())}
