"""A GPU package and the verdict on it, in the terms of runtime/probe/packages/package_probe.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from gpuenv.lock.lock import Lock
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.target import Target
from gpuenv.model.names import pypi_name
from gpuenv.model.request import Policy
from gpuenv.rules.eligibility import Cause, Obstacle
from gpuenv.rules.verdict import GpuPackage
from gpuenv.tables import settings


def operation_of(name: str) -> dict[str, Any]:
    """Return a package's entry in data/operations.toml, which is empty if it has none."""
    entries = settings("operations").values()
    return next((entry for entry in entries if any(fnmatchcase(name, each) for each in entry["packages"])), {})


def _verdict(package: GpuPackage, target: Target, policy: Policy) -> dict[str, Any]:
    if not package.on_gpu:
        return {"notes": ["the CPU will do for it"]}
    if obstacle := package.first_obstacle([target], policy):
        # A forward-compatibility package gives a machine a newer CUDA than its driver's number says.
        enough = package.cuda if obstacle.cause == Cause.DRIVER_TOO_OLD else None
        return {"fault": f"{package} {obstacle.text}", "unless_cuda": str(enough or "")}
    notes = [f"it has code for the {target.gpu}"] * package.facts.has_code
    if package.as_ptx(target):
        notes = [f"the driver compiles its PTX for the {target.gpu}, so the first start is slow"]
    if unused := [library.path for library in package.unused(target)]:
        notes.append(f"it does without {', '.join(unused)} on the {target.gpu}")
    return {"notes": notes}


def package_settings(
    package: GpuPackage,
    targets: Iterable[Target],
    lock: Lock | None,
    *,
    conda: str = "",
    clash: Obstacle | None = None,
) -> dict[str, Any]:
    """Return what the probe checks of a package. `conda` is its name if it is a conda package."""
    policy, operation = lock.request.policy if lock else Policy(), operation_of(package.name)
    verdicts: dict[str, dict[str, Any]] = {}
    # Of two targets with one kind of GPU, that with the older driver decides.
    for target in sorted(targets, key=lambda target: target.cuda_driver, reverse=True):
        verdicts[str(target.capability)] = _verdict(package, target, policy)
    return {
        "name": package.name,
        "version": package.version,
        "conda": conda,
        "libraries": {
            library.path: [soname for soname in (*library.needs, *library.opens) if soname in package.sonames]
            for library in package.libraries
        },
        "sonames": package.sonames,
        "links_torch": package.links_torch,
        "locked": bool(lock and lock.find(conda or package.name)),
        "on_gpu": package.on_gpu and bool(package.facts.has_code or package.sonames),
        "clash": f"{package} {clash.text}" if clash else "",
        "verdicts": verdicts,
        **operation,
    }


def locked_package_settings(lock: Lock, targets: Sequence[Target]) -> list[dict[str, Any]]:
    """Return what the probe checks of each of a lock's GPU packages, going by the facts in the lock."""
    conda = {pypi_name(package.name): package.name for package in lock.managed_by("conda") if package.gpu}
    # NVIDIA's own wheels only declare a CUDA, and the lock knows none of their files.
    measured = (package for package in lock.gpu_packages if package.evidence != Evidence.DECLARED)
    return [package_settings(package, targets, lock, conda=conda.get(package.name, "")) for package in measured]
