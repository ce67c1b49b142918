"""The order of preference among eligible builds."""

from collections.abc import Callable, Iterable, Sequence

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


def ranked(
    builds: Iterable[Build],
    targets: Sequence[Target],
    has_nvcc: Callable[[Build], bool],
    proven: Callable[[Build], bool] = bool,
    prebuilt: Callable[[Build], int] = bool,
) -> list[Build]:
    """Best first. `proven` and `prebuilt` speak of the add-ons: are all known to build, and how many need not?"""
    return sorted(
        builds,
        key=lambda build: (
            suits_gpus(build, targets),
            proven(build),
            build.version,
            has_nvcc(build),
            prebuilt(build),
            all(has_full_driver(build.cuda, target) for target in targets),
            _SOURCE_ORDER.get(build.source, 0),
            build.cuda,
        ),
        reverse=True,
    )
