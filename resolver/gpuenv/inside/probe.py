"""The checks of `gpuenv verify`, run by the environment's own Python.

The argument is a JSON file. The rules of compatibility come in it as data:

    events          the file descriptor to report on
    targets         [{gpu, runs, compiles}]: each GPU with the names of the machine code it runs and the PTX it can use
    arch_list       TORCH_CUDA_ARCH_LIST to build with, or null to derive one from the targets
    addons          the compiled add-ons to look for, as addons.py takes them
    max_gcc         the newest gcc for each CUDA release
    without_nvcc    the environment was solved with no nvcc, so one that merely happens to be on PATH is passed over
    gpu_expected    the machine has a GPU, so it is a failure if torch finds none
    why_no_gpu      what to say in either case
    allow_ptx_jit, compile_only
"""

import importlib.util
import json
import os
import sys
import tempfile
import warnings
from functools import partial
from typing import Any, Callable, Collection, Dict, List, Optional, Tuple

from . import addons, extension, numerics, nvrtc
from .checks import Checks, Failed, Skipped
from .compilers import host_compiler, nvcc_release
from .coverage import listed, missing_from, number
from .fatbin import fatbins, own_code
from .layout import kernel_libraries


def _place(path: str) -> str:
    inside = os.path.realpath(path).startswith(os.path.realpath(sys.prefix) + os.sep)
    return "from the environment" if inside else f"at {path}, outside the environment"


class Probe:
    def __init__(self, settings: Dict[str, Any], checks: Checks) -> None:
        self.settings, self.checks = settings, checks
        self.torch: Any = None
        self.code: Collection[str] = ()
        self.nvcc_release = ""
        self.launch: Optional[extension.Launch] = None
        self.nvrtc_library: Optional[str] = None

    def run(self) -> None:
        present = [addon for addon in self.settings["addons"] if addons.is_present(addon)]
        steps: List[Tuple[str, Callable[[], str]]] = [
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
        for name, _ in steps:
            self.checks.emit(name=name, status="planned")
        for name, step in steps:
            self.checks.run(name, step)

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
        found = (own_code(fatbins(path)) for path in kernel_libraries("torch", os.path.dirname(self.torch.__path__[0])))
        self.code = flags.split() if flags else next(filter(None, found), ())
        if not self.settings["targets"]:
            raise Skipped(f"no GPU here, and none named with --gpu; torch holds {listed(self.code)}")
        missing = missing_from(self.code, self.settings)
        if missing:
            raise Failed(f"this torch has no machine code for the {missing}: it holds {listed(self.code)}")
        return "torch has code for the " + ", ".join(target["gpu"] for target in self.settings["targets"])

    def architecture_for(self, runs: Collection[str]) -> str:
        """One that torch itself was built for, since its compilers are sure to know it."""
        native = [number(name) for name in self.code if name.startswith("sm_") and name in runs]
        return str(max(native or [number(name) for name in self.code if name.startswith("compute_")]))

    def architectures(self) -> List[str]:
        if self.checks.status["gpu-code"] == "failed" or not self.code:
            self.checks.require("gpu-code")
        wanted = [target["runs"] for target in self.settings["targets"]] or [self.code]
        return sorted({self.architecture_for(runs) for runs in wanted}, key=int)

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
        derived = ";".join(f"{arch[:-1]}.{arch[-1]}" for arch in self.architectures())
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
        library = nvrtc.find(self.torch)
        if not library:
            raise Skipped("the environment has no NVRTC of its own")
        archs = self.architectures()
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
                major, minor = self.torch.cuda.get_device_capability(index)
                arch = self.architecture_for([f"sm_{major}{lower}" for lower in range(minor + 1)])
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


def main() -> None:
    with open(sys.argv[1]) as file:
        settings = json.load(file)
    with os.fdopen(settings["events"], "w") as events:
        os.set_inheritable(settings["events"], False)
        Probe(settings, Checks(events)).run()


if __name__ == "__main__":
    main()
