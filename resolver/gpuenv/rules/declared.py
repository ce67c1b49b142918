"""Which CUDA and cuDNN a package was built for, going by its metadata."""

import re
from collections.abc import Iterable

from gpuenv.model.release import Release

_WHEEL_CUDA = re.compile(
    r"(?:nvidia[-_]cuda[-_](?:runtime|nvcc)(?:[-_]cu\d+)?|cuda[-_]toolkit)\b[^;]*?[=>~]= *(\d+\.\d+)"
)
_WHEEL_CUDNN = re.compile(r"nvidia[-_]cudnn[-_]cu\d+[^;]*?([=>~])= *(\d+(?:\.\d+)+)")
_BUILD_CUDA = re.compile(r"cu(?:da_?)?(\d+)\.?(\d)(?!\d)")
_BUILD_CUDNN = re.compile(r"cudnn(\d+(?:\.\d+)+)")
_CONDA_CUDA = re.compile(r"(?:cuda-version|cudatoolkit) +(?:>=)?(\d+\.\d+)")
_CONDA_CUDNN = re.compile(r"(?:lib)?cudnn +(?:>=)?(\d+(?:\.\d+)*)")
_FLOOR = re.compile(r">=(\d+\.\d+)")
_CONDA_PYTHON = re.compile(r"python(?:_abi)? +(?:>=)?(\d+\.\d+)")


def _first_match(pattern: re.Pattern[str], lines: Iterable[str]) -> re.Match[str] | None:
    return next(filter(None, map(pattern.match, lines)), None)


def wheel_cuda(requires: Iterable[str]) -> Release | None:
    """Return the lowest CUDA that meets a wheel's requirements on both the runtime and ptxas."""
    return max((Release.parse(match[1]) for match in map(_WHEEL_CUDA.match, requires) if match), default=None)


def wheel_cudnn(requires: Iterable[str]) -> str | None:
    """Return the cuDNN that a wheel requires: an exact version, or `>=` and the lowest one."""
    match = _first_match(_WHEEL_CUDNN, requires)
    return (match[2] if match[1] == "=" else f">={match[2]}") if match else None


def conda_cuda(build: str, depends: Iterable[str] = ()) -> Release | None:
    """Read the CUDA from a build string such as `cuda129_mkl_py313` or `py39_cu117`, or else the dependencies."""
    if match := _BUILD_CUDA.search(build):
        return Release(int(match[1]), int(match[2]))
    match = _first_match(_CONDA_CUDA, depends)
    return Release.parse(match[1]) if match else None


def lacks_cuda(variant: str) -> bool:
    """Return whether a local version or a conda build string is that of a build for the CPU or another GPU."""
    return bool(re.search("cpu|rocm|xpu", variant))


def conda_variant(build: str) -> str:
    match = _BUILD_CUDA.search(build)
    return match[0] if match else ""


def conda_cudnn(build: str, depends: Iterable[str]) -> str | None:
    """Return the exact version of a bundled cuDNN, or `>=` and the lowest that the package accepts."""
    if match := _first_match(_CONDA_CUDNN, depends):
        return f">={match[1]}"
    match = _BUILD_CUDNN.search(build)
    return match[1] if match else None


def conda_glibc(depends: Iterable[str]) -> Release | None:
    floors = (floor for line in depends if line.startswith("__glibc ") for floor in _FLOOR.findall(line))
    return max(map(Release.parse, floors), default=None)


def conda_python(depends: Iterable[str]) -> Release | None:
    """Return the CPython that a compiled package is for, or None for PyPy and for builds without the GIL."""
    lines = list(depends)
    if any(line.startswith("python_abi") and line.endswith(("t", "pp73")) for line in lines):
        return None
    match = _first_match(_CONDA_PYTHON, lines)
    return Release.parse(match[1]) if match else None
