"""What a user should know about a solution: why it is not newer, and where it falls short."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv.host.machine_nvcc import missing_nvcc, nvcc_of_machine
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import branches
from gpuenv.model.request import Request
from gpuenv.packages.torch.builds import expected_on_torch_index
from gpuenv.resolve.candidates import is_requested, pythons_for
from gpuenv.resolve.search import Search
from gpuenv.rules.eligibility import Obstacle, is_eligible, knows_gpu, obstacles, runs_by_jit
from gpuenv.rules.ranking import suits_gpus
from gpuenv.rules.toolkit import first_toolkit
from gpuenv.runtime.url_tokens import MASK, VARIABLE, is_masked


def first_obstacle(build: Build, search: Search) -> Obstacle | None:
    return next((found for t in search.context.targets for found in obstacles(build, t, search.request.policy)), None)


def on_torch_index(search: Search) -> list[Build]:
    """The builds that `--torch-index` would add, as far as the tables know. The index is not contacted."""
    if search.framework != "torch" or search.request.torch_index or search.request.source == "conda":
        return []
    request = search.request
    return [
        build
        for build in expected_on_torch_index(search.builds.published)
        if is_requested(build, request)
        and pythons_for(build, request)
        and is_eligible(build, search.context.targets, request.policy)
    ]


def nvidia_channel_may_help(build: Build, request: Request, *, exact: bool = True) -> bool:
    """NVIDIA's channel has nvcc from 11.3 on. Unless an add-on needs the `exact` release, that serves all CUDA 11."""
    return build.cuda >= ((11, 3) if exact else (11, 0)) and "nvidia" not in request.channels


def why_not_newer(lock: Lock, search: Search) -> str | None:
    if not (picked := lock.build_of(search.framework)):
        return None
    newer = [b for b in search.builds.published if b.version > picked.version and not b.version.is_prerelease]
    if not newer:
        return None
    requested = [build for build in newer if is_requested(build, search.request)]
    if not requested:
        return f"the request allows no newer {picked.framework}"
    eligible = [build for build in requested if build in search.builds.eligible]
    if eligible and not any(search.attempts(eligible)):
        return _held_by_named_packages(picked, lock, search)
    if eligible and search.choice.wheels_first and picked.is_wheel and not any(build.is_wheel for build in eligible):
        return (
            f"{max(eligible, key=lambda b: b.version)} is no wheel, and a named package is compiled against the wheels"
        )
    if not search.context.previous.distance(picked) and any(
        b in search.builds.eligible and b not in search.conflicts for b in requested
    ):
        return "the lock has it already; --upgrade looks for newer"
    tried = [build for build in requested if build in search.conflicts]
    # The GPU and the driver are the reason only if they rule out every newer build.
    running = [build for build in requested if build in search.builds.runnable] or requested
    build = max(tried, key=lambda b: b.version) if tried else min(running, key=lambda b: (b.version, b.cuda))
    if tried:
        names = [name for name in search.conflicts[build].mentioned(search.request.names()) if name != picked.framework]
        text = f"{build} does not solve{' with ' + ', '.join(names[:3]) if names else ''} (-v shows why)"
    elif obstacle := first_obstacle(build, search):
        text = f"{build} {obstacle.text}"
    elif mismatch := search.builds.mismatch(build):
        text = f"{build} {mismatch.text}"
    elif not search.builds.addons.are_known_to_build(build):
        addons = ", ".join(source.name for source in lock.source_builds)
        text = f"{build} is not known to build {addons or 'the add-ons'}"
    elif not pythons_for(build, search.request):
        text = f"{build} has no build for Python {search.request.python}"
    elif not suits_gpus(build, search.context.targets):
        text = f"{build} has a CUDA that predates the GPU"
    elif build in search.builds.eligible and (day := search.context.last_day(search.request, picked.framework)):
        whose = "" if search.request.exclude_newer else ", the project's last change; --upgrade takes them"
        return f"later releases came after {day}{whose}"
    elif build in search.builds.eligible and (project := search.context.project) and project.cuda:
        return f"later releases are further from the project's CUDA {project.cuda}"
    else:
        text = f"{build} has no cuDNN that supports all the GPUs"
    better = [b for b in on_torch_index(search) if b.version > picked.version and suits_gpus(b, search.context.targets)]
    # Where other packages hold torch back, they would hold it back there too.
    if better and not (tried or search.builds.addons.recipes or search.choice.wheels_first) and len(lock.builds) == 1:
        best = max(better, key=lambda b: (b.version, b.cuda))
        text += f"; --torch-index should offer {best.version} for CUDA {best.cuda}"
    return text


def _floored(lock: Lock, search: Search) -> str:
    """Return the named packages that had a say in the framework, with their locked versions."""
    names = list(dict(search.choice.floors)) or [name for name in search.asked.names() if name not in FRAMEWORKS]
    return ", ".join([f"{package.name} {package.version}" for name in names if (package := lock.find(name))][:3])


def _held_by_named_packages(picked: Build, lock: Lock, search: Search) -> str:
    if picked.framework in dict(search.choice.ceilings):
        return f"no newer {picked.framework} goes with {_floored(lock, search)}"
    return f"no newer {picked.framework} has a build for a Python that suits {_floored(lock, search)}"


def _about_frameworks(lock: Lock, search: Search) -> Iterator[str]:
    """Say where the frameworks are not as the user may expect."""
    request = search.asked
    for build in lock.builds:
        locked = search.context.previous.version_of(build.framework)
        stays_eligible = any(other.version == locked for other in search.builds.eligible)
        if locked != build.version and stays_eligible and search.choice.floors:
            yield f"{build.framework} moves from {locked} to {build.version}, for the sake of {_floored(lock, search)}."
    if request.no_torch and lock.build_of("torch"):
        reason = next((each.reason for each in lock.additions if each.name == "torch"), "the request names it")
        yield f"torch is locked despite --no-torch, as {reason}."
    if not lock.builds and not request.no_torch:
        yield (
            "torch was not added, as no build that runs on the GPU goes with these releases. "
            "Name torch to have it anyway, or pass --no-torch."
        )
    if request.cuda and not lock.cuda:
        yield f"--cuda {request.cuda} has no effect: the lock has no framework, and no conda package that needs CUDA."


def warnings(lock: Lock, search: Search) -> Iterator[str]:
    yield from _about_frameworks(lock, search)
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
