"""GPU packages for the loopback world: real ELF libraries with stand-in kernels, and empty wheels of NVIDIA's."""

import pytest

from tests.support.patient import elf

LINUX = "py3-none-manylinux1_x86_64"
EVERY_CARD = "sm_60 sm_70 sm_75 sm_80 sm_90 sm_100 sm_120"
NVIDIA_WHEELS = {
    "nvidia-cublas-cu11": "11.11.3.6",
    "nvidia-cublas-cu12": "12.9.1.4",
    "nvidia-cublas": "13.2.0.9",
    "nvidia-cuda-runtime-cu12": "12.9.79",
    "nvidia-cuda-runtime": "13.2.51",
}


def gpu_library(code=(), *, needs=(), opens=(), uses=()):
    text = "".join(f'const char *name{place} = "{soname}";\n' for place, soname in enumerate(opens))
    return elf("_C.so", needs=tuple(needs), code=(code,) if code else (), uses=tuple(uses), source=text)


@pytest.fixture
def publish(growing):
    """Publishes a release of a package with one library, which `gpu_library` makes of the other arguments."""
    for name, version in NVIDIA_WHEELS.items():
        growing.wheel(name, version, tag=LINUX, files={f"nvidia/{name}/README": ""})

    def release(name, version, code=(), *, requires=(), day="2015-01-01", files=None, **library):
        module = name.replace("-", "_")
        files = {f"{module}/__init__.py": "", **(files or {f"{module}/_cuda.so": gpu_library(code, **library)})}
        growing.wheel(name, version, requires, LINUX, day, files)

    return release
