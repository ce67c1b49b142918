"""TensorFlow and JAX behind one small interface, for the probe."""

import os
import re
from pathlib import Path
from typing import Any, List

from ...layout import TENSORFLOW_CONFIG, tensorflow_setting, tensorflow_sonames
from ..checks import Failed, Skipped


class TensorFlow:
    complaint = ""
    """What the framework said when it found no GPU."""

    def __init__(self) -> None:
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        import tensorflow

        self.module = tensorflow
        self.site = Path(tensorflow.__file__).parent.parent
        headers = [self.site / package / TENSORFLOW_CONFIG for package in ("tensorflow", "tensorflow_core")]
        self._config = "".join(path.read_text() for path in headers if path.exists())
        self.cuda = ".".join(tensorflow_setting(self._config, "CUDA").split(".")[:2])
        self.has_cuda = tensorflow.test.is_built_with_cuda()

    def sonames(self) -> List[str]:
        return tensorflow_sonames(self._config)

    def devices(self) -> List[Any]:
        from tensorflow.python.client import device_lib

        return [device.name for device in device_lib.list_local_devices() if device.device_type == "GPU"]

    def compute(self, device: Any, operation: str, a: Any, b: Any) -> Any:
        """Compute in a graph, which every release has. Without soft placement it fails rather than use the CPU."""
        tf = getattr(self.module.compat, "v1", self.module)
        with tf.Graph().as_default(), tf.device(device):
            # Constants would be folded on the CPU before the graph ran.
            x, y = tf.placeholder(tf.float32, a.shape), tf.placeholder(tf.float32, b.shape)
            result = tf.matmul(abs(x), y) if operation == "matmul" else tf.nn.conv2d(x, y, [1, 1, 1, 1], "VALID")
            with tf.Session(config=tf.ConfigProto(allow_soft_placement=False)) as session:
                return session.run(result, {x: a, y: b})


class Jax:
    complaint = ""

    def __init__(self) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax
        import jaxlib

        self.module = jax
        self.site = Path(jaxlib.__file__).parent.parent
        plugins = sorted(path.name[-2:] for path in self.site.glob("jax_plugins/xla_cuda[0-9][0-9]"))
        # Before the plugins, the CUDA code was in jaxlib.
        built_in = any(self.site.glob("jaxlib/cuda/*.so"))
        runtimes = [
            re.sub(r".*so\.(\d+).*", r"\1", path.name) for path in self.site.parent.parent.glob("libcudart.so.*")
        ]
        self.cuda = plugins[-1] if plugins else max(runtimes, default="12") if built_in else ""
        self.has_cuda = bool(self.cuda)

    def sonames(self) -> List[str]:
        major = int(self.cuda)
        runtime = "11.0" if major == 11 else major
        solver = 12 if major >= 13 else 11
        versions = {
            "cudart": runtime,
            "cublas": major,
            "cufft": major - 1,
            "cusolver": solver,
            "cusparse": min(major, 12),
        }
        return [f"lib{name}.so.{version}" for name, version in versions.items()] + ["libcudnn.so.[89]"]

    def devices(self) -> List[Any]:
        try:
            return list(self.module.devices("gpu"))
        except RuntimeError as error:
            self.complaint = str(error).partition("\n")[0]
            return []

    def compute(self, device: Any, operation: str, a: Any, b: Any) -> Any:
        jax = self.module
        x, y = jax.device_put(a, device), jax.device_put(b, device)
        try:
            if operation == "matmul":
                result = abs(x) @ y
            else:
                result = jax.lax.conv_general_dilated(x, y, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        except RuntimeError as error:
            if "cannot run it on device" in str(error):
                raise Skipped("this JAX compiles only for the model of its first GPU") from None
            raise
        if hasattr(result, "devices") and result.devices() != {device}:
            raise Failed(f"the {operation} ran on {result.devices()} instead")
        return result
