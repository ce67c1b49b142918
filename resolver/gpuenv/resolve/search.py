"""Within one Choice, try the eligible builds, best first, until one solves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends.problems import AlsoNeeded, CondaProblem, Unsatisfiable, WheelProblem, virtual_packages
from gpuenv.model.addition import Addition, with_additions, without_additions
from gpuenv.model.build import FRAMEWORKS, PYPI, Build
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Conflict, Dependency, Failure, Needs, Placeholder
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.packages.registry import BY_NAME, implied_frameworks
from gpuenv.packages.torch.companions import exact_pin, is_compiled_dependent
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.failures import DeadEnd, is_between_builds
from gpuenv.resolve.effort.open_releases import OpenReleases
from gpuenv.resolve.open_problem import implied_extras, open_problem
from gpuenv.resolve.repair.libraries import suppliers_for
from gpuenv.resolve.solve.stack import Attempt, Solved, python_spec, solve_stack
from gpuenv.resolve.solve.suiting.suited import suited
from gpuenv.rules.eligibility import driver_obstacle
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings


@dataclass(frozen=True)
class Choice:
    """What the Choose stage has settled, and the Solve stage keeps to."""

    additions: tuple[Addition, ...] = ()
    floors: tuple[tuple[str, Version], ...] = ()
    """The lowest versions of the named packages that will do."""
    ceilings: tuple[tuple[str, Version], ...] = ()
    """The newest releases of the frameworks that those versions accept."""
    pythons: tuple[Release, ...] | None = None
    """The Pythons that have those versions. None is any."""
    wheels_first: bool = False
    """Whether a named package is compiled against the framework's wheel."""

    def adding(self, addition: Addition, request: Request) -> Choice:
        """Return the choice with one more package and the framework that it needs, which replaces a default torch."""
        kept = (*(other for other in self.additions if other.kind != "default"), addition)
        return replace(self, additions=(*kept, *implied_frameworks(with_additions(request, kept))))


