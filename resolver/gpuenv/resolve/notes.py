"""What a user should know about a solution: why it is not newer, and where it falls short."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv.host.machine_nvcc import missing_nvcc, nvcc_of_machine
from gpuenv.lock.lock import Lock
from gpuenv.model.build import Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import branches
from gpuenv.model.request import Request
from gpuenv.packages.torch.builds import expected_on_torch_index
from gpuenv.resolve.search import Search, is_requested, pythons_for
from gpuenv.rules.eligibility import Obstacle, is_eligible, knows_gpu, obstacles, runs_by_jit
from gpuenv.rules.ranking import suits_gpus
from gpuenv.rules.toolkit import first_toolkit
from gpuenv.runtime.url_tokens import MASK, VARIABLE, is_masked


def first_obstacle(build: Build, search: Search) -> Obstacle | None:
    return next((found for t in search.targets for found in obstacles(build, t, search.request.policy)), None)


def on_torch_index(search: Search) -> list[Build]:
    """The builds that `--torch-index` would add, as far as the tables know. The index is not contacted."""
    if search.framework != "torch" or search.request.torch_index or search.request.source == "conda":
        return []
    request = search.request
    return [
        build
        for build in expected_on_torch_index(search.published)
        if is_requested(build, request)
        and pythons_for(build, request)
        and is_eligible(build, search.targets, request.policy)
    ]


def nvidia_channel_may_help(build: Build, request: Request, *, exact: bool = True) -> bool:
    """NVIDIA's channel has nvcc from 11.3 on. Unless an add-on needs the `exact` release, that serves all CUDA 11."""
    return build.cuda >= ((11, 3) if exact else (11, 0)) and "nvidia" not in request.channels


def why_not_newer(lock: Lock, search: Search) -> str | None:
    picked = next(build for build in lock.builds if build.framework == search.framework)
    newer = [b for b in search.published if b.version > picked.version and not b.version.is_prerelease]
    if not newer:
        return None
    requested = [build for build in newer if is_requested(build, search.request)]
    if not requested:
        return f"the request allows no newer {picked.framework}"
    if not search.context.previous.distance(picked) and any(
        b in search.eligible and b not in search.failures for b in requested
    ):
        return "the lock has it already; --upgrade looks for newer"
    tried = [build for build in requested if build in search.failures]
    # The GPU and the driver are the reason only if they rule out every newer build.
    running = [build for build in requested if build in search.runnable] or requested
    build = max(tried, key=lambda b: b.version) if tried else min(running, key=lambda b: (b.version, b.cuda))
    if tried:
        names = [name for name in search.failures[build].mentioned(search.request.names()) if name != picked.framework]
        text = f"{build} does not solve{' with ' + ', '.join(names[:3]) if names else ''} (-v shows why)"
    elif obstacle := first_obstacle(build, search):
        text = f"{build} {obstacle.text}"
    elif mismatch := search.mismatch(build):
        text = f"{build} {mismatch.text}"
    elif not search.addons.are_known_to_build(build):
        addons = ", ".join(source.name for source in lock.source_builds)
        text = f"{build} is not known to build {addons or 'the add-ons'}"
    elif not pythons_for(build, search.request):
        text = f"{build} has no build for Python {search.request.python}"
    elif not suits_gpus(build, search.targets):
        text = f"{build} has a CUDA that predates the GPU"
    elif build in search.eligible and (day := search.request.last_day(picked.framework)):
        whose = "" if search.request.exclude_newer else ", the project's last change; --upgrade takes them"
        return f"later releases came after {day}{whose}"
    elif build in search.eligible and search.request.cuda_hint:
        return f"later releases are further from the project's CUDA {search.request.cuda_hint}"
    else:
        text = f"{build} has no cuDNN that supports all the GPUs"
    better = [b for b in on_torch_index(search) if b.version > picked.version and suits_gpus(b, search.targets)]
    # Where other packages hold torch back, they would hold it back there too.
    if better and not tried and not search.addons.recipes and len(lock.builds) == 1:
        best = max(better, key=lambda b: (b.version, b.cuda))
        text += f"; --torch-index should offer {best.version} for CUDA {best.cuda}"
    return text


def warnings(lock: Lock) -> Iterator[str]:
    for build in lock.builds:
        yield from _about_code(build, lock)
    last = branches()[-1]
    for driver in {target.driver for target in lock.targets if target.driver and target.driver.branch > last.branch}:
        yield f"Driver {driver} is newer than gpuenv's tables. It is taken to support all that driver {last} does."
    if torch := lock.build_of("torch"):
        yield from _about_extensions(torch, lock)
    if any(map(is_masked, (*lock.channels, *(package.url for package in lock.packages)))):
        yield f"The lock has {MASK} for a source's token. To install later, set {VARIABLE} to the source's whole URL."


def _about_code(build: Build, lock: Lock) -> Iterator[str]:
    basis = {Evidence.DECLARED: "declared by its recipe", Evidence.INFERRED: "inferred from its neighbours"}
    if build.evidence in basis:
        yield f"The GPU code of {build} is {basis[build.evidence]}, not measured. Install checks the real binary."
    for target in {target.capability: target for target in lock.targets}.values():
        if runs_by_jit(build, target):
            yield f"The {target.gpu} gets only PTX, which the driver compiles at first use. That can take many minutes."
        elif lock.cuda and not knows_gpu(lock.cuda, target):
            known = "predates" if first_toolkit(target.capability) else "does not know"
            yield (
                f"CUDA {lock.cuda} {known} the {target.gpu}. {build.framework}'s kernels run on it, "
                f"but code that is compiled at run time may be refused for {target.capability.sm}."
            )


def _about_extensions(build: Build, lock: Lock) -> Iterator[str]:
    for addon in lock.source_builds:
        if not addon.known and addon.version != "0":
            yield f"{addon} is untried with torch {build.version}: gpuenv knows of no build of that pair."
    if missing := missing_nvcc(lock):
        yield missing
    elif lock.nvcc is None and not nvcc_of_machine(lock):
        source = "pass --channel nvidia or " if nvidia_channel_may_help(build, lock.request) else ""
        yield (
            f"CUDA extensions cannot be built: the channels have no nvcc {build.cuda}, nor has this machine. "
            f"To build them, {source}install on a machine that has the CUDA {build.cuda} toolkit."
        )
    elif lock.nvcc and lock.nvcc != build.cuda:
        yield f"nvcc is {lock.nvcc} and torch's CUDA is {build.cuda}. Most extensions accept that; apex does not."
