"""The parts of a fix that are about one of NVIDIA's libraries."""

from __future__ import annotations

import re

from gpuenv.diagnose.log import releases
from gpuenv.diagnose.log.fixes.advice import Advice
from gpuenv.model.release import Release
from gpuenv.rules.nvidia import FIRST_SPLIT_TOOLKIT, FIRST_WHEELS, cudas_of, library_of, soname_parts

_FIRST_ON_CONDA_FORGE = Release(9, 2)
_DLL = re.compile(r"(\w+?)64_(\d{1,3})(?:_\d)?\.dll")


class LibraryAdvice(Advice):
    @property
    def _is_notebook(self) -> bool:
        """A hosted notebook has no conda."""
        return "notebook" in self._scene.systems

    @property
    def add_cudnn(self) -> str:
        """A sentence with the command for the cuDNN that the message asks for."""
        major, _, minor = self._values.get("cudnn", "").partition(".")
        if major == "9" or (major == "8" and self._is_notebook):
            wheel = f"nvidia-cudnn-cu12>={major}.{minor},<{int(major) + 1}"
            return f"Run {self.install.pip_install([wheel])}, with your CUDA's number."
        is_on_conda = major in ("7", "8") and not self._is_notebook
        return f'Run `conda install -c conda-forge "cudnn>={major}.{minor},<{int(major) + 1}"`.' if is_on_conda else ""

    @property
    def is_alone(self) -> str | None:
        """Empty if the missing library can simply be added. An extension has to share torch's CUDA instead."""
        return None if self._owner and self._owner.framework else ""

    @property
    def missing_dll(self) -> str | None:
        return dll[0] if (dll := _DLL.search(f"{self._values['match']} {self._scene.message}".lower())) else None

    @property
    def _soname(self) -> str:
        """The first library that the message names, with a DLL's name turned into the same library's soname."""
        if dll := _DLL.search(self.missing_dll or ""):
            stem, number = dll[1].replace("cublaslt", "cublas"), dll[2]
            # cudart64_101.dll is of CUDA 10.1, and nvrtc64_120_0.dll of CUDA 12.
            return f"lib{stem}.so.{number if len(number) < 3 else f'{number[:2]}.{number[2]}'}".replace(".12.0", ".12")
        return self._values.get("library", "").partition(",")[0]

    @property
    def needs_cuda(self) -> str:
        """A sentence on which CUDA or cuDNN the missing library is of, and which releases of the package want it."""
        library, version = library_of(self._soname), soname_parts(self._soname)[1]
        if not library or not version:
            return ""
        cudas = cudas_of(self._soname)
        of = f"{library.name} {version.partition('.')[0]}".replace("cudnn", "cuDNN").replace("nccl", "NCCL")
        if cudas:
            first, end = cudas
            majors = range(first.major, end.major if end and not end.minor else first.major + 1)
            of = f"CUDA {first}" if first.major < 11 else f"CUDA {' or '.join(map(str, majors))}"
        pairs = releases.soname_by_release(self._owner.name, self._soname) if self._owner else None
        return f"It is part of {of}, and a copy from another major release does not do. {pairs or ''}"

    @property
    def add_library(self) -> str | None:
        """The command that puts the missing library into the existing environment."""
        library, version = library_of(self._soname), soname_parts(self._soname)[1].partition(".")[0]
        cudas = cudas_of(self._soname)
        if not library or not version or not (cudas or library.own_releases):
            return None
        cuda = cudas[0] if cudas else self._facts.cuda or FIRST_SPLIT_TOOLKIT
        if cuda < _FIRST_ON_CONDA_FORGE or (library.name == "cudnn" and int(version) < 7):
            return None
        if cudas and cuda < FIRST_SPLIT_TOOLKIT:
            conda = f"`conda install -c conda-forge cudatoolkit={cuda if cuda.major < 11 else 11}`"
            # NVIDIA's wheels for CUDA 11 hold the libraries of its last release.
            has_wheel = not cudas[1] or cudas[1] >= FIRST_SPLIT_TOOLKIT
            pip = self._add_wheel(library.wheel(FIRST_WHEELS)) if has_wheel else None
            if self._is_notebook:
                return pip
            return f"{conda}, or without conda {pip}" if pip and not self._scene.shows(r"conda\d?\b|/envs/") else conda
        if library.name == "cudnn" and int(version) < 8:
            return None if self._is_notebook else f"`conda install -c conda-forge cudnn={version}`"
        return self._add_wheel(library.wheel(max(cuda, FIRST_SPLIT_TOOLKIT)) + f"=={version}.*" * library.own_releases)

    @property
    def or_add_library(self) -> str:
        return f"Or add the library: {self.add_library}." if self.add_library else ""

    @property
    def or_if_compiled(self) -> str:
        """A sentence for a message that does not show whose library it is."""
        return "" if self._scene.owner else "If you compiled the module that fails, compile it again."

    def _add_wheel(self, wheel: str) -> str:
        folder = "bin" if self._is_windows else "lib"
        where = f"its {folder} folder, under site-packages/nvidia, on {self.search_path}"
        return f'`{self.pip} install "{wheel}"`, with {where}'
