"""The facts that a diagnosis starts with, and that a bug report needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv.diagnose.environment.checks.framework import Examination
from gpuenv.diagnose.environment.checks.machine import Machine
from gpuenv.diagnose.environment.subject import Subject

_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST")


def _place(subject: Subject, path: Path | str) -> str:
    """Relative to the environment, if it is inside."""
    inside = Path(path).is_relative_to(subject.prefix)
    return str(Path(path).relative_to(subject.prefix)) if inside else str(path)


def _framework(subject: Subject, examination: Examination) -> Iterator[tuple[str, str]]:
    framework, build = examination.libraries.framework, examination.files.build
    kind = f"for CUDA {build.cuda}, with {build.code or 'no GPU code found'}" if build else "without CUDA"
    kind = kind if framework.origin else "for an unknown CUDA"
    yield framework.name, f"{framework.version or 'of unknown version'} {kind}"
    for taken in examination.taken.values():
        version = f"{taken.version}, " if taken.version else ""
        yield f"{framework.name} {taken.name}", version + _place(subject, taken.path)
    if extensions := examination.files.extensions:
        names = (str(subject.packages.get(extension.package) or extension.package) for extension in extensions)
        yield f"{framework.name} extensions", ", ".join(names)


def seen(
    subject: Subject, python: str, here: Machine, examinations: Sequence[Examination]
) -> Iterator[tuple[str, str]]:
    host, nvcc, compiler = here.host, here.facts.get("nvcc"), here.facts.get("cxx")
    yield "Environment", f"{subject.prefix} (Python {python})"
    traits = [host.platform, f"glibc {host.glibc}", f"driver {host.driver}" if host.driver else "no driver"]
    yield "This machine", ", ".join(traits + ["WSL"] * host.wsl + ["container"] * host.container)
    yield "Examined for", "; ".join(map(str, subject.targets)) or "no GPU: none is here, and none was named"
    for examination in examinations:
        yield from _framework(subject, examination)
    if "torch" in subject.modules:
        yield "nvcc", f"{nvcc['release']}, {_place(subject, nvcc['path'])}" if nvcc and nvcc["release"] else "none"
        yield "C++ compiler", f"{compiler['version']}, {_place(subject, compiler['path'])}" if compiler else "none"
    yield from ((name, subject.variables[name]) for name in _VARIABLES if name in subject.variables)
