"""A venv to break. Its frameworks are stand-ins, made of real ELF libraries that the real loader links.

They are laid out as PyPI's are, and have the same search paths: torch's RPATH comes before LD_LIBRARY_PATH, and the
RUNPATH of NVIDIA's libraries after it.
"""

import base64
import hashlib
import json
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.gpu.binaries import library
from tests.support.servers.world import SITE, nvcc_script
from tests.support.servers.xla_world import CONFIG, SONAMES, TENSORFLOW

TORCH_CODE = "sm_70 sm_75 sm_80 sm_86 sm_90"
TORCH_SYMBOL = "_ZN3c104WarnEv"
OTHER_TORCH_SYMBOL = "_ZN2at19UndefinedTensorImpl10_singletonE"
_LOAD = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"
_STUBS = tempfile.TemporaryDirectory(prefix="gpuenv-stubs-")


@cache
def elf(soname, *, needs=(), defines=(), uses=(), code=(), source="", path=None, runpath=False, flags=()):
    """`needs` are sonames, or pairs of a soname and a symbol version that is asked of it."""
    source += "".join(f"int {name}(void) {{ return 0; }}\n" for name in defines)
    links = []
    for need in needs:
        name, version = (need, None) if isinstance(need, str) else need
        stub = Path(_STUBS.name, f"{version}-{name}")
        stub.write_bytes(versioned(name, version) if version else elf(name))
        links.append(f"-Wl,--no-as-needed,{stub}")
        uses += ("versioned",) * bool(version)
    source += "".join(f"int {name}(void); void *use_{name} = {name};\n" for name in uses)
    search = [f"-Wl,-rpath,{path},--{'enable' if runpath else 'disable'}-new-dtags"] if path else []
    return library(*code, source=source, flags=(f"-Wl,-soname,{soname}", *links, *search, *flags))


def versioned(soname, version):
    script = Path(_STUBS.name, f"{version}.map")
    script.write_text(f"{version} {{ global: *; }};")
    return elf(soname, defines=("versioned",), flags=(f"-Wl,--version-script,{script}",))


def cudnn(number, soname="libcudnn.so.9"):
    return elf(soname, source=f"int cudnnGetVersion(void) {{ return {number}; }}", path="$ORIGIN", runpath=True)


def nccl(number, *symbols):
    return elf("libnccl.so.2", defines=symbols, source=f"int ncclGetVersion(int *v) {{ *v = {number}; return 0; }}")


def libcuda(status):
    return elf("libcuda.so.1", source=f"int cuInit(unsigned flags) {{ return {status}; }}")


def gcc_script(version):
    return f'#!/bin/sh\n[ "$1" = --version ] && echo Free Software Foundation || echo {version}\n'


def put(path, content):
    """Replace a file, and never write into it: it may be a hard link into a cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(_as_bytes(content))
    path.chmod(0o755)
    return path


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def _listed(content):
    """The hash and size of a file, as a wheel's RECORD has them."""
    data = _as_bytes(content)
    return f"sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}"


