"""Holding one wheel, conda package or library against GPUs, by the rules that a solve applies to it."""

from __future__ import annotations

from dataclasses import replace

from gpuenv.binaries.package import Contents
from gpuenv.model.build import PYPI, Build
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import Target
from gpuenv.model.names import pypi_name
from gpuenv.model.request import Policy
from gpuenv.model.versions import as_version
from gpuenv.rules.eligibility import driver_obstacle, obstacles
from gpuenv.rules.inference import describe
from gpuenv.rules.libraries import counted
from gpuenv.rules.verdict import GpuPackage, Stack
from gpuenv.verify.check import Verdict

_BEST_FIRST = ("machine-code", "ptx", "none")


def as_packages(contents: Contents) -> list[GpuPackage]:
    """Return the file as a GPU package, or nothing for a framework.

    One that has a library for each CUDA is returned once for each, newest first.
    """
    if not contents.facts:
        return []
    package = GpuPackage(pypi_name(contents.name or ""), contents.version or "", contents.facts)
    if not package.has_library_for_each_cuda:
        return [package]
    cudas = {library.cuda for library in contents.facts.libraries if library.code and library.cuda}
    return [package.beside(Stack(f"CUDA {cuda}", cuda)) for cuda in sorted(cudas, reverse=True)]


def runs_by(contents: Contents, gpu: Capability) -> str:
    """Return how the libraries that count reach a GPU: by `machine-code`, by `ptx`, or `none`."""

    def worst(package: GpuPackage) -> str:
        ways = [library.code.runs_by(gpu) for library in counted(package.libraries, gpu) if library.code]
        return max(ways, key=_BEST_FIRST.index, default=contents.code.runs_by(gpu))

    return min(map(worst, as_packages(contents)), key=_BEST_FIRST.index, default=contents.code.runs_by(gpu))


def _as_build(contents: Contents, target: Target) -> Build | None:
    version = as_version(contents.version or "")
    if not (contents.framework and contents.cuda and version):
        return None
    known = describe(contents.framework, version, contents.cuda, PYPI, target.platform)
    cudnn = as_version((contents.cudnn or "").removeprefix(">=")) or known.cudnn
    return replace(known, code=contents.code, cudnn=cudnn, cudnn_is_floor=(contents.cudnn or "").startswith(">="))


def verdict_on(contents: Contents, target: Target) -> Verdict:
    """Return whether the file runs on a target. A package may still need a framework that does not."""
    label = f"{contents.name} {contents.version}" if contents.name else contents.filename
    packages, build = as_packages(contents), _as_build(contents, target)
    working = [package for package in packages if not package.obstacles(target, Policy())]
    if obstacle := driver_obstacle(target):
        return Verdict(str(target), "failed", obstacle.text, (target,))
    if build and (found := obstacles(build, target, Policy())):
        return Verdict(str(target), "failed", f"{label} {found[0].text}.", (target,))
    if obstacle := packages[-1].obstacle_beside_any_stack([target], Policy()) if packages else None:
        return Verdict(str(target), "failed", f"{label} {obstacle.text}.", (target,))
    if not build and not any(package.facts.has_code or package.sonames for package in working):
        return Verdict(str(target), "failed", f"{label} holds no GPU code.", (target,))
    ways = [f" beside CUDA {package.cuda}" for package in working[:1] if len(packages) > 1]
    ways += [" through PTX, so its first start is slow" for package in working[:1] if package.as_ptx(target)]
    return Verdict(str(target), "passed", f"{label} runs there{','.join(ways)}.", (target,))
