"""The wheels of a request as a question to uv, before any build of a framework has been chosen."""

from __future__ import annotations

from collections.abc import Collection

from gpuenv.backends.problems import WheelProblem
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.model.versions import pin_of
from gpuenv.resolve.context import Context
from gpuenv.rules.eligibility import knows_gpu
from gpuenv.rules.recipes import recipe_for
from gpuenv.rules.toolkit import toolkits
from gpuenv.tables import settings


def open_problem(request: Request, python: Release, context: Context, left_open: Collection[str] = ()) -> WheelProblem:
    """Return the request less its requirements on the frameworks that are `left_open`.

    uv passes over the other frameworks and whatever gpuenv compiles, since their metadata is not on the index.
    """
    # An add-on that was not named matters once some of its wheels are ruled out, since others may pin it.
    names = dict.fromkeys((*request.names(), *context.repairs.exclusions))
    prebuilt = tuple(name for name in names if recipe_for(name).wheels and not request.must_compile(name))
    passed_over = {*settings("addons"), *request.from_source, *request.folders, *FRAMEWORKS, "jaxlib"}
    pinned = [name for name in request.names() if name in request.origins and pin_of(request.specifier(name))]
    return WheelProblem(
        requirements=tuple(str(r) for r in request.requirements if name_of(r) not in left_open),
        python=python,
        platform=context.platform,
        glibc=context.glibc,
        excluded=tuple(sorted(passed_over - {*left_open, *prebuilt})),
        stand_ins=_for_the_cpu(request),
        proven=tuple(
            name for name in pinned if any(name in each for each in settings("families")["stands_in"].values())
        ),
        wheels_only=prebuilt,
        as_published=request.no_gpu_check,
        cudas=() if context.cpu else usable_cudas(context),
        constraints=tuple(map(str, request.constraints)),
        overrides=tuple(str(r) for r in request.overrides if name_of(r) not in left_open),
        indexes=request.indexes,
        links=request.links,
    )


def implied_extras(request: Request) -> list[str]:
    """Return the extras under which some of the named packages state the torch that they need."""
    extras = settings("torch")["implied_extras"]
    names = [name for name in request.names() if name in extras and not pin_of(request.specifier(name))]
    return [f"{name}[{extras[name]}]" for name in names] if request.frameworks() == ["torch"] else []


def _for_the_cpu(request: Request) -> tuple[tuple[str, str], ...]:
    """Return tensorflow-cpu as the stand-in for TensorFlow, if a project names it beside another framework.

    Such a project only loads its data with TensorFlow, and leaves the GPU to the other one.
    """
    named = [name for name in request.frameworks() if name in request.origins]
    is_meant = named and "tensorflow" not in request.names() and "tensorflow-cpu" in request.names()
    return (("tensorflow", "tensorflow-cpu"),) if is_meant else ()


def usable_cudas(context: Context) -> tuple[Release, ...]:
    """Return the newest CUDA of each major release that knows the cards and runs on their drivers, newest first."""
    newest = {
        known.cuda.major: known.cuda
        for known in toolkits()
        if all(
            knows_gpu(known.cuda, target) and target.cuda_driver.meets(known.drivers(wsl=target.wsl).floor)
            for target in context.targets
        )
    }
    return tuple(sorted(newest.values(), reverse=True))
