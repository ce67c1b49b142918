"""Try the eligible builds, best first, until one solves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.compat.build import Build
from gpuenv.compat.eligibility import is_eligible
from gpuenv.compat.ranking import ranked
from gpuenv.compat.release import Release
from gpuenv.compat.tables import settings
from gpuenv.compat.target import Target
from gpuenv.frameworks.addons.recipes import is_addon, recipe_for
from gpuenv.frameworks.torch.companions import COMPANIONS, exact_pin, is_compiled_dependent, pairing
from gpuenv.lock.lock import Lock
from gpuenv.request.request import Request, name_of
from gpuenv.solve.addons import Addons
from gpuenv.solve.context import Context
from gpuenv.solve.locking import make_lock
from gpuenv.solve.problems import AddonNeeded, CondaProblem, Unsatisfiable, WheelProblem, virtual_packages
from gpuenv.solve.stack import python_spec, solve_stack
from gpuenv.solve.toolchain import has_nvcc


def pythons_for(build: Build, request: Request) -> list[Release]:
    """Best first: the newest up to the ceiling, then those above it."""
    floor, ceiling = (Release.parse(settings("python")[key]) for key in ("floor", "ceiling"))
    allowed = [python for python in build.pythons if python >= floor and request.allows_python(python)]
    return sorted(allowed, key=lambda python: (python > ceiling, abs(python.minor - ceiling.minor)))


def is_requested(build: Build, request: Request) -> bool:
    """Whether the request's own words admit the build. A pinned companion stands for its torch."""
    specifier = request.specifier("torch")
    pins = {name: pin for name in COMPANIONS if (pin := exact_pin(name, request))}
    return (
        specifier.contains(build.version, prereleases=bool(specifier.prereleases))
        and request.allows_cuda(build.cuda)
        and all(pin in pairing(name, build.version, request) for name, pin in pins.items())
    )


class Search:
    def __init__(self, request: Request, targets: Sequence[Target], context: Context) -> None:
        self.targets, self.context = targets, context
        self.published = context.published(request, targets[0].platform)
        self._start(request)

    def _start(self, request: Request) -> None:
        self.request, self.addons = request, Addons(request, self.targets, self.context)
        self.requested = [b for b in self.published if is_requested(b, request) and pythons_for(b, request)]
        self.runnable = ranked(
            (build for build in self.requested if is_eligible(build, self.targets, request.policy)),
            self.targets,
            lambda build: has_nvcc(build, self.context),
            self.addons.are_known_to_build,
            self.addons.count_prebuilt,
        )
        """Best first: the requested builds that run on the targets."""
        possible = not self.addons.beyond_the_gpu()
        self.eligible = [build for build in self.runnable if possible and not self.addons.misfit(build)]
        """Those of them that can have the add-ons."""
        self.failures: dict[Build, Unsatisfiable] = {}
        # For each Python and route, ranges (above, up to] of torch that the other requirements rule out.
        self._ruled_out: dict[tuple[Release, bool], list[tuple[Version | None, Version, Unsatisfiable]]] = {}

    def run(self, builds: Sequence[Build] | None = None) -> Lock | None:
        """Try these builds in this order, or by default all that are eligible."""
        try:
            for build in self.eligible if builds is None else [build for build in builds if build in self.eligible]:
                for python in pythons_for(build, self.request):
                    try:
                        return self._attempt(build, python)
                    except Unsatisfiable as failure:
                        self.failures.setdefault(build, failure)
        except AddonNeeded as need:
            self._start(replace(self.request, requirements=(*self.request.requirements, Requirement(need.requirement))))
            return self.run(builds)
        return None

    def _attempt(self, build: Build, python: Release) -> Lock:
        for above, up_to, failure in self._ruled_out.get((python, build.is_wheel), ()):
            if (above is None or above < build.version) and build.version <= up_to:
                raise failure
        self.context.progress.step(f"Solving {build} with Python {python}")
        try:
            stack = solve_stack(build, python, self.request, self.targets, self.context)
            return make_lock(stack, self.request, self.targets, self.context)
        except Unsatisfiable as failure:
            self._learn(build, python, failure)
            raise

    def _learn(self, build: Build, python: Release, failure: Unsatisfiable) -> None:
        """One question with torch left open saves trying every build that fails for the same reason."""
        if failure.half == "pip" and len(self.request.names()) > 1:
            # On the conda route, what PyPI has of the compiled dependents does not count.
            elsewhere = (
                r
                for r in self.request.requirements
                if is_compiled_dependent(name_of(r), self.request) or is_addon(name_of(r))
            )
            request = self.request if build.is_wheel else self.request.without(map(str, elsewhere))
            accepted = self.newest_accepted(request, python)
            if accepted and accepted > build.version:
                accepted = self.newest_accepted(request, python, build.version)
        elif failure.half == "conda" and self.request.conda and not self.conda_solves(self.request, python):
            accepted = None
        else:
            return
        self._ruled_out.setdefault((python, build.is_wheel), []).append((accepted, build.version, failure))

    def newest_accepted(self, request: Request, python: Release, up_to: Version | None = None) -> Version | None:
        """The newest torch that the other wheels accept, whatever it needs itself and whatever it runs on."""
        versions = sorted({build.version for build in self.published})
        prebuilt = tuple(
            name for name in request.names() if recipe_for(name).wheels and name not in request.from_source
        )
        problem = WheelProblem(
            requirements=(
                f"torch<={up_to or versions[-1]}",
                *(str(r) for r in request.requirements if name_of(r) != "torch"),
            ),
            python=python,
            platform=self.targets[0].platform,
            glibc=min(target.glibc for target in self.targets),
            offered=tuple(("torch", str(version)) for version in versions),
            excluded=tuple(sorted({*settings("addons"), *request.from_source, *request.folders} - set(prebuilt))),
            wheels_only=prebuilt,
        )
        try:
            return Version(self.context.solve_wheels(problem)["torch"].version)
        except Unsatisfiable:
            return None

    def conda_solves(self, request: Request, python: Release) -> bool:
        """Whether the `conda:` specs solve on their own."""
        virtual = virtual_packages(self.targets, Release(0, 0))
        specs = (python_spec(python, request), *request.conda)
        try:
            self.context.solve_conda(CondaProblem(specs, (), self.targets[0].platform, virtual))
        except Unsatisfiable:
            return False
        return True
