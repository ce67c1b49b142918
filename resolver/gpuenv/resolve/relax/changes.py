"""The differences between what a project asked for and what was solved, each with its reason."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from gpuenv.model.build import Build
from gpuenv.model.names import spec_name
from gpuenv.model.request import Request
from gpuenv.project.remarks import Change
from gpuenv.project.specs.markers import allowed_pythons
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.refusals.reasons import why_none_eligible
from gpuenv.resolve.relax.least_change import Relaxed
from gpuenv.resolve.relax.pins import specifiers
from gpuenv.resolve.search import Search
from gpuenv.resolve.solve.stack import Solved, version_in
from gpuenv.wording import listing


def changes(relaxed: Relaxed) -> list[Change]:
    stack, asked, context = relaxed.stack, relaxed.search.request, relaxed.search.context
    applying = asked.on(stack.attempt.python, context.platform)
    found = [*_of_frameworks(asked, stack, context), *_of_packages(applying, relaxed)]
    return [replace(change, origin=asked.origins.get(change.name)) for change in found]


def joined_changes(moves: list[Change], earlier: list[Change]) -> list[Change]:
    """Return the moves, and then the changes from reading the files. A line that lost to one that moved follows it."""
    final = {move.name: move.after for move in moves}
    return [*moves, *(replace(each, after=final.get(each.name, each.after)) for each in earlier)]


def _of_frameworks(asked: Request, stack: Solved, context: Context) -> Iterator[Change]:
    python = stack.attempt.python
    moved = [build for build in stack.builds if not asked.specifier(build.framework).contains(build.version, True)]
    for build in moved:
        reason = _why_not(build, replace(asked, cuda=None, python=None), context)
        if build.framework == "torch" and stack.plan.source_builds and "nvcc" not in reason:
            reason += f"; {build.version} is the nearest that can build {stack.plan.source_builds[0].name}"
        before = f"{build.framework}{asked.specifier(build.framework)}"
        yield Change(build.framework, before, f"{build.framework}=={build.version}", reason)
    for build in [build for build in stack.builds if not asked.allows_cuda(build.cuda)][:1]:
        reason = f"the build of {build.framework} {build.version} that runs there is for CUDA {build.cuda}"
        reason = reason if moved else _why_not(build, replace(asked, python=None), context)
        yield Change("cuda", f"CUDA {asked.cuda}", f"CUDA {build.cuda}", reason)
    if not asked.allows_python(python):
        first = next(iter(stack.builds), None)
        wanted = sorted(filter(asked.allows_python, first.pythons if first else allowed_pythons(asked)))
        lacking = [str(r) for r in Availability(asked, context).lacking(wanted[-1])] if wanted else []
        if lacking:
            reason = f"there is no wheel of {listing(lacking, 3)} for Python {wanted[-1]}"
        else:
            reason = f"{first or 'the request'} {'does not solve on' if wanted else 'has no build for'} that Python"
        yield Change("python", f"Python {asked.python}", f"Python {python}", reason)


def _why_not(build: Build, asked: Request, context: Context) -> str:
    """Say why the framework could not stay as it was asked for."""
    name = build.framework
    alone = asked.with_specifiers({other: "" for other in specifiers(asked) if other != name})
    for request in (alone, asked):
        search = Search(request, context, name)
        if not search.builds.eligible:
            reason = why_none_eligible(search).splitlines()[-1].removesuffix(".")
            return re.sub(r"^The closest, (.*?\)), ", r"\1 ", reason).replace("There is no", "there is no")
    search = Search(alone, context, name)
    best = search.builds.eligible[0]
    conflict = None if search.run([best]) else search.conflicts.get(best)
    names = [other for other in conflict.mentioned(asked.names()) if other != name] if conflict else []
    return f"{best} does not solve with {listing(names or ['the other requirements'])} (-v shows why)"


def _of_packages(asked: Request, relaxed: Relaxed) -> Iterator[Change]:
    stack, reasons = relaxed.stack, relaxed.reasons
    solved, wanted = stack.attempt.request, specifiers(asked)
    for name in dict.fromkeys((*asked.names(), *wanted)):
        version, before = version_in(stack, name), f"{name}{wanted.get(name, '')}"
        if name in asked.names() and name not in solved.names():
            yield Change(name, before, None, reasons[name])
        elif name in reasons and version and not wanted.get(name, asked.specifier(name)).contains(version, True):
            yield Change(name, before, f"{name}=={version}", reasons[name])
    for spec in asked.conda:
        if spec not in solved.conda:
            name = spec_name(spec)
            yield Change(name, spec, f"{name} {version_in(stack, name)}", reasons[name])
