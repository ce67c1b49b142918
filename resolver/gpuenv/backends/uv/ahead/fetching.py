"""A run of uv whose only use is the pages and the metadata that it leaves in its cache."""

from __future__ import annotations

from contextlib import AbstractContextManager

from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import WheelProblem
from gpuenv.backends.uv.resolving import machine_options
from gpuenv.backends.uv.running import Uv


def fetching(problem: WheelProblem, http: Http) -> AbstractContextManager[object]:
    """Have uv work on a problem's requirements until the block is left. It builds nothing, and nobody hears it."""
    arguments = ["pip", "compile", "-", "--no-sources", *machine_options(problem)]
    settings = {"constraint-dependencies": list(problem.constraints), "exclude-dependencies": list(problem.excluded)}
    return Uv(arguments, http, "\n".join(problem.requirements), may_build=False, settings=settings).started()