class Search:
    """Goes through the builds of one framework. Each is tried with the best of the others that share its CUDA."""

    def __init__(
        self,
        request: Request,
        context: Context,
        framework: str = "",
        choice: Choice | None = None,
        dead_ends: Sequence[DeadEnd] = (),
    ) -> None:
        """`dead_ends` are what the Choose stage has found for the same request."""
        self.asked, self.context = request, context
        self._named_framework, self._dead_ends = framework, dead_ends
        self._start(choice or Choice())

    def _start(self, choice: Choice) -> None:
        self.choice = choice
        self.request = with_additions(self.asked, choice.additions)
        """All that is solved: what was asked for, and the additions."""
        self.builds = Candidates(self.request, self.context, self._named_framework, wheels_first=choice.wheels_first)
        self.framework = self.builds.framework
        """The framework whose builds are tried, or an empty string if the request has none."""
        self.wheels = Availability(self.request, self.context)
        self.conflicts: dict[Build | None, Conflict] = {}
        """The first conflict of each build that has been tried. Without a framework, the key is None."""
        # For each framework, Python and source, ranges (above, up to] that the other requirements rule out.
        self._ruled_out: dict[tuple[str, Release, str], list[tuple[Version | None, Version, Conflict]]] = {}
        self._clashing: dict[tuple[Build, ...], Conflict] = {}
        """The builds that do not go together on any Python."""
        self._is_regardless_of_builds = False
        """Whether the wheels have failed in a way that no framework had a part in."""

    def as_asked(self, changed: Request) -> Request:
        """Return a variant of `request` as the user would state it, without what gpuenv added."""
        return without_additions(changed, self.asked, self.choice.additions)

    @property
    def fits_the_machines(self) -> bool:
        """Whether anything could run on the targets, whatever the other packages need."""
        return bool(self.builds.runnable) if self.framework else not any(map(driver_obstacle, self.context.targets))

    def attempts(self, builds: Sequence[Build] | None = None) -> Iterator[tuple[Build | None, Attempt]]:
        """Yield what the choice allows of these builds, by default all that are eligible, each with its attempts."""
        choice, eligible = self.choice, self.builds.eligible
        attempt = partial(Attempt, request=self.request, floors=choice.floors)
        pythons = [python for python in self.builds.pythons() if choice.pythons is None or python in choice.pythons]
        if not self.framework and self.fits_the_machines:
            yield from ((None, attempt((), python)) for python in filter(self.context.has_python, pythons))
        ceilings = dict(choice.ceilings)
        for build in eligible if builds is None else [build for build in builds if build in eligible]:
            for members, python in self.builds.combinations(build):
                if python in pythons and all(m.version <= ceilings.get(m.framework, m.version) for m in members):
                    yield build, attempt(members, python)

    def run(self, builds: Sequence[Build] | None = None) -> Solved | None:
        """Try these builds in this order, or by default all that are eligible."""
        is_default = any(addition.kind == "default" for addition in self.choice.additions)
        last_version = None
        for build, attempt in self.attempts(builds):
            if build and last_version not in (None, build.version):
                break
            outcome = self.solve(attempt)
            if isinstance(outcome, Solved):
                return suited(outcome, self.request, self.context)
            if isinstance(outcome, Needs):
                self._start(self.choice.adding(outcome.addition, self.asked))
                return self.run(builds)
            self.conflicts.setdefault(build, outcome)
            # An older torch would suit a named package only by being too old to object, and nobody asked for it.
            if build and is_default and outcome.mentioned(dict(self.choice.floors)):
                last_version = build.version
        return None

    def solve(self, attempt: Attempt) -> Solved | Needs | Conflict:
        """Make one attempt, unless it is sure to fail. Raises GaveUp once too many have failed."""
        if conflict := self._known_conflict(attempt) or self._dead_end(attempt):
            return conflict
        context = self.context
        context.progress.step(context.budget.begin(attempt, self.request))
        outcome = solve_stack(attempt, context)
        if isinstance(outcome, Conflict):
            context.budget.failures.append(outcome)
            if is_between_builds(outcome, self.request):
                self._clashing[attempt.builds] = outcome
            self._is_regardless_of_builds |= outcome.failure == Failure.WHEELS and not outcome.mentioned(FRAMEWORKS)
            # Where a conflict names some of the frameworks, the others' releases have no bearing on it.
            named = [build for build in attempt.builds if outcome.mentioned([build.framework])]
            for build in named or attempt.builds:
                self._learn(build, attempt.python, outcome)
        return outcome

    def _known_conflict(self, attempt: Attempt) -> Conflict | None:
        """Return a conflict that the tables, the index or an earlier attempt show, with no need for a solver."""
        python = attempt.python
        if attempt.builds in self._clashing:
            return self._clashing[attempt.builds]
        if repeated := next((each for each in self.conflicts.values() if self._would_recur(each, attempt)), None):
            return repeated
        applying = self.request.on(python, self.context.platform)
        for build in attempt.builds:
            for bound in BY_NAME[build.framework].bounds(build, self.request):
                if asked := _asked_beyond(bound, applying):
                    limit = Dependency(str(build), "", bound.name, str(bound.requirement.specifier), bound.reason)
                    return Conflict(failure=Failure.BOUND, package=bound.name, version=asked, dependencies=(limit,))
            for above, up_to, conflict in self._ruled_out.get((build.framework, python, build.source), ()):
                if (above is None or above < build.version) and build.version <= up_to:
                    return conflict
        if lacking := self.wheels.lacking(python, pinned_only=True):
            return Conflict(failure=Failure.WHEELS, package=name_of(lacking[0]), lacks_wheels=True)
        return None

    def _dead_end(self, attempt: Attempt) -> Conflict | None:
        """Return a conflict that the attempt's Python has with any build, which spares the attempt.

        The first attempt is always made, since a refusal tells of what became of it.
        """
        python, context = attempt.python, self.context
        if not (self.conflicts or self._is_regardless_of_builds):
            return None

        def holds(end: DeadEnd) -> bool:
            return end.holds_for(attempt.builds, python, self.request)

        if end := next(filter(holds, self._dead_ends), None):
            return end.conflict
        if not context.has_python(python):
            return Conflict(failure=Failure.CONDA, missing_from_channels=f"python {python}.*")
        if not self._is_regardless_of_builds:
            return None
        problem = self._with_floors(open_problem(self.request, python, context))
        with suppress(AlsoNeeded):
            # Where the Choose stage had an answer, the wheels are likely to solve, and a question would be wasted.
            has_answer = self.choice.floors or self.choice.pythons
            found = context.known_conflict(problem) if has_answer else context.wheels_or_conflict(problem)
            if isinstance(found, Conflict) and holds(DeadEnd(python, found)):
                return found
        return None

    def _with_floors(self, problem: WheelProblem) -> WheelProblem:
        floors = (f"{name}>={floor}" for name, floor in self.choice.floors)
        return replace(problem, constraints=(*problem.constraints, *floors))

    def _would_recur(self, conflict: Conflict, attempt: Attempt) -> bool:
        """Return whether a conflict that gpuenv found with another build, or another Python, holds for an attempt."""
        names = self.request.names()
        if any(name_of(r) in conflict.unknown and not r.marker for r in self.wheels.ordinary):
            return True
        match conflict.failure:
            case Failure.CONDA if absent := conflict.missing_from_channels:
                # A library that a package links may be on no channel at all.
                added = suppliers_for(attempt.builds, self.request.policy, self.context)
                names = [each.addition.name for each in added if each.manager == "conda"]
                return spec_name(absent) in names and not self.context.releases(spec_name(absent))
            case Failure.TORCH_TOO_NEW:
                return attempt.builds[0].version not in SpecifierSet(conflict.dependencies[0].versions)
            case Failure.SOURCE_BUILD:
                return conflict.package in names and conflict.package in settings("projects")["misnamed"]
            case Failure.SHARED_FILES:
                return conflict.names <= set(names)
            case Failure.PLACEHOLDER if conflict.placeholder != Placeholder.UNUSABLE:
                is_for_good = conflict.placeholder != Placeholder.LACKS_SOURCES
                is_pinned = bool(exact_pin(conflict.package, self.request))
                return bool(conflict.mentioned(names)) and (is_for_good or is_pinned)
        return False

    def _learn(self, build: Build, python: Release, conflict: Conflict) -> None:
        """Record which other builds would fail for the same reason. One question with the framework left open tells."""
        request = self.request
        ranges = self._ruled_out.setdefault((build.framework, python, build.source), [])
        if conflict.is_in_wheels and set(request.names()) != set(request.frameworks()):
            if not build.is_wheel:
                # On the conda route, what PyPI has of the compiled dependents does not count.
                names = [name for name in request.names() if is_compiled_dependent(name, request) or is_addon(name)]
                request = request.without_names(names)
            releases = self.open_releases(request, python, build.framework, on_pypi=build.source == PYPI)
            newest = accepted = releases.newest_accepted()
            if newest and newest > build.version:
                accepted = releases.newest_accepted(build.version)
                # A search for the nearest release goes upwards, and would fail on each one in turn.
                if not accepted and any(above is None for above, _, _ in ranges):
                    ranges.append((None, releases.last_ruled_out(build.version, newest), conflict))
            elif accepted != build.version:
                # The later releases, which may rank lower for want of an nvcc, were open to uv as well.
                ranges.append((accepted, releases.versions[-1], conflict))
        elif conflict.failure == Failure.CONDA and request.conda and not self.conda_solves(request, python):
            accepted = None
        else:
            return
        ranges.append((accepted, build.version, conflict))

    def open_releases(self, request: Request, python: Release, name: str, *, on_pypi: bool = False) -> OpenReleases:
        """Return the means to ask which releases of a framework the request's other wheels accept."""
        problem = self._with_floors(open_problem(request, python, self.context, [name]))
        problem = replace(problem, requirements=(*problem.requirements, *implied_extras(request)))
        versions = sorted({build.version for build in self.context.published(name, request)})
        return OpenReleases(name, versions, problem, on_pypi, self.context)

    def wheels_solve(self, request: Request, python: Release) -> bool:
        """Return whether the wheels solve with some release of the framework, whatever that runs on."""
        if self.framework:
            return bool(self.open_releases(request, python, self.framework).newest_accepted())
        problem = open_problem(request, python, self.context)
        return not problem.requirements or self.context.wheels_or_none(problem) is not None

    def conda_solves(self, request: Request, python: Release) -> bool:
        """Return whether the `conda:` specs solve on their own."""
        specs, context = (python_spec(python, request), *request.conda), self.context
        try:
            context.solve_conda(CondaProblem(specs, (), context.platform, virtual_packages(context.machines)))
        except Unsatisfiable:
            return False
        return True


def _asked_beyond(bound: Addition, request: Request) -> str | None:
    """Return the version or the range that a request wants of a package, if a build's bound allows none of it."""
    allowed, asked = bound.requirement.specifier, request.specifier(bound.name)
    if pin := exact_pin(bound.name, request):
        return None if allowed.contains(pin, prereleases=True) else str(pin)
    return f"{bound.name}{asked}" if (asked & allowed).is_unsatisfiable() else None
