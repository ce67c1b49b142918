"""The checks for TensorFlow and JAX. Both open their CUDA libraries late, and use the CPU if one is missing."""

import os
import re
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any, List

from ...compilers import is_inside, nvcc_release
from ...launch import output_of
from ..checks import Failed, Skipped, Steps
from ..library_search import in_loader_cache
from ..package_code import framework_code
from . import nvrtc
from .extension import HERE, first_error
from .framework_probe import FrameworkProbe
from .numerics import compare_values
from .xla_frameworks import Jax, TensorFlow

_LOAD = "import ctypes, sys; list(map(ctypes.CDLL, sys.argv[1:]))"


class XlaProbe(FrameworkProbe):
    framework: Any = None

    def steps(self) -> Steps:
        name, gpu = self.name, self.name + "-gpu"
        # The test kernel and the cards that are left out are the same for every framework, so only the first has them.
        kernel = self.settings["with_kernel"]
        return [
            (name, self.check_import, []),
            (self.code_check, self.check_code, [name]),
            (name + "-libraries", self.check_libraries, [name]),
            (name + "-ptxas", self.check_ptxas, [name]),
            *[("compile", self.check_compile, [name])] * kernel,
            (gpu, self.check_gpu, [name]),
            *self.cards.steps() * kernel,
            *[("kernel", self.check_kernel, [gpu, "compile"])] * kernel,
            (name + "-matmul", partial(self.check_numbers, "matmul"), [gpu]),
            (name + "-convolution", partial(self.check_numbers, "convolution"), [gpu]),
        ]

    def check_import(self) -> str:
        self.framework = TensorFlow() if self.name == "tensorflow" else Jax()
        found = f"{self.name} {self.framework.module.__version__}"
        if not self.framework.has_cuda:
            raise Failed(f"{found} is a CPU-only build: it has no CUDA")
        return f"{found}, CUDA {self.framework.cuda}, Python {sys.version.split()[0]}"

    def check_code(self) -> str:
        return self.judge_code(framework_code(self.name, str(self.framework.site)))

    def search_path(self) -> List[Path]:
        """Return where the framework's own loader looks, before the machine's folders."""
        site = self.framework.site
        folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
        from_conda = any(Path(sys.prefix).glob(f"conda-meta/{self.name}-[0-9]*.json"))
        return folders + ([Path(sys.prefix, "lib")] if from_conda else sorted(site.glob("nvidia/*/lib")))

    def locate(self, soname: str) -> str:
        """Return what to give the loader for a library. Only an environment without a lock may use the machine's."""
        path = next((p for folder in self.search_path() for p in sorted(folder.glob(soname)) if p.exists()), None)
        if path and self.settings["locked"] and not is_inside(str(path)):
            raise Failed(f"{soname} would come from {path.parent}, outside the environment")
        found = str(path or "") or (not self.settings["locked"] and in_loader_cache(soname))
        if not found:
            hidden = any(p.exists() for p in Path(sys.prefix, "lib").glob(soname))
            raise Failed(soname + (" is in the environment, but not on LD_LIBRARY_PATH" if hidden else " is missing"))
        return found

    def check_libraries(self) -> str:
        sonames, faults, found = self.framework.sonames(), [], []
        if not sonames:
            raise Skipped("this build does not record which libraries it opens")
        for soname in sonames:
            try:
                found.append(self.locate(soname))
            except Failed as fault:
                faults.append(str(fault))
        # In another process, since the framework would take what is loaded here without having to find it.
        code, output = output_of([sys.executable, "-I", "-S", "-c", _LOAD, *found])
        if code:
            faults.append("a library does not load: " + output.strip().rpartition("\n")[2])
        if faults:
            raise Failed("; ".join(faults) + f". Without it, {self.name} falls back to the CPU")
        names = [os.path.basename(path) for path in found if is_inside(path)]
        others = [path for path in found if not is_inside(path)]
        sources = ((names, "environment"), (others, "machine"))
        return "; ".join(f"{' '.join(paths)} load from the {source}" for paths, source in sources if paths)

    def check_ptxas(self) -> str:
        """Check that XLA's assembler knows the GPU, since XLA compiles at run time."""
        folders = re.findall(r"xla_gpu_cuda_data_dir=(\S+)", os.environ.get("XLA_FLAGS", ""))
        folders += map(str, sorted(self.framework.site.glob("nvidia/*")))
        places = [*(os.path.join(folder, "bin") for folder in folders), os.path.join(sys.prefix, "bin")]
        ptxas = shutil.which("ptxas", path=os.pathsep.join(places))
        if not ptxas:
            raise Skipped("the environment has no ptxas, so XLA leaves its PTX to the driver")
        known = re.findall(r"sm_\d+", output_of([ptxas, "--help"])[1])
        # XLA compiles for the newest architecture that it knows and the GPU runs.
        unknown = [target for target in self.settings["targets"] if not set(target["runs"]) & set(known)]
        if unknown:
            words = f"ptxas {nvcc_release(ptxas)} cannot compile for the {', '.join(t['gpu'] for t in unknown)}"
            if self.name == "tensorflow" and self.settings["allow_ptx_jit"]:
                raise Skipped(f"{words}, so XLA leaves its PTX to the driver")
            raise Failed(words)
        return f"ptxas {nvcc_release(ptxas)} from the environment"

    def compiler(self) -> str:
        nvcc = os.path.join(sys.prefix, "bin", "nvcc")
        return nvcc if os.path.exists(nvcc) else nvrtc.find(self.framework.site, self.framework.cuda)

    def compile(self, arch: str) -> bytes:
        compiler = self.compiler()
        if not compiler.endswith("nvcc"):
            return nvrtc.compile_kernel(compiler, arch)
        kind = "-cubin" if arch.startswith("sm_") else "-ptx"
        code, log = output_of([compiler, kind, f"-arch={arch}", os.path.join(HERE, "kernel.cu"), "-o", "kernel.image"])
        if code:
            raise Failed("the test kernel does not compile: " + first_error(log))
        return Path("kernel.image").read_bytes()

    def check_compile(self) -> str:
        compiler = self.compiler()
        if not compiler:
            raise Skipped("the environment has neither nvcc nor NVRTC")
        return f"{os.path.basename(compiler)} {self.compile_for_targets()}"

    def find_gpus(self) -> Any:
        devices = self.framework.devices()
        if not devices and not self.settings["gpu_expected"]:
            raise Skipped(self.settings["why_no_gpu"])
        if not devices:
            why = f"{self.settings['why_no_gpu']} {self.name} would run on the CPU"
            raise Failed(why + (self.framework.complaint and f". It says: {self.framework.complaint}"))
        chosen_by_user = any(map(os.environ.get, ("JAX_CUDA_VISIBLE_DEVICES", "TF_MIN_GPU_MULTIPROCESSOR_COUNT")))
        if len(devices) < len(self.cards.used) and not chosen_by_user:
            raise Failed(f"{self.name} sees {len(devices)} of the {len(self.cards.used)} GPUs that CUDA offers it")
        return devices

    def check_kernel(self) -> str:
        return self.run_test_kernel(lambda capability: self.kernel_for(capability)[1])

    def check_numbers(self, operation: str) -> str:
        import numpy

        shapes = [(128, 96), (96, 64)] if operation == "matmul" else [(2, 16, 16, 8), (3, 3, 8, 8)]
        a, b = (numpy.random.randint(-4, 5, shape).astype("float32") for shape in shapes)
        if operation == "matmul":
            # The absolute value takes a kernel of the framework's own, for which TensorFlow may hold only PTX.
            expected = abs(a) @ b
        else:
            expected = sum(a[:, i : i + 14, j : j + 14] @ b[i, j] for i in range(3) for j in range(3))

        def run(index: int) -> None:
            got = numpy.asarray(self.framework.compute(self.gpus[index], operation, a, b))
            # cuDNN may pick a Winograd or FFT algorithm, which rounds.
            compare_values(f"the {operation}", got.ravel().tolist(), expected.ravel().tolist(), 1e-2)

        return f"a {operation} {self.on_each_gpu(run)}"
