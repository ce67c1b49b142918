"""Whether the builds of two frameworks can use one set of CUDA libraries."""

from collections.abc import Sequence
from dataclasses import replace

from gpuenv.model.build import Build


def can_share(a: Build, b: Build) -> bool:
    if not (a.for_gpu or b.for_gpu):
        return True
    if a.cuda_from_conda != b.cuda_from_conda or a.cuda.major != b.cuda.major:
        return False
    # Wheels pin their CUDA libraries. conda's may be of a later minor release, once sonames stopped changing.
    if a.cuda != b.cuda and (not a.cuda_from_conda or min(a.cuda, b.cuda) < (11, 1)):
        return False
    return _accepts_cudnn(a, b) or _accepts_cudnn(b, a)


def _accepts_cudnn(build: Build, other: Build) -> bool:
    if not build.cudnn or not other.cudnn:
        return True
    if build.cudnn_is_floor:
        return build.cudnn.major == other.cudnn.major and build.cudnn <= other.cudnn
    return build.cudnn == other.cudnn


def with_shared_libraries(builds: Sequence[Build]) -> Build:
    """Return the first build, with the CUDA and cuDNN that all of the builds need."""
    return replace(
        builds[0],
        cuda=max(build.cuda for build in builds),
        cudnn=max((build.cudnn for build in builds if build.cudnn), default=None),
        cudnn_is_floor=all(build.cudnn_is_floor for build in builds),
    )
