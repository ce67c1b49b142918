"""What `gpuenv solve` says of each GPU package that is not a framework."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gpuenv.lock.lock import Lock
from gpuenv.model.codec import to_json
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.target import Target
from gpuenv.resolve.parts.solution import Solution
from gpuenv.rules.verdict import GpuPackage
from gpuenv.wording import listing


def why_not_newer(package: GpuPackage, solution: Solution) -> str | None:
    for held in solution.held_back:
        if held.name == package.name:
            return f"{held.newest} is out, but {held.reason}"
    bounds = (each for each in solution.lock.additions if each.kind == "bound" and each.name == package.name)
    return next((bound.reason for bound in bounds), None)


def gpu_packages_json(solution: Solution) -> list[dict[str, object]]:
    lock = solution.lock
    return [
        {
            "name": package.name,
            "version": package.version,
            "cuda": package.cuda and str(package.cuda),
            "torch": package.facts.torch or None,
            "evidence": package.evidence.value,
            "needs": package.sonames,
            "cpu_only": not package.on_gpu,
            "through_ptx": [to_json(target.capability) for target in _through_ptx(package, lock)],
            "why_not_newer": why_not_newer(package, solution),
        }
        for package in lock.gpu_packages
    ]


def gpu_package_rows(solution: Solution) -> Iterator[tuple[str, str]]:
    """Yield the summary's rows: one for each GPU package, and below it what else there is to know of it."""
    lock = solution.lock
    for package in sorted(lock.gpu_packages, key=lambda each: each.name not in lock.names()):
        what = f" {package.built_for}".rstrip()
        kernels = ", no GPU code of its own" * (not package.facts.has_code and package.evidence == Evidence.MEASURED)
        yield package.name, f"{package.version}{what}{kernels} ({package.evidence.value})"
        yield from (("", remark) for remark in _remarks(package, lock))
        if reason := why_not_newer(package, solution):
            yield "", f"not newer: {reason}"


def _through_ptx(package: GpuPackage, lock: Lock) -> list[Target]:
    kinds = {target.capability: target for target in lock.targets}.values()
    return [target for target in kinds if package.on_gpu and package.as_ptx(target)]


def _remarks(package: GpuPackage, lock: Lock) -> Iterator[str]:
    if not package.on_gpu:
        obstacle = replace(package, on_gpu=True).first_obstacle(lock.targets, lock.request.policy)
        yield f"CPU only: it {obstacle and obstacle.text}"
        return
    if through_ptx := _through_ptx(package, lock):
        gpus = listing([target.gpu for target in through_ptx])
        yield f"only PTX for the {gpus}: the driver compiles it, so the first start is slow"
    for target in {target.capability: target for target in lock.targets}.values():
        if unused := package.unused(target):
            yield f"does without {listing([PurePosixPath(each.path).name for each in unused], 3)} on the {target.gpu}"
    if package.clash() and package.stack:
        yield f"gets the libraries of its own CUDA, beside those of CUDA {package.stack.cuda.major}"
