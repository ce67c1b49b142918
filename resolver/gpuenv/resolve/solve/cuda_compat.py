"""`--forward-compat`: solving as if the targets had the best cuda-compat, and then locking the one that they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, dependency_map, virtual_packages
from gpuenv.errors import IncompatibleError
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.cuda_compat import (
    LIBRARIES,
    PACKAGE,
    CudaCompat,
    accepted_branches,
    why_never,
    with_cuda_compat,
)
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.rules.declared import conda_glibc
from gpuenv.rules.toolkit import toolkit

if TYPE_CHECKING:
    from gpuenv.resolve.context import Context


def known_releases() -> list[CudaCompat]:
    """Return the releases of gpuenv's table, whether or not a channel has them."""
    return [CudaCompat(cuda, toolkit(cuda).linux.full) for cuda in accepted_branches()]


def may_help(targets: Sequence[Target]) -> bool:
    """Return whether some release of the table could give one of the targets a newer driver."""
    return any(compat.serves(target) for target in targets for compat in known_releases())


def published(channels: Channels, targets: Sequence[Target]) -> list[CudaCompat]:
    """Return the channels' releases that the targets' glibc can load, oldest first, each with its newest driver."""
    platform, glibc = targets[0].platform, min(target.glibc for target in targets)
    records = channels.records(LIBRARIES, platform)
    loadable = {str(record.version) for record in records if (conda_glibc(record.depends) or glibc) <= glibc}
    found = {}
    for record in sorted(channels.records(PACKAGE, platform), key=lambda record: record.version):
        driver = dependency_map(record.depends).get(LIBRARIES, "").lstrip("=").partition(" ")[0]
        if driver in loadable:
            cuda = Release.parse(str(record.version))
            found[cuda] = CudaCompat(cuda, Driver.parse(driver))
    return list(found.values())


def at_best(targets: Sequence[Target], releases: Sequence[CudaCompat]) -> tuple[Target, ...]:
    """Return the targets with the one release that leaves the oldest of their drivers the newest."""
    choices = (with_cuda_compat(targets, compat) for compat in (None, *releases))
    return max(choices, key=lambda served: sorted(target.cuda_driver.parts for target in served))


def why_not_served(context: Context) -> Iterator[str]:
    """Yield a sentence for each target with an old driver that `--forward-compat` does nothing for."""
    # A driver that is as new as what the others get holds nothing back.
    given = (target.cuda_compat for target in context.targets if target.cuda_compat)
    enough = min(given, default=known_releases()[-1].driver)
    for target in context.targets if context.forward_compat else ():
        if target.cuda_compat or not target.driver or target.driver.meets(enough):
            continue
        if not (reason := why_never(target)):
            if not may_help([target]):
                reason = f"no {PACKAGE} that gpuenv knows for that card accepts driver branch {target.driver.parts[0]}"
            elif any(compat.serves(target) for compat in context.cuda_compats):
                reason = f"no one {PACKAGE} accepts both its driver and those of the other machines"
            else:
                reason = f"the channels have no {PACKAGE} for that card and driver, and glibc {context.glibc}"
        yield f"--forward-compat cannot help the {target}: {reason}."


def why_no_newer_release(context: Context) -> Iterator[str]:
    """Yield a sentence for each target that has a cuda-compat, and cannot have the channels' newest."""
    for target in (target for target in context.targets if target.cuda_compat):
        if reason := context.cuda_compats[-1].why_not(target):
            yield f"The {target.gpu} on driver {target.driver} cannot have the channels' newest: {reason}."


def _suffices(compat: CudaCompat | None, lock: Lock, context: Context) -> bool:
    """Return whether each target that was solved for with a newer driver gets as much as the lock needs."""
    pairs = zip(context.targets, with_cuda_compat(context.targets, compat), strict=True)
    return all(target.cuda_driver.meets(lock.driver_for_all(target)) for best, target in pairs if best.cuda_compat)


def with_needed_compat(lock: Lock, context: Context) -> Lock:
    """Return the lock with a cuda-compat if one of its targets needs that, and with each target's real libcuda.

    That of an earlier lock comes first, and then the oldest that is not older than the lock's CUDA.
    """
    if not _suffices(None, lock, context):
        kept = [Release.parse(package.version) for package in context.previous.conda if package.name == PACKAGE]
        releases = [compat for compat in context.cuda_compats if _suffices(compat, lock, context)]
        releases.sort(key=lambda compat: (compat.cuda not in kept, compat.cuda < (lock.cuda or compat.cuda)))
        if not (conda := next(filter(None, (_conda_with(compat, lock, context) for compat in releases)), None)):
            raise IncompatibleError(f"No {PACKAGE} can be installed beside the other conda packages (-v shows why).")
        packages = (*conda, *lock.managed_by("pip"))
        floors = (conda_glibc(map(" ".join, package.dependencies.items())) for package in conda)
        lock = lock.with_changes(
            packages=packages,
            chosen=tuple(sorted({*lock.platforms[0].chosen, PACKAGE})),
            glibc=max([lock.glibc, *filter(None, floors)]),
            download_size=sum(package.size or 0 for package in packages),
        )
    return replace(lock, targets=lock.as_run(lock.targets))


def _conda_with(compat: CudaCompat, lock: Lock, context: Context) -> list[Package] | None:
    """Return the lock's conda packages with cuda-compat. Only what nobody chose, such as libgcc, may move for it."""
    before = {package.sha256: package for package in lock.managed_by("conda")}
    specs = [
        f"{package.name} =={package.version} {package.build}"
        for package in before.values()
        if package.name in lock.platforms[0].chosen or package.gpu or "python" in package.dependencies
    ]
    own = (package for package in context.previous.conda if package.name in (PACKAGE, LIBRARIES))
    problem = CondaProblem(
        (*specs, f"{PACKAGE} {compat.cuda}.*"),
        (),
        context.platform,
        virtual_packages(context.targets, lock.cuda),
        (*before.values(), *own),
    )
    try:
        solved = context.solve_conda(problem)
    except Unsatisfiable:
        return None
    # The lock's own entries have the GPU facts.
    return sorted((before.get(package.sha256, package) for package in solved), key=lambda package: package.name)
