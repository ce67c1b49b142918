"""The checks for torch."""

import importlib.util
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any, Dict, Optional

from . import addons, extension, numerics, nvrtc
from .checks import Checks, Failed, Skipped, Steps
from .compilers import host_compiler, is_inside, nvcc_release
from .coverage import CodeCheck, listed, missing_from
from .fatbin import fatbins, own_code
from .layout import installed_code


def _place(path: str) -> str:
    return "from the environment" if is_inside(path) else f"at {path}, outside the environment"


class TorchProbe:
    def __init__(self, settings: Dict[str, Any], checks: Checks) -> None:
        self.settings, self.checks = settings, checks
        self.torch: Any = None
        self.code = CodeCheck("torch", "gpu-code", settings, checks)
        self.nvcc_release = ""
        self.launch: Optional[extension.Launch] = None
        self.nvrtc_library: Optional[str] = None

    def steps(self) -> Steps:
        present = [addon for addon in self.settings["addons"] if addons.is_present(addon)]
        return [
            ("torch", self.check_torch),
            ("numpy", self.check_numpy),
            ("gpu-code", self.check_code),
            ("nvcc", self.check_nvcc),
            ("g++", self.check_compiler),
            ("extension", self.check_extension),
            ("nvrtc", self.check_nvrtc),
            *((addon["name"], partial(self.check_addon, addon)) for addon in present),
            ("gpu", self.check_gpu),
            ("kernel", self.check_kernel),
            ("cublas", self.check_cublas),
            ("cudnn", self.check_cudnn),
            ("nccl", self.check_nccl),
            *(("apex-kernels", self.check_apex) for addon in present if addon["name"] == "apex"),
        ]

    def check_torch(self) -> str:
        import torch

        self.torch = torch
        if not torch.version.cuda:
            kind = "ROCm" if getattr(torch.version, "hip", None) else "CPU-only"
            raise Failed(f"torch {torch.__version__} is a {kind} build: it has no CUDA")
        return f"torch {torch.__version__}, CUDA {torch.version.cuda}, Python {sys.version.split()[0]}"

    def check_numpy(self) -> str:
        if not self.torch:
            self.checks.require("torch")
        if not importlib.util.find_spec("numpy"):
            raise Skipped("NumPy is not installed")
        import numpy

        try:
            self.torch.ones(1).numpy()
        except RuntimeError as error:
            raise Failed(f"this torch cannot use NumPy {numpy.__version__}: {error}") from None
        return f"tensors convert to NumPy {numpy.__version__}"

    def check_code(self) -> str:
        self.checks.require("torch")
        flags = getattr(self.torch._C, "_cuda_getArchFlags", lambda: None)()
        site = os.path.dirname(self.torch.__path__[0])
        return self.code.check(flags.split() if flags else installed_code("torch", site))

    def check_nvcc(self) -> str:
        self.checks.require("torch")
        cuda = ".".join(self.torch.version.cuda.split(".")[:2])
        from torch.utils.cpp_extension import CUDA_HOME

        variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), None)
        if not CUDA_HOME and os.path.exists(os.path.join(sys.prefix, "bin", "nvcc")):
            raise Failed("the environment has an nvcc, but torch does not find it; an empty CUDA_PATH has that effect")
        if not CUDA_HOME or (self.settings["without_nvcc"] and not variable):
            raise Skipped(f"there is no nvcc {cuda}, so CUDA extensions cannot be built")
        nvcc = os.path.join(CUDA_HOME, "bin", "nvcc")
        self.nvcc_release = nvcc_release(nvcc) or ""
        if not self.nvcc_release and not variable:
            raise Skipped(f"there is no nvcc {cuda}, so CUDA extensions cannot be built")
        if not self.nvcc_release:
            raise Failed(f"{variable} is {CUDA_HOME}, which has no working bin/nvcc")
        found = f"nvcc {self.nvcc_release} {_place(nvcc)}"
        if self.nvcc_release.split(".")[0] != cuda.split(".")[0]:
            raise Failed(
                f"{found}, does not match torch's CUDA {cuda}" + (f"; {variable} points there" if variable else "")
            )
        return found + ("" if self.nvcc_release == cuda else f"; torch's CUDA is {cuda}, which most extensions accept")

    def check_compiler(self) -> str:
        self.checks.require("nvcc")
        # torch compiles C++ with CXX, and hands CC to nvcc as its host compiler.
        compiler, for_nvcc = host_compiler("CXX", "c++"), host_compiler("CC", "gcc")
        if not compiler or not for_nvcc:
            variable = "CC" if compiler else "CXX"
            raise Failed(f"no host compiler was found ({variable} is {os.environ.get(variable) or 'not set'})")
        path, version, is_gcc = for_nvcc
        limit = self.settings["max_gcc"].get(self.nvcc_release)
        if is_gcc and limit and int(version.split(".")[0]) > limit:
            raise Failed(
                f"gcc {version} {_place(path)}, is too new: nvcc {self.nvcc_release} accepts up to gcc {limit}"
            )
        return f"{'g++' if compiler[2] else os.path.basename(compiler[0])} {compiler[1]} {_place(compiler[0])}"

    def check_extension(self) -> str:
        self.checks.require("nvcc", "g++")
        derived = ";".join(f"{arch[:-1]}.{arch[-1]}" for arch in self.code.architectures())
        with tempfile.TemporaryDirectory(dir=".") as folder:
            path = extension.build(self.torch, os.path.abspath(folder), self.settings["arch_list"] or derived)
            code = own_code(fatbins(path))
            missing = missing_from(code, self.settings)
            if missing or not code:
                raise Failed(
                    f"extensions built here hold {listed(code)}, which does not run on the {missing or 'GPU'}; "
                    "`gpuenv install` with that GPU adds it to TORCH_CUDA_ARCH_LIST"
                )
            self.launch = extension.load(self.torch, path)
        return f"compiled with setuptools for {listed(code)}, and loaded"

    def check_nvrtc(self) -> str:
        self.checks.require("torch")
        library = nvrtc.find(Path(self.torch.__path__[0]).parent, self.torch.version.cuda)
        if not library:
            raise Skipped("the environment has no NVRTC of its own")
        archs = self.code.architectures()
        for arch in archs:
            nvrtc.compile_kernel(library, arch)
        self.nvrtc_library = library
        return "compiled the test kernel for " + " ".join(f"sm_{arch}" for arch in archs)

    def check_addon(self, addon: Dict[str, Any]) -> str:
        self.checks.require("torch")
        return addons.check_addon(addon, self.settings)

    def check_gpu(self) -> str:
        self.checks.require("torch")
        if self.settings["compile_only"]:
            raise Skipped("--compile-only")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            available = self.torch.cuda.is_available()
        if available:
            return ", ".join(map(self.torch.cuda.get_device_name, range(self.torch.cuda.device_count())))
        if not self.settings["gpu_expected"]:
            raise Skipped(self.settings["why_no_gpu"])
        why = str(caught[0].message).split(". ")[0] if caught else "torch.cuda.is_available() is False"
        raise Failed(f"{self.settings['why_no_gpu']} {why}")

    def check_kernel(self) -> str:
        self.checks.require("gpu")
        if not self.launch and not self.nvrtc_library:
            raise Skipped("neither nvcc nor NVRTC has compiled it")

        def run(index: int) -> None:
            launch = self.launch
            if not launch:
                arch = self.code.architecture_for_gpu(*self.torch.cuda.get_device_capability(index))
                launch = nvrtc.launcher(nvrtc.compile_kernel(self.nvrtc_library or "", arch))
            numerics.kernel(self.torch, launch)

        return f"the {'extension' if self.launch else 'NVRTC'} kernel {numerics.on_each_gpu(self.torch, run)}"

    def check_cublas(self) -> str:
        self.checks.require("gpu")
        return "a matrix product " + numerics.on_each_gpu(self.torch, lambda _: numerics.matmul(self.torch))

    def check_cudnn(self) -> str:
        self.checks.require("gpu")
        result = numerics.on_each_gpu(self.torch, lambda _: numerics.convolution(self.torch))
        return "a convolution, forward and backward, " + result

    def check_nccl(self) -> str:
        self.checks.require("gpu")
        return numerics.all_reduce(self.torch)

    def check_apex(self) -> str:
        self.checks.require("gpu", "apex")
        return "FusedAdam, like FusedLayerNorm, " + numerics.on_each_gpu(
            self.torch, lambda _: numerics.apex(self.torch)
        )
