"""Which releases of a framework or a package would run on the log's machine, going by the shipped catalogs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.model.build import PYPI, TORCH_INDEX, Build
from gpuenv.model.gpu_facts import Evidence, GpuFacts
from gpuenv.model.machine.target import PLATFORMS, Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.model.versions import as_version, steps_from
from gpuenv.rules.catalog import catalog
from gpuenv.rules.eligibility import is_eligible
from gpuenv.rules.nvidia import library_of, plain_soname
from gpuenv.rules.verdict import GpuPackage
from gpuenv.tables import records
from gpuenv.wording import listing


def running_builds(framework: str, targets: Sequence[Target], *, torch_index: bool = False) -> list[Build]:
    """Return the builds that run on all targets, oldest first: those that `solve` can pick, or PyTorch's own."""
    platform = targets[0].platform if targets else PLATFORMS[0]
    builds = catalog(framework, Evidence.DECLARED if torch_index else Evidence.MEASURED)
    here = (build for build in builds if build.platform == platform and (build.source == TORCH_INDEX) == torch_index)
    running = (build for build in here if is_eligible(build, targets, Policy()))
    return sorted(running, key=lambda build: (build.version, build.cuda))


def is_measured_for(framework: str, targets: Sequence[Target]) -> bool:
    """Return whether the catalog has the framework for the targets' platform. If not, only `solve` can tell."""
    return not targets or any(build.platform == targets[0].platform for build in catalog(framework, Evidence.MEASURED))


def nearest(version: str, releases: Iterable[Version]) -> Version | None:
    known = set(releases)
    return min(known, key=steps_from({Version(version)}, known), default=None)


def pythons_of(framework: str, version: str) -> list[Release]:
    builds = (build for build in catalog(framework, Evidence.MEASURED) if build.source == PYPI)
    return sorted({python for build in builds if build.version == as_version(version) for python in build.pythons})


@cache
def releases_of(name: str) -> list[GpuPackage]:
    """Return the catalog's releases of a package, oldest first, each with the facts of its first file."""
    from gpuenv.model.codec import from_json

    found: dict[str, GpuPackage] = {}
    for record in records(f"packages/{name}"):
        facts = from_json(record["facts"], GpuFacts)
        for version in record["releases"]:
            found.setdefault(version, GpuPackage(name, version, facts))
    return sorted(found.values(), key=lambda release: Version(release.version))


def running_releases(name: str, targets: Sequence[Target]) -> list[GpuPackage]:
    return [each for each in releases_of(name) if not each.obstacle_beside_any_stack(targets, Policy())]


def newest_cuda(name: str) -> Release | None:
    """Return the newest CUDA that any of the catalog's releases of a package was built with."""
    return max(filter(None, (release.cuda for release in releases_of(name))), default=None)


def with_machine_code(releases: Iterable[GpuPackage], targets: Sequence[Target]) -> list[GpuPackage]:
    """Return the releases that have kernels for all targets, without the driver compiling any."""
    return [each for each in releases if each.facts.has_code and not any(map(each.as_ptx, targets))]


def built_for(releases: Iterable[GpuPackage], torch: str) -> list[GpuPackage]:
    return [each for each in releases if each.facts.torch and SpecifierSet(each.facts.torch).contains(torch)]


def span(releases: Sequence[GpuPackage]) -> str:
    """Return words such as "0.4.0 to 0.5.2"."""
    return " to ".join(dict.fromkeys([releases[0].version, releases[-1].version]))


def soname_by_release(name: str, soname: str) -> str | None:
    """Return a sentence on which releases of a package need which soname of a library, if they differ in it."""

    def needed(release: GpuPackage) -> str:
        return next((plain_soname(each) for each in release.sonames if library_of(each) == library_of(soname)), "")

    needing = filter(needed, releases_of(name))
    groups = [f"{span(list(group))} with {wanted}" for wanted, group in groupby(needing, needed)]
    return f"On PyPI, {name} pairs {listing(groups[-3:])}." if len(groups) > 1 else None
