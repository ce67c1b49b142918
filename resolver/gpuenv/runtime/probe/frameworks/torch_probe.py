"""The checks for torch."""

import importlib.util
import os
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional

from ...compilers import host_compiler, is_inside, nvcc_release
from ...fatbin import fatbins
from .. import addons, driver
from ..checks import Failed, Skipped, Steps
from ..machine_state import blocked_if_gpu_is_taken, blocked_if_nccl_cannot_work
from ..package_code import framework_code, listed, number, own_code, serves, why_not_run
from . import extension, numerics, nvrtc
from .framework_probe import FrameworkProbe


def _place(path: str) -> str:
    return "from the environment" if is_inside(path) else f"at {path}, outside the environment"


class TorchProbe(FrameworkProbe):
    torch: Any = None
    nvcc_release = ""
    nvrtc_library = ""
    launch: Optional[extension.Launch] = None

    def steps(self) -> Steps:
        present = [addon for addon in self.settings["addons"] if addons.is_present(addon)]
        return [
            ("torch", self.check_torch, []),
            ("numpy", self.check_numpy, []),
            ("gpu-code", self.check_code, ["torch"]),
            ("nvcc", self.check_nvcc, ["torch"]),
            ("g++", self.check_compiler, ["nvcc"]),
            ("extension", self.check_extension, ["nvcc", "g++"]),
            ("nvrtc", self.check_nvrtc, ["torch"]),
            *((addon["name"], partial(self.check_addon, addon), ["torch"]) for addon in present),
            ("gpu", self.check_gpu, ["torch"]),
            *self.cards.steps(),
            ("kernel", self.check_kernel, ["gpu"]),
            ("cublas", self.check_cublas, ["gpu"]),
            ("cudnn", self.check_cudnn, ["gpu"]),
            *(("apex-kernels", self.check_apex, ["gpu", "apex"]) for addon in present if addon["name"] == "apex"),
            # Last, because a small /dev/shm makes NCCL end the process.
            ("nccl", self.check_nccl, ["gpu"]),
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
        flags = getattr(self.torch._C, "_cuda_getArchFlags", lambda: None)()
        site = os.path.dirname(self.torch.__path__[0])
        return self.judge_code(flags.split() if flags else framework_code("torch", site))

    def check_nvcc(self) -> str:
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

    def arch_list(self) -> str:
        """Return a TORCH_CUDA_ARCH_LIST of what torch itself runs on each GPU."""
        names = set(map(self.built_for, self.capabilities()))
        for card in self.cards.used:
            # A card of this machine that torch lacks is for the kernel check to report.
            with suppress(Failed):
                names.add(self.built_for(card.capability))
        return ";".join(f"{number(name) / 10:.1f}" + "+PTX" * name.startswith("compute_") for name in sorted(names))

    def check_extension(self) -> str:
        derived = self.arch_list()
        with tempfile.TemporaryDirectory(dir=".") as folder:
            path = extension.build(self.torch, os.path.abspath(folder), self.settings["arch_list"] or derived)
            code = own_code(fatbins(path))
            if not code:
                raise Failed("an extension built here holds no GPU code")
            for target in self.settings["targets"]:
                fault = why_not_run(code, target, self.nvcc_release)
                if fault:
                    advice = "; `gpuenv install` with that GPU adds it to TORCH_CUDA_ARCH_LIST"
                    raise Failed(f"an extension built here {fault}" + ("" if serves(code, target) else advice))
            self.launch = extension.load(self.torch, path)
        return f"compiled with setuptools for {listed(code)}, and loaded"

    def compile(self, arch: str) -> bytes:
        return nvrtc.compile_kernel(self.nvrtc_library, arch)

    def check_nvrtc(self) -> str:
        self.nvrtc_library = nvrtc.find(Path(self.torch.__path__[0]).parent, self.torch.version.cuda)
        if not self.nvrtc_library:
            raise Skipped("the environment has no NVRTC of its own")
        return self.compile_for_targets()

    def check_addon(self, addon: Dict[str, Any]) -> str:
        # Some ask the GPU for its capability as they are imported.
        with blocked_if_gpu_is_taken("the GPU", None):
            return addons.check_addon(addon, self.settings)

    def find_gpus(self) -> List[str]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            available = self.torch.cuda.is_available()
            count = self.torch.cuda.device_count() if available else 0
            if count:
                return list(map(self.torch.cuda.get_device_name, range(count)))
            if not self.settings["gpu_expected"] and not available:
                raise Skipped(self.settings["why_no_gpu"])
            why = "torch.cuda.device_count() is 0" if available else "torch.cuda.is_available() is False"
            # The warning ends with CUDA's own error, after a sentence of advice.
            sentences = re.split(r"(?<=[.?]) ", str(caught[0].message)) if caught else [why]
            why = " ".join(sentences[:1] + [sentence for sentence in sentences[1:] if sentence.startswith("Error")])
            raise Failed(f"{self.settings['why_no_gpu']} {why}".strip())

    def on_each_device(self, work: Callable[[Any], None]) -> str:
        """Call the work with torch, once with each GPU as the current one."""

        def run(index: int) -> None:
            with self.torch.cuda.device(index):
                work(self.torch)

        return self.on_each_gpu(run)

    def launch_through_driver(self, x: Any, y: Any) -> None:
        """Run NVRTC's kernel between two tensors. torch has made their GPU's context current."""
        capability = self.torch.cuda.get_device_capability(self.torch.cuda.current_device())
        _, image = self.kernel_for("{}.{}".format(*capability))
        driver.launch(image, x.data_ptr(), y.data_ptr(), x.numel())

    def check_kernel(self) -> str:
        if not self.launch and self.checks.status["nvrtc"] != "passed":
            raise Skipped("neither nvcc nor NVRTC has compiled it")
        work = partial(numerics.kernel, launch=self.launch or self.launch_through_driver)
        return f"the {'extension' if self.launch else 'NVRTC'} kernel {self.on_each_device(work)}"

    def check_cublas(self) -> str:
        return "a matrix product " + self.on_each_device(numerics.matmul)

    def check_cudnn(self) -> str:
        return "a convolution, forward and backward, " + self.on_each_device(numerics.convolution)

    def check_apex(self) -> str:
        return "FusedAdam, like FusedLayerNorm, " + self.on_each_device(numerics.apex)

    def check_nccl(self) -> str:
        # NCCL does not connect MIG slices.
        count = 1 if any(" MIG " in name for name in self.gpus) else len(self.gpus)
        wsl = self.settings.get("wsl", "microsoft" in os.uname().release.lower())
        tightest = min(self.cards.used, key=lambda card: card.free_mib, default=None)
        with blocked_if_gpu_is_taken("a GPU", tightest), blocked_if_nccl_cannot_work(count, wsl, self.checks):
            return numerics.all_reduce(self.torch, count)
