"""TensorFlow, JAX and NVIDIA's wheels for the stand-in world."""

from tests.support.gpu.binaries import fatbin, library

CONFIG = "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"
TENSORFLOW = """
import types
__version__ = "2.22.0"
test = types.SimpleNamespace(is_built_with_cuda=lambda: True)
"""
# Like the real one's generated kernels, these come before its own and reach sm_90 only through PTX.
GENERATED = "const char generated[] = {{{}}};".format(",".join(map(str, fatbin("sm_60 compute_90") * 3)))
SONAMES = {"cudart": 12, "cublas": 12, "cufft": 11, "curand": 10, "cusolver": 11, "cusparse": 12, "cudnn": 9}


def add_xla_frameworks(index, tag, python):
    """`tag` makes the wheel tag of a Python, and `python` is the one that can be installed."""
    for version in ("3.20.3", "5.29.0"):
        index.add("protobuf", version)
    index.add("h5py", "2.10.0")
    index.add("nvidia-cuda-nvcc-cu11", "11.8.89")
    old = {"tensorflow-gpu": ["2.0.0"], "tensorflow": ["2.0.0", "2.3.0", "2.4.0", "2.5.0", "2.10.0"]}
    for project, versions in old.items():
        for version in versions:
            for interpreter in ("3.7", "3.9")[: 1 + (version == "2.10.0")]:
                index.add(project, version, ["protobuf"], tag(interpreter))

    for cuda in ("12.6", "12.8", "12.9", "13.0", "13.2"):
        suffix = "-cu12" * cuda.startswith("12")
        libraries = {f"nvidia/cuda_runtime/lib/lib{name}.so.{major}": library() for name, major in SONAMES.items()}
        tools = {"bin/ptxas": f"#!/bin/sh\necho 'release {cuda}, sm_70 sm_80'\n", "nvvm/libdevice/libdevice.10.bc": ""}
        index.add(f"nvidia-cuda-runtime{suffix}", f"{cuda}.1", files=libraries)
        index.add(
            f"nvidia-cuda-nvcc{suffix}", f"{cuda}.1", files={f"nvidia/cuda_nvcc/{k}": v for k, v in tools.items()}
        )
        index.add(f"nvidia-cuda-nvrtc{suffix}", f"{cuda}.1")
    index.add("nvidia-cudnn-cu12", "9.29.0")

    def extra(suffix, cudnn, name):
        lines = [f"nvidia-cuda-runtime{suffix}", f"nvidia-cuda-nvcc{suffix}", cudnn, "tensorrt-libs"]
        return [f"{line}; extra == '{name}'" for line in lines]

    config = '#define TF_CUDA_VERSION "12.5.1"\n'
    config += "".join(f'#define TF_{name.upper()}_VERSION "{major}"\n' for name, major in SONAMES.items())
    files = {
        "tensorflow/__init__.py": TENSORFLOW,
        "tensorflow/python/client/device_lib.py": "list_local_devices = list\n",
        "tensorflow/libtensorflow_cc.so.2": library("sm_60 sm_70 sm_80 sm_90", source=GENERATED),
        CONFIG: config,
    }
    for interpreter in {"3.13", python}:
        index.add(
            "tensorflow", "2.22.0", extra("-cu12", "nvidia-cudnn-cu12>=9.10.2.21", "and-cuda"), tag(interpreter), files
        )
    for version in ("0.5.1", "0.12.1"):
        index.add("jaxlib", version)
        index.add("jax", version, [f"jaxlib<={version}"])
        index.add("jax-cuda12-plugin", version, extra("-cu12", "nvidia-cudnn-cu12>=9.1", "with-cuda"), tag("3.13"))
    index.add("jax", "0.5.2", ["jaxlib>=0.5.1,<=0.5.2"])
    index.add("jax-cuda13-plugin", "0.12.1", extra("", "nvidia-cudnn-cu13>=9.12", "with-cuda"), tag("3.13"))
    index.add("flax", "1.0", ["jax"])
    index.add("tf-models", "1.0", ["tensorflow"])