class Patient:
    def __init__(self, prefix):
        self.prefix, self.site = prefix, prefix / SITE
        self.site.mkdir(parents=True)
        (prefix / "bin").mkdir()
        (prefix / "bin/python").symlink_to(sys._base_executable)
        home = Path(sys._base_executable).parent
        (prefix / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")

    def put(self, name, content):
        return put(self.site / name, content)

    def package(self, name, version, files=(), requires=(), installer="pip"):
        stem = name.replace("-", "_")
        for old in self.site.glob(f"{stem}-*.dist-info"):
            shutil.rmtree(old)
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        rows = (f"{file},{_listed(content)}\n" for file, content in dict(files).items())
        record = {"METADATA": "\n".join(lines), "INSTALLER": installer, "RECORD": "".join(rows)}
        for file, content in (dict(files) | {f"{stem}-{version}.dist-info/{k}": v for k, v in record.items()}).items():
            self.put(file, content)

    def conda_package(self, name, version, build="0", depends=(), channel="conda-forge", files=()):
        """`files` are below site-packages."""
        record = {"channel": f"https://channels.example/{channel}/linux-64", "depends": depends}
        data = {f"{SITE}/{file}": self.put(file, content).read_bytes() for file, content in dict(files).items()}
        paths = [
            {"_path": k, "sha256": hashlib.sha256(v).hexdigest(), "size_in_bytes": len(v)} for k, v in data.items()
        ]
        record |= {"files": list(data), "paths_data": {"paths": paths}}
        put(self.prefix / f"conda-meta/{name}-{version}-{build}.json", json.dumps(record))

    def nvidia(self):
        parts = {f"libcudnn_{part}.so.9": elf(f"libcudnn_{part}.so.9") for part in ("graph", "ops", "cnn")}
        sparse = elf(
            "libcusparse.so.12",
            needs=("libnvJitLink.so.12",),
            uses=("__nvJitLinkAddData_12_4",),
            path="$ORIGIN/../../nvjitlink/lib",
            runpath=True,
        )
        wheels = {
            ("cuda_runtime", "12.4.127"): {"libcudart.so.12": elf("libcudart.so.12")},
            ("cublas", "12.4.5.8"): {"libcublas.so.12": elf("libcublas.so.12")},
            ("cudnn", "9.10.2.21"): {"libcudnn.so.9": cudnn(91002), **parts},
            ("nccl", "2.21.5"): {"libnccl.so.2": nccl(22105, "ncclMemFree")},
            ("cusparse", "12.3.1.170"): {"libcusparse.so.12": sparse},
            ("nvjitlink", "12.4.127"): {
                "libnvJitLink.so.12": elf("libnvJitLink.so.12", defines=("__nvJitLinkAddData_12_4",))
            },
        }
        for (name, version), files in wheels.items():
            self.package(f"nvidia-{name}-cu12", version, {f"nvidia/{name}/lib/{k}": v for k, v in files.items()})

    def torch(self, version="2.6.0", cuda="12.4", *, needs=(), uses=(), code=TORCH_CODE, then="", runpath=False):
        self.nvidia()
        folders = ("cuda_runtime", "cublas", "cudnn", "nccl", "cusparse")
        names = ("libcudart.so.12", "libcublas.so.12", "libcudnn.so.9", "libnccl.so.2", "libcusparse.so.12")
        kernels = elf(
            "libtorch_cuda.so",
            needs=("libc10.so", *names, *needs),
            uses=("ncclMemFree", TORCH_SYMBOL, *uses),
            code=(code,),
            path=":".join(["$ORIGIN", *(f"$ORIGIN/../../nvidia/{folder}/lib" for folder in folders)]),
            runpath=runpath,
        )
        files = {
            "torch/__init__.py": _LOAD.format("lib/libtorch_cuda.so" if cuda else "lib/libc10.so") + then,
            "torch/version.py": f"__version__ = {version!r}\ncuda: str = {cuda!r}\n",
            "torch/lib/libc10.so": elf("libc10.so", defines=(TORCH_SYMBOL,)),
        }
        (self.site / "torch/lib/libtorch_cuda.so").unlink(missing_ok=True)
        requires = ["nvidia-cudnn-cu12==9.10.2.21", "nvidia-nccl-cu12 (==2.21.5) ; platform_system == 'Linux'"]
        self.package("torch", version, files | ({"torch/lib/libtorch_cuda.so": kernels} if cuda else {}), requires)

    def extension(self, name, version="1.0", *, file=None, symbol=TORCH_SYMBOL, code=TORCH_CODE, needs=(), requires=()):
        module = name.replace("-", "_")
        compiled = elf("ext.so", needs=("libc10.so", *needs), uses=(symbol,), code=(code,))
        self.package(name, version, {f"{module}/__init__.py": "", file or f"{module}/_C.so": compiled}, requires)

    def _xla_libraries(self):
        self.nvidia()
        for name in ("cufft", "curand", "cusolver"):
            self.put(f"nvidia/{name}/lib/lib{name}.so.{SONAMES[name]}", elf(f"lib{name}.so.{SONAMES[name]}"))
        self.put("nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc", "")
        self.put("nvidia/cuda_nvcc/bin/ptxas", nvcc_script("12.4"))
        return [f"nvidia/{folder.name}/lib" for folder in sorted(self.site.glob("nvidia/*"))]

    def tensorflow(self, version="2.22.0", *, knows_wheels=True):
        folders = self._xla_libraries()
        path = ":".join(f"$ORIGIN/../{folder}" for folder in folders) if knows_wheels else "$ORIGIN"
        config = '#define TF_CUDA_VERSION "12.5.1"\n'
        config += "".join(f'#define TF_{name.upper()}_VERSION "{major}"\n' for name, major in SONAMES.items())
        files = {
            "tensorflow/__init__.py": _LOAD.format("libtensorflow_framework.so.2") + TENSORFLOW,
            "tensorflow/libtensorflow_framework.so.2": elf("libtensorflow_framework.so.2", path=path, runpath=True),
            "tensorflow/libtensorflow_cc.so.2": elf("libtensorflow_cc.so.2", code=(TORCH_CODE,)),
            CONFIG: config,
        }
        self.package("tensorflow", version, files, ["nvidia-cudnn-cu12>=9.3.0.75; extra == 'and-cuda'"])

    def jax(self, *, plugin=True):
        self.package("jax", "0.6.2", {"jax/__init__.py": ""})
        self.package("jaxlib", "0.6.2", {"jaxlib/__init__.py": ""})
        if plugin:
            path = ":".join(f"$ORIGIN/../../{folder}" for folder in self._xla_libraries())
            files = {"jax_plugins/xla_cuda12/xla_cuda_plugin.so": elf("plugin.so", code=(TORCH_CODE,), path=path)}
            self.package("jax-cuda12-plugin", "0.6.2", files, ["nvidia-cudnn-cu12>=9.8; extra == 'with-cuda'"])
