"""Solving a lock's parts one after the other. The first leads, and the rest take its versions where they can."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.errors import InputError
from gpuenv.host.fleet import Fleet
from gpuenv.lock.lock import Lock
from gpuenv.model.addition import Addition
from gpuenv.model.brief import Brief
from gpuenv.model.machine.target import CpuTarget
from gpuenv.model.names import EVERYTHING, pypi_name
from gpuenv.model.versions import as_version
from gpuenv.resolve.parts.cuda_only import replacement
from gpuenv.resolve.parts.projects import joined_report
from gpuenv.resolve.parts.refusals import with_alternatives
from gpuenv.resolve.parts.solution import Solution
from gpuenv.resolve.previous import PreviousLock, builds_of, locked_names
from gpuenv.resolve.refusals.refusal import Refusal

PartSolver = Callable[[Brief, CpuTarget | None, PreviousLock, Solution | None], Solution]
"""Solves for the GPUs, or for some machines without one. It is also given the solution of the first part."""


def solve_each_part(
    solve: PartSolver, brief: Brief, fleet: Fleet, previous: Lock | None, upgrade: Iterable[str], *, offers: bool = True
) -> Solution:
    """Return one solution with a part for each kind of machine in the fleet."""
    upgraded = {pypi_name(name.lower()) for name in upgrade}
    known = {EVERYTHING, *(name for part in (previous.parts if previous else ()) for name in locked_names(part))}
    if previous and EVERYTHING not in upgraded and (unknown := upgraded - known):
        raise InputError(f"--upgrade {min(unknown)}: the lock has no such package.")

    def solve_variant(changed: Brief) -> Solution:
        return solve_each_part(solve, changed, fleet, previous, upgraded, offers=False)

    solutions: list[Solution] = []
    targets: list[CpuTarget | None] = [*[None] * bool(fleet.members), *fleet.cpu_targets]
    for target, platform in zip(targets, fleet.platforms, strict=True):
        first = next(iter(solutions), None)
        own = previous and previous.part_for(platform, for_gpu=not target)
        if first:
            kept = _following(first.lock, own, previous, upgraded)
        elif previous and not own and (target or not previous.for_gpu):
            kept = _following(previous.parts[0], None, None, upgraded, is_fresh=False)
        else:
            kept = _kept(own or previous, upgraded)
        try:
            solutions.append(solve(brief, target, kept, first))
        except Refusal as refusal:
            if not (target and offers):
                raise
            raise with_alternatives(refusal, target, brief, fleet, solve_variant) from None
    return _joined(solutions)


def _kept(part: Lock | None, upgraded: set[str]) -> PreviousLock:
    """Return what stays of one part, which need not have every package that is upgraded."""
    names = upgraded | {other for name in upgraded if (other := replacement(name))}
    return PreviousLock.of(part, names & {EVERYTHING, *locked_names(part)} if part else upgraded)


def _versions(part: Lock) -> dict[str, str]:
    """Return a part's versions by PyPI name, each also under the name of the package that stands in on a CPU."""
    versions = {name: version.partition("+")[0] for name, version in part.platforms[0].versions.items()}
    return {other: versions[name] for name in versions if (other := replacement(name))} | versions


def _following(
    first: Lock, own: Lock | None, previous: Lock | None, upgraded: set[str], *, is_fresh: bool = True
) -> PreviousLock:
    """Return what a part keeps: its `own` earlier files, but for the packages that have moved in the `first` part.

    Unless the first part `is_fresh`, it is an earlier lock's, and does not speak for what is upgraded.
    """
    kept, leading = _kept(own, upgraded), PreviousLock.of(first) if is_fresh else _kept(first, upgraded)
    earlier = previous and previous.part_for(first.platform, for_gpu=first.for_gpu)
    before = _versions(earlier) if earlier and own else {}
    has = {*kept.wheels, *(pypi_name(package.name) for package in kept.conda), *(b.framework for b in kept.builds)}
    shared = {
        name: version
        for name, version in _versions(first).items()
        if (name not in has or before.get(name) != version) and leading.upgraded.isdisjoint((name, EVERYTHING))
    }
    builds = {build.framework: build for build in kept.builds}
    builds |= {build.framework: build for build in builds_of(first) if build.framework in shared}
    conda = [package for package in kept.conda if pypi_name(package.name) not in shared]
    conda += [package for package in leading.conda if pypi_name(package.name) in shared and not package.gpu]
    # A conda package that is no Python package may have the name of an unrelated wheel.
    of_conda = {pypi_name(p.name) for p in first.managed_by("conda") if "python" not in p.dependencies}
    of_conda -= {package.name for package in first.managed_by("pip")}
    wheels = {name: version for name, version in shared.items() if name not in of_conda}
    return replace(
        kept,
        builds=tuple(builds.values()),
        python=first.python if "python" in shared else kept.python,
        conda=tuple(conda),
        wheels=kept.wheels | {name: version for name, version in wheels.items() if as_version(version)},
        hashes=kept.hashes | leading.hashes,
        commits=kept.commits | leading.commits,
        needed_frameworks={},
        upgraded=kept.upgraded | leading.upgraded,
        shared={name: version for name, version in shared.items() if name not in builds},
        other_part=first if is_fresh else None,
    )


def _joined(solutions: Sequence[Solution]) -> Solution:
    first, parts = solutions[0], [solutions[0].lock]
    for lock in (solution.lock for solution in solutions[1:]):
        # The lock has one request, and a project may have lines for another platform alone.
        own = [name for name in lock.request.names() if name not in first.lock.request.names()]
        added = [Addition(Requirement(name), f"the project asks for it on {lock.platform}") for name in own]
        parts.append(lock.with_changes(additions=(*lock.additions, *added)))
    return replace(first, lock=Lock.of_parts(parts), account=joined_report(solutions))
