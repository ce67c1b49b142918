"""The table at the top of a diagnosis: the environment, the machine, and the libraries in use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv.diagnose.environment.checks.framework import FrameworkCheck
from gpuenv.diagnose.environment.checks.gpu_packages import InstalledGpuPackage
from gpuenv.diagnose.environment.context import Context

_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST")


def _short_path(context: Context, path: Path | str) -> str:
    """Return a path relative to the environment if it is inside, and otherwise whole."""
    inside = Path(path).is_relative_to(context.prefix)
    return str(Path(path).relative_to(context.prefix)) if inside else str(path)


def _framework(context: Context, check: FrameworkCheck) -> Iterator[tuple[str, str]]:
    framework, build = check.framework, check.framework.build
    kind = f"for CUDA {build.cuda}, with {build.code or 'no GPU code found'}" if build else "without CUDA"
    kind = kind if framework.cuda_evidence else "for an unknown CUDA"
    yield framework.name, f"{framework.version or 'of unknown version'} {kind}"
    for library in check.loaded.values():
        version = f"{library.version}, " if library.version else ""
        yield f"{framework.name} {library.name}", version + _short_path(context, library.path)
    if extensions := check.extensions:
        yield f"{framework.name} extensions", ", ".join(extension.label for extension in extensions)


def overview(
    context: Context, checks: Sequence[FrameworkCheck], packages: Sequence[InstalledGpuPackage]
) -> Iterator[tuple[str, str]]:
    host, nvcc, compiler = context.machine.host, context.machine.facts.get("nvcc"), context.machine.facts.get("cxx")
    yield "Environment", f"{context.prefix} (Python {context.python})"
    traits = [host.platform, f"glibc {host.glibc}", f"driver {host.driver}" if host.driver else "no driver"]
    yield "This machine", ", ".join(traits + ["WSL"] * host.wsl + ["container"] * host.container)
    if context.machine.loads_compat:
        yield "libcuda", f"cuda-compat's, of driver {context.machine.libcuda_version}"
    yield "Examined for", "; ".join(map(str, context.targets)) or "no GPU: none is here, and none was named"
    for check in checks:
        yield from _framework(context, check)
    if others := [each.package for each in packages if not each.is_extension]:
        yield "GPU packages", ", ".join(f"{each} (CUDA {each.cuda})" if each.cuda else str(each) for each in others)
    if "torch" in context.modules:
        yield "nvcc", f"{nvcc['release']}, {_short_path(context, nvcc['path'])}" if nvcc and nvcc["release"] else "none"
        yield "C++ compiler", f"{compiler['version']}, {_short_path(context, compiler['path'])}" if compiler else "none"
    yield from ((name, context.variables[name]) for name in _VARIABLES if name in context.variables)
