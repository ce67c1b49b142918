"""A stand-in for NVIDIA's apex, whose source the tests cannot download. It refuses what the real one refuses:

- torch is imported while building, and the extensions are off unless asked for;
- nvcc must have torch's minor version;
- the sources include the headers of torch's CUDA context and of the profiler;
- a tag compiles one library for a fixed list of cards from compute_70 up, which nvcc 13 rejects and Pascal cannot run;
- a later commit has no such list and no apex.amp, and wants torch 2.6.

The file REVISION says which revision this copy stands for.
"""

import re
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

revision = Path("REVISION").read_text() if Path("REVISION").exists() else "25.04"
is_after_the_tags = revision.startswith("6424da3b")
if is_after_the_tags and tuple(map(int, torch.__version__.split(".")[:2])) < (2, 6):
    raise RuntimeError("this revision needs torch 2.6")

flags = [flag for flag in ("--cpp_ext", "--cuda_ext") if flag in sys.argv]
sys.argv = [word for word in sys.argv if word not in flags]
extensions = []
if len(flags) == 2:
    nvcc = re.search(r"release (\d+\.\d+)", subprocess.check_output([f"{CUDA_HOME}/bin/nvcc", "-V"], text=True))[1]
    if nvcc != torch.version.cuda:
        raise RuntimeError(f"nvcc is {nvcc}, and torch was built with CUDA {torch.version.cuda}")
    fixed = [] if is_after_the_tags else [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (70, 80, 86, 90)]
    extensions = [
        CUDAExtension("amp_C", ["csrc/amp_C.cu", "csrc/headers.cpp"]),
        CUDAExtension("fused_layer_norm_cuda", ["csrc/fused_layer_norm_cuda.cu"]),
        CUDAExtension(
            "fused_weight_gradient_mlp_cuda",
            ["csrc/fused_weight_gradient_mlp_cuda.cu"],
            extra_compile_args={"cxx": [], "nvcc": fixed},
        ),
    ]

setup(
    name="apex",
    version="0.1",
    packages=["apex"] if is_after_the_tags else ["apex", "apex.amp"],
    ext_modules=extensions,
    cmdclass={"build_ext": BuildExtension},
)
