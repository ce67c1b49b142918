"""Try the eligible builds, best first, until one solves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product

from packaging.version import Version

from gpuenv.backends.problems import AlsoNeeded, CondaProblem, Unsatisfiable, WheelProblem, virtual_packages
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS, PYPI, Build
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import exact_pin, is_compiled_dependent
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.locking import make_lock
from gpuenv.resolve.solve.addons import Addons, Mismatch
from gpuenv.resolve.solve.cutoff import released
from gpuenv.resolve.solve.dating import with_date_limit
from gpuenv.resolve.solve.nvcc import has_nvcc
from gpuenv.resolve.solve.stack import Attempt, Stack, python_spec, solve_stack
from gpuenv.rules.eligibility import is_eligible
from gpuenv.rules.ranking import cuda_distance, ranked, suits_gpus
from gpuenv.rules.recipes import is_addon, recipe_for
from gpuenv.rules.sharing import can_share
from gpuenv.tables import settings


def pythons_for(build: Build, request: Request) -> list[Release]:
    """Best first: the newest up to the ceiling, then those above it."""
    floor, ceiling = (Release.parse(settings("python")[key]) for key in ("floor", "ceiling"))
    allowed = [python for python in build.pythons if python >= floor and request.allows_python(python)]
    return sorted(allowed, key=lambda python: (python > ceiling, abs(python.minor - ceiling.minor)))


def is_requested(build: Build, request: Request) -> bool:
    return BY_NAME[build.framework].admits(build, request)


class Search:
    """Goes through the builds of one framework. Each is tried with the best of the others that share its CUDA."""

    def __init__(
        self, request: Request, targets: Sequence[Target], context: Context, framework: str | None = None
    ) -> None:
        self.targets, self.context = targets, context
        self.framework = framework or request.frameworks()[0]
        self.published = context.published(self.framework, request, targets[0].platform)
        self._start(request)

    def _start(self, request: Request) -> None:
        self.request, self.addons = request, Addons(request, self.targets, self.context)
        self.wheels = Availability(request, self.targets, self.context.histories)
        self.requested = self._requested(self.published)
        self.runnable = self._runnable(self.requested)
        """Best first: the requested builds that run on the targets."""
        self._others = {
            name: self._runnable(self._requested(self.context.published(name, request, self.targets[0].platform)))
            for name in request.frameworks()
            if name != self.framework
        }
        possible = not self.addons.beyond_the_gpu()
        self.eligible = [build for build in self.runnable if possible and not self.mismatch(build)]
        """Those of them that can have the add-ons and the other frameworks."""
        self.failures: dict[Build, Unsatisfiable] = {}
        # For each framework, Python and source, ranges (above, up to] that the other requirements rule out.
        self._ruled_out: dict[tuple[str, Release, str], list[tuple[Version | None, Version, Unsatisfiable]]] = {}

    def _requested(self, builds: list[Build]) -> list[Build]:
        return [build for build in builds if is_requested(build, self.request) and pythons_for(build, self.request)]

    def _runnable(self, builds: list[Build]) -> list[Build]:
        best_first = ranked(
            (build for build in builds if is_eligible(build, self.targets, self.request.policy)),
            self.targets,
            lambda build: has_nvcc(build, self.context),
            self.addons.are_known_to_build,
            self.addons.count_prebuilt,
        )
        return sorted(best_first, key=self._distance)

    def _distance(self, build: Build) -> tuple[int, bool, bool, int, int]:
        """From an earlier lock, and from the day and the CUDA that the request leans to."""
        day, hint = self.request.last_day(build.framework), self.request.cuda_hint
        published = day and released(build, self.context)
        return (
            self.context.previous.distance(build),
            not suits_gpus(build, self.targets),
            not self.addons.are_known_to_build(build),
            max((published - day).days, 0) if published and day else 0,
            cuda_distance(build.cuda, hint) if hint else 0,
        )

    def _partners(self, build: Build, name: str) -> Iterator[Build]:
        return (
            other
            for other in self._others[name]
            if can_share(build, other) and set(build.pythons) & set(other.pythons) and not self.addons.mismatch(other)
        )

    def mismatch(self, build: Build) -> Mismatch | None:
        for name in self._others:
            if not any(self._partners(build, name)):
                return Mismatch(
                    name, f"shares its CUDA libraries and Python with no {name}{self.request.specifier(name)}"
                )
        return self.addons.mismatch(build)

    def attempts(self, build: Build) -> Iterator[Attempt]:
        """Best first: the build with each choice of partners and Python."""
        for others in product(*(list(self._partners(build, name)) for name in self._others)):
            builds = sorted((build, *others), key=lambda member: FRAMEWORKS.index(member.framework))
            if all(can_share(*pair) for pair in combinations(others, 2)):
                pythons = sorted(
                    pythons_for(build, self.request), key=lambda python: python != self.context.previous.python
                )
                for python in pythons:
                    if all(python in other.pythons for other in others):
                        yield Attempt(tuple(builds), python, self.request, self.targets)

    def run(self, builds: Sequence[Build] | None = None) -> Lock | None:
        """Try these builds in this order, or by default all that are eligible."""
        try:
            for build in self.eligible if builds is None else [build for build in builds if build in self.eligible]:
                for attempt in self.attempts(build):
                    try:
                        return make_lock(with_date_limit(self.solve(attempt), self.context), self.context)
                    except Unsatisfiable as failure:
                        self.failures.setdefault(build, failure)
                self.failures.setdefault(build, Unsatisfiable("source", f"the partners of {build} share no CUDA"))
        except AlsoNeeded as need:
            self._start(need.added_to(self.request))
            return self.run(builds)
        return None

    def solve(self, attempt: Attempt) -> Stack:
        builds, python = attempt.builds, attempt.python
        applying = self.request.on(python, builds[0].platform)
        for build in builds:
            for bound in BY_NAME[build.framework].bounds(build, self.request):
                pin = exact_pin(name_of(bound.requirement), applying)
                if pin and not bound.requirement.specifier.contains(pin, prereleases=True):
                    raise Unsatisfiable("source", f"{build} needs {bound.requirement}, not {pin}: {bound.reason}")
            for above, up_to, failure in self._ruled_out.get((build.framework, python, build.source), ()):
                if (above is None or above < build.version) and build.version <= up_to:
                    raise failure
        if not (self.request.indexes or self.request.links):
            for lacking in self.wheels.lacking(python, pinned_only=True):
                raise Unsatisfiable("pip", f"{lacking} has no usable wheels for Python {python}")
        self.context.progress.step(f"Solving {' and '.join(map(str, builds))} with Python {python}")
        try:
            return solve_stack(attempt, self.context)
        except Unsatisfiable as failure:
            for build in builds:
                self._learn(build, python, failure)
            raise

    def _learn(self, build: Build, python: Release, failure: Unsatisfiable) -> None:
        """One question with the framework left open saves trying every build that fails for the same reason."""
        request = self.request
        if failure.half == "pip" and request.names() != request.frameworks():
            if not build.is_wheel:
                # On the conda route, what PyPI has of the compiled dependents does not count.
                names = [name for name in request.names() if is_compiled_dependent(name, request) or is_addon(name)]
                request = request.without(str(r) for r in request.requirements if name_of(r) in names)
            ask = partial(self.newest_accepted, request, python, build.framework, on_pypi=build.source == PYPI)
            accepted = ask()
            if accepted and accepted > build.version:
                accepted = ask(build.version)
        elif failure.half == "conda" and request.conda and not self.conda_solves(request, python):
            accepted = None
        else:
            return
        self._ruled_out.setdefault((build.framework, python, build.source), []).append(
            (accepted, build.version, failure)
        )

    def newest_accepted(
        self, request: Request, python: Release, name: str, up_to: Version | None = None, *, on_pypi: bool = False
    ) -> Version | None:
        """The newest release that the other wheels accept, whatever it runs on.

        What it needs itself counts only with `on_pypi`, since the builds of other sources need other things.
        """
        versions = sorted({build.version for build in self.context.published(name, request, self.targets[0].platform)})
        prebuilt = tuple(n for n in request.names() if recipe_for(n).wheels and n not in request.from_source)
        passed_over = {*settings("addons"), *request.from_source, *request.folders, *FRAMEWORKS, "jaxlib"}
        problem = WheelProblem(
            requirements=(
                f"{name}<={up_to or versions[-1]}",
                *(str(r) for r in request.requirements if name_of(r) != name),
            ),
            python=python,
            platform=self.targets[0].platform,
            glibc=min(target.glibc for target in self.targets),
            offered=() if on_pypi else tuple((name, str(version)) for version in versions),
            excluded=tuple(sorted(passed_over - {name, *prebuilt})),
            wheels_only=prebuilt,
            constraints=tuple(map(str, request.constraints)),
            overrides=tuple(str(r) for r in request.overrides if name_of(r) != name),
            indexes=request.indexes,
            links=request.links,
        )
        try:
            return Version(self.context.solve_wheels(problem)[name].version)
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
