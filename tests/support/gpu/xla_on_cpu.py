"""A stand-in GPU for TensorFlow and JAX, copied as `sitecustomize.py`: their CPU device is offered as one.

STANDIN_FAULT is matmul or convolution for wrong numbers, or fallback for a GPU that is listed and cannot be used.
"""

import os
import sys
from functools import partial

if os.path.exists("arguments.json"):
    sys.path.insert(0, ".")
    from gpuenv_runtime.probe.frameworks.xla_frameworks import Jax, TensorFlow

    FAULT = os.environ.get("STANDIN_FAULT")

    def spoil(compute):
        return lambda self, device, operation, a, b: compute(self, device, operation, a, b * (1 + (operation == FAULT)))

    def devices(self):
        # The stand-in driver has too few calls for TensorFlow to set up its card.
        tf = getattr(self.module.compat, "v1", self.module)
        tf.ConfigProto = partial(tf.ConfigProto, device_count={"GPU": 0})
        return ["/GPU:7" if FAULT == "fallback" else "/CPU:0"]

    TensorFlow.devices = devices
    Jax.devices = lambda self: self.module.devices("cpu")
    TensorFlow.compute, Jax.compute = spoil(TensorFlow.compute), spoil(Jax.compute)
