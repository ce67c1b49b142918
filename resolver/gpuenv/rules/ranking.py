"""The order of preference among eligible builds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpuenv.model.build import CONDA_FORGE, PYPI, TORCH_INDEX, Build
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.rules.eligibility import has_full_driver, knows_gpu

# Other projects' wheels are built against PyPI's.
_SOURCE_ORDER = {PYPI: 3, CONDA_FORGE: 2, TORCH_INDEX: 1}


def suits_gpus(build: Build, targets: Iterable[Target]) -> bool:
    """False for a last resort: a build whose CUDA predates a card, or that reaches it only through PTX."""
    return all(knows_gpu(build.cuda, target) and build.code.runs_on(target.capability) for target in targets)


def cuda_distance(cuda: Release, wanted: Release) -> int:
    """Any release of the same major is nearer than one of another."""
    return abs((cuda.major - wanted.major) * 100 + cuda.minor - wanted.minor)


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What speaks for or against a build, beyond what the build itself says."""

    suits_packages: tuple[bool, ...] = ()
    """For each of the other GPU packages, the most important first, whether it goes with the build."""
    has_python: bool = True
    """False for a build without CUDA that lacks the Python of the lock's other parts."""
    from_lock: int = 0
    """0 for the build of an earlier lock, 1 for another of its release, and 2 or more for any other."""
    suits_wheels: bool = True
    """False if a named wheel is compiled against the framework's wheel, and the build is not a wheel."""
    builds_addons: bool = True
    """Whether all the add-ons are known to build with it."""
    days_late: int = 0
    """How long after the project's time it was released."""
    from_project_cuda: int = 0
    has_nvcc: bool = False
    prebuilt_addons: int = 0


def ranked(builds: Iterable[Build], targets: Sequence[Target], standing_of: Callable[[Build], Standing]) -> list[Build]:
    """Return builds that run on the targets in the order of preference, best first."""

    def merit(build: Build) -> tuple[object, ...]:
        standing = standing_of(build)
        return (
            # A last resort is not taken for the sake of other packages.
            tuple(suits and suits_gpus(build, targets) for suits in standing.suits_packages),
            standing.has_python,
            -standing.from_lock,
            suits_gpus(build, targets),
            standing.suits_wheels,
            standing.builds_addons,
            -standing.days_late,
            -standing.from_project_cuda,
            build.version,
            standing.has_nvcc,
            standing.prebuilt_addons,
            all(has_full_driver(build.cuda, target) for target in targets),
            _SOURCE_ORDER.get(build.source, 0),
            build.cuda,
        )

    return sorted(builds, key=merit, reverse=True)
