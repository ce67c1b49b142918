"""A stand-in for NVIDIA's apex, whose source the tests cannot download. It keeps apex's contract:

torch is imported while building, the extensions are off unless asked for, and nvcc must have torch's minor version.
"""

import re
import subprocess
import sys

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

flags = [flag for flag in ("--cpp_ext", "--cuda_ext") if flag in sys.argv]
sys.argv = [word for word in sys.argv if word not in flags]
extensions = []
if len(flags) == 2:
    nvcc = re.search(r"release (\d+\.\d+)", subprocess.check_output([f"{CUDA_HOME}/bin/nvcc", "-V"], text=True))[1]
    if nvcc != torch.version.cuda:
        raise RuntimeError(f"nvcc is {nvcc}, and torch was built with CUDA {torch.version.cuda}")
    extensions = [CUDAExtension(name, [f"csrc/{name}.cu"]) for name in ("amp_C", "fused_layer_norm_cuda")]

setup(name="apex", version="0.1", packages=["apex"], ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
