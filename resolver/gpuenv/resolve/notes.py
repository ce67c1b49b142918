"""What a user should know about a solution: why it is not newer, and where it falls short."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv.host.machine_nvcc import missing_nvcc, nvcc_of_machine
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.driver import branches
from gpuenv.model.outcome import Failure
from gpuenv.model.request import Request
from gpuenv.resolve.candidates import Candidates, is_requested, pythons_for
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.cuda_compat import at_best, known_releases, why_not_served
from gpuenv.resolve.solve.cutoff import released
from gpuenv.rules.eligibility import Obstacle, is_eligible, knows_gpu, obstacles, runs_by_jit
from gpuenv.rules.ranking import suits_gpus
from gpuenv.rules.toolkit import first_toolkit
from gpuenv.rules.verdict import Stack
from gpuenv.runtime.url_tokens import MASK, VARIABLE, is_masked

NO_COMMON_CUDNN = "has no cuDNN that supports all the GPUs"


def first_obstacle(build: Build, search: Search) -> Obstacle | None:
    targets, policy = search.context.targets, search.request.policy
    return next((found for target in targets for found in obstacles(build, target, policy)), None)


def forward_compat_hint(build: Build, search: Search) -> str:
    """Return words to add to a build's obstacle, if only a driver that cuda-compat can stand in for rules it out."""
    targets, policy = search.context.targets, search.request.policy
    if search.request.forward_compat or is_eligible(build, targets, policy):
        return ""
    return "; --forward-compat should lift that" * is_eligible(build, at_best(targets, known_releases()), policy)


def nvidia_channel_may_help(build: Build, request: Request, *, exact: bool = True) -> bool:
    """Return whether NVIDIA's channel has an nvcc for the build, and the request does not name it yet.

    That channel has nvcc from 11.3 on. Unless an add-on needs the `exact` release, that serves all CUDA 11.
    """
    return build.cuda >= ((11, 3) if exact else (11, 0)) and "nvidia" not in request.channels


def why_not_newer(lock: Lock, search: Search) -> str | None:
    """Return a clause on why the first framework is older than its newest release, or None if it is not."""
    if not (picked := lock.build_of(search.framework)):
        return None
    request, context, builds, name = search.request, search.context, search.builds, search.framework
    newer = [build for build in builds.published if build.version > picked.version and not build.version.is_prerelease]
    if not (requested := [build for build in newer if is_requested(build, request)]):
        return f"the request allows no newer {name}" if newer else None
    eligible = [build for build in requested if build in builds.eligible]
    if eligible and not any(search.attempts(eligible)):
        lack = "goes with" if name in dict(search.choice.ceilings) else "has a build for a Python that suits"
        return f"no newer {name} {lack} {_floored(lock, search)}"
    if eligible and search.choice.wheels_first and picked.is_wheel and not any(build.is_wheel for build in eligible):
        newest = max(eligible, key=lambda build: build.version)
        return f"{newest} is no wheel, and a named package is compiled against the wheels"
    suiting = [build for build in eligible if all(context.repairs.suited_by(build, context.targets, request.policy))]
    if not context.previous.distance(picked) and any(build not in search.conflicts for build in suiting):
        return "the lock has it already; --upgrade looks for newer"
    if tried := [build for build in requested if build in search.conflicts]:
        build = max(tried, key=lambda build: build.version)
        if search.conflicts[build].failure == Failure.TORCH_TOO_NEW:
            return f"{(limit := search.conflicts[build].dependencies[0])}: {limit.reason}"
        names = [other for other in search.conflicts[build].mentioned(request.names()) if other != name]
        return f"{build} does not solve{' with ' + ', '.join(names[:3]) if names else ''} (-v shows why)"
    # The GPU and the driver are the reason only if they rule out every newer build.
    running = [build for build in requested if build in builds.runnable] or requested
    build = min(running, key=lambda build: (build.version, build.cuda))
    fault = _fault_of(build, lock, search)
    day = context.last_day(request, name)
    if day and build in eligible and (not fault or (released(build, context) or day) > day):
        whose = "" if request.exclude_newer else ", the project's last change; --upgrade takes them"
        return f"later releases came after {day}{whose}"
    if not fault and build in eligible and context.project and context.project.cuda:
        return f"later releases are further from the project's CUDA {context.project.cuda}"
    text = f"{build} {fault or NO_COMMON_CUDNN}"
    text += forward_compat_hint(build, search)
    better = [b for b in builds.on_torch_index() if b.version > picked.version and suits_gpus(b, context.targets)]
    better = [b for b in better if all(context.repairs.suited_by(b, context.targets, request.policy))]
    # Where other packages hold torch back, they would hold it back there too.
    if better and not (builds.addons.recipes or search.choice.wheels_first) and len(lock.builds) == 1:
        text += f"; --torch-index should offer {better[0].version} for CUDA {better[0].cuda}"
    return text


def _fault_of(build: Build, lock: Lock, search: Search) -> str | None:
    """Return a clause on why a build that was never tried cannot be had, or ranks low."""
    if fault := first_obstacle(build, search) or search.builds.mismatch(build):
        return fault.text
    for package in lock.gpu_packages:
        if package.beside(Stack.of([build])).fault(lock.targets, lock.request.policy):
            return f"does not go with {package}, which is {package.built_for}"
    if not search.builds.addons.are_known_to_build(build):
        return f"is not known to build {', '.join(source.name for source in lock.source_builds) or 'the add-ons'}"
    if not pythons_for(build, search.request):
        return f"has no build for Python {search.request.python}"
    return None if suits_gpus(build, search.context.targets) else "has a CUDA that predates the GPU"


def _floored(lock: Lock, search: Search) -> str:
    """Return the named packages that had a say in the framework, with their locked versions."""
    names = list(dict(search.choice.floors)) or [name for name in search.asked.names() if name not in FRAMEWORKS]
    return ", ".join([f"{package.name} {package.version}" for name in names if (package := lock.find(name))][:3])


def _about_frameworks(lock: Lock, search: Search) -> Iterator[str]:
    """Say where the frameworks are not as the user may expect."""
    request = search.asked
    for build in lock.builds:
        locked = search.context.previous.version_of(build.framework)
        others = Candidates(search.request, search.context, build.framework).eligible if search.choice.floors else []
        if locked != build.version and any(other.version == locked for other in others):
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
    if not lock.cuda_compat:
        yield from why_not_served(search.context)
    yield from about_lock(lock)


def about_lock(lock: Lock) -> Iterator[str]:
    """Yield the warnings that follow from one part of a lock, however it was solved."""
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
