"""What a wheel, conda package or single library holds."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from gpuenv.backends.archives import CONDA_SUFFIXES, is_wheel_metadata, local_copy, members, parse_metadata
from gpuenv.backends.index.http import Http
from gpuenv.backends.routes import route
from gpuenv.binaries.catalog import catalogued_facts, is_catalogued
from gpuenv.binaries.facts import facts_of
from gpuenv.binaries.library import LIBRARY_NAME, Library, is_elf, read_library, static_cudnn
from gpuenv.errors import InputError
from gpuenv.model.build import FRAMEWORKS, PYPI
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.names import pypi_name
from gpuenv.model.release import Release
from gpuenv.model.urls import filename_of, is_url, local_path
from gpuenv.rules.declared import conda_cuda, conda_cudnn, conda_python, wheel_cuda, wheel_cudnn
from gpuenv.runtime.layout import (
    KERNEL_LIBRARIES,
    KERNEL_LIBRARY,
    TENSORFLOW_CONFIG,
    tensorflow_setting,
    tensorflow_sonames,
)
from gpuenv.runtime.setup.contents import file_sha256

_TORCH_VERSION_FILE = re.compile(r"(^|site-packages/)torch/version\.py$")
_TORCH_CUDA = re.compile(r"^cuda\b.*= *['\"](\d+\.\d+)", re.MULTILINE)
_CUDART = re.compile(r"libcudart(?:-\w+)?\.so\.(\d+\.\d+)")
_CONDA_INDEX = "info/index.json"


@dataclass
class Contents:
    filename: str
    name: str | None = None
    version: str | None = None
    python: str | None = None
    cuda: Release | None = None
    cudnn: str | None = None
    """An exact version, or `>=` and the lowest that the package accepts."""
    requires: list[str] = field(default_factory=list)
    opens: list[str] = field(default_factory=list)
    """The CUDA libraries that it opens at run time without naming them in its ELF headers."""
    libraries: list[Library] = field(default_factory=list)
    """The libraries that hold GPU code."""
    facts: GpuFacts | None = None
    """What a solve judges it by, unless it is a framework."""

    @property
    def framework(self) -> str | None:
        """The framework that it is, or whose kernels it holds."""
        names = [library.name.rpartition("/")[2] for library in self.libraries if self.name]
        holds = (key for key, pattern in KERNEL_LIBRARIES.items() if any(re.fullmatch(pattern, name) for name in names))
        return next(holds, None) or next((name for name in FRAMEWORKS if name == pypi_name(self.name or "")), None)

    @property
    def code(self) -> GpuCode:
        """The code that decides which cards can run the package: a framework's own kernels, or else all."""
        for library in self.libraries:
            if KERNEL_LIBRARY.search(library.name):
                return library.own_code
        return GpuCode.of(name for library in self.libraries for name in library.code.names)


def inspect_package(location: str, http: Http | None = None, *, kernels_only: bool = False) -> Contents:
    """Read a path or URL. `kernels_only` passes over all libraries but those with a framework's own kernels."""
    if http is None:
        location, http = route(location)
    contents = Contents(filename_of(location))
    if not is_url(location) and not local_path(location).is_file():
        raise InputError(f"{location} is not a file.")
    if not contents.filename.endswith((".whl", *CONDA_SUFFIXES)):
        with local_copy(location, http) as path:
            if not is_elf(path):
                raise InputError(f"{location} is not a wheel, a conda package or an ELF library.")
            contents.facts = facts_of([_add_library(contents, contents.filename, path)], PYPI)
        return contents

    libraries = KERNEL_LIBRARY if kernels_only else LIBRARY_NAME

    def wanted(name: str) -> bool:
        return bool(
            name == _CONDA_INDEX
            or is_wheel_metadata(name)
            or _TORCH_VERSION_FILE.search(name)
            or name.endswith(TENSORFLOW_CONFIG)
            or libraries.search(name)
        )

    built_in, read = False, []
    for name, path in members(location, wanted, http):
        if name == _CONDA_INDEX:
            index = json.loads(path.read_bytes())
            contents.name, contents.version = index["name"], index["version"]
            contents.requires = index.get("depends", [])
            contents.python = str(conda_python(contents.requires) or "") or None
            contents.cuda = conda_cuda(index["build"], contents.requires) or contents.cuda
            contents.cudnn = conda_cudnn(index["build"], contents.requires) or contents.cudnn
        elif is_wheel_metadata(name):
            metadata = parse_metadata(path.read_bytes())
            contents.name, contents.version = metadata["Name"], metadata["Version"]
            contents.requires = metadata.get_all("Requires-Dist", [])
            interpreter = re.search(r"-cp(\d)(\d+)-", contents.filename)
            contents.python = interpreter and f"{interpreter[1]}.{interpreter[2]}"
            if not built_in:
                contents.cuda = wheel_cuda(contents.requires) or contents.cuda
            contents.cudnn = wheel_cudnn(contents.requires) or contents.cudnn
        elif _TORCH_VERSION_FILE.search(name):
            # This outranks the metadata, which a CPU wheel shares with the CUDA wheels of other platforms.
            cuda = _TORCH_CUDA.search(path.read_text(encoding="utf-8"))
            contents.cuda, built_in = cuda and Release.parse(cuda[1]), True
        elif name.endswith(TENSORFLOW_CONFIG):
            config = path.read_text(encoding="utf-8")
            cuda_text, contents.opens = tensorflow_setting(config, "CUDA"), tensorflow_sonames(config)
            contents.cuda, built_in = Release.parse(cuda_text) if cuda_text else None, True
        elif is_elf(path):
            read.append(_add_library(contents, name, path))
    if not contents.framework and not kernels_only:
        contents.facts = _catalogued(contents, location) or facts_of(read, PYPI)
    return contents


def _catalogued(contents: Contents, location: str) -> GpuFacts | None:
    """Return the catalog's facts of a local wheel, which also draw on its date for the torch that it was built for."""
    name = pypi_name(contents.name or "")
    is_known = is_catalogued(name) and not is_url(location)
    return catalogued_facts(name, file_sha256(local_path(location))) if is_known else None


def _add_library(contents: Contents, name: str, path: Path) -> Library:
    library = read_library(path, name)
    if not library.code:
        return library
    contents.libraries.append(library)
    needs = " ".join(library.needs)
    # From CUDA 11 on, the soname stays the same through a major release and says nothing of the minor.
    if not contents.cuda and (cudart := _CUDART.search(needs)) and Release.parse(cudart[1]).major < 11:
        contents.cuda = Release.parse(cudart[1])
    if re.search(KERNEL_LIBRARIES["torch"], name) and not contents.cudnn and "libcudnn" not in needs:
        contents.cudnn = static_cudnn(path)
    return library
