"""For one choice of builds and Python: keep every pin that can stay, and move the rest as little as possible."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from rattler import Version as CondaVersion
from rattler import VersionSpec

from gpuenv.model.build import Build
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.outcome import Conflict, Failure, Needs
from gpuenv.model.release import Release
from gpuenv.model.request import Request, altered, name_of
from gpuenv.model.versions import lower_bounds, pin_of, versions_named
from gpuenv.packages.registry import BY_NAME
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.project_lines import BUILD_BY_HAND
from gpuenv.resolve.refusals.placeholders import about_placeholder
from gpuenv.resolve.refusals.reasons import describe
from gpuenv.resolve.solve.stack import Attempt, Solved, python_packages, solve_stack, version_in
from gpuenv.wording import listing

_SERIES_TRIED = 6
_PAIRS_BEFORE_A_SURVEY = 2
"""When so many pairs of pins have clashed, each in a solve of its own, all the others are looked for at once."""


def specifiers(request: Request) -> dict[str, SpecifierSet]:
    """Return the versions that the request allows of each wheel that it limits."""
    limited = {name: request.specifier(name) for name in request.names()}
    limited |= {name_of(constraint): constraint.specifier for constraint in request.constraints}
    return {name: specifier for name, specifier in limited.items() if specifier}


def limited_names(request: Request) -> list[str]:
    """Return the names of the wheels and conda packages whose versions the request limits."""
    return [*specifiers(request), *(spec_name(spec) for spec in request.conda if spec != spec_name(spec))]


def unpinned(request: Request, names: Collection[str]) -> Request:
    """Return the request with nothing asked of these wheels' and conda packages' versions but their lower bounds."""

    def freed(requirements: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        loose = (altered(r, specifier=lower_bounds(r.specifier)) if name_of(r) in names else r for r in requirements)
        return tuple(dict.fromkeys(loose))

    return replace(
        request,
        requirements=freed(request.requirements),
        constraints=freed(request.constraints),
        overrides=freed(request.overrides),
        conda=tuple(_conda_lower_bound(spec) if spec_name(spec) in names else spec for spec in request.conda),
    )


def _conda_lower_bound(spec: str) -> str:
    bounds = [] if "|" in spec else re.findall(r">=?[\w.]+", spec)
    return f"{spec_name(spec)} {','.join(bounds)}".strip()


def built_for(build: Build) -> str:
    return f"it must be the one built for {build.framework} {build.version}"


def _named_in(conflict: Conflict, names: Iterable[str]) -> list[str]:
    named = {*conflict.names, conflict.package}
    return [name for name in names if name in named or pypi_name(name) in named]


def _why_moved(name: str, conflict: Conflict, attempt: Attempt) -> str:
    if conflict.failure == Failure.SOURCE_BUILD:
        return f"{'it' if conflict.package == name else conflict.package} has no wheel, and building it fails"
    for build in attempt.builds:
        if name in BY_NAME[build.framework].companions:
            return built_for(build)
    for dependency in sorted(conflict.dependencies, key=lambda dependency: dependency.name != name):
        if name in (dependency.user, dependency.name):
            return str(dependency)
    if conflict.lacks_wheels:
        return f"it, or a package that it needs, has no wheel for Python {attempt.python}"
    beside = f" with {attempt.builds[0]}" if attempt.builds else ""
    return describe(conflict) or f"it does not solve{beside} on Python {attempt.python}"


class Fitting:
    def __init__(self, attempt: Attempt, firm: Container[str], context: Context) -> None:
        """`firm` has the names that may not move."""
        self._attempt, self._firm, self._context = attempt, firm, context
        self._request = attempt.request
        self._wheels = Availability(attempt.request, context)
        self._freed: dict[str, list[str]] = {}
        """Each pin that is in doubt, with all those that were in its clash."""
        self._unbuildable: set[str] = set()
        self.reasons: dict[str, str] = {}
        """Why a package had to move or go."""

    def run(self, *, solvable: bool) -> Solved | Needs | Conflict:
        """Return the solution, or a conflict for which no pin is to blame. If `solvable`, it solves with no pins."""
        self._move_the_hopeless()
        outcome = self._solve_freeing(solvable)
        if not isinstance(outcome, Solved):
            return outcome
        return self._come_closer_on_conda(self._come_closer(self._restore(outcome)))

    def _solve(self, freed: Collection[str], pins: dict[str, str] | None = None) -> Solved | Needs | Conflict:
        wanted, buildable = specifiers(self._request), sorted(set(freed) - self._unbuildable)
        preferred = tuple((name, pin) for name in buildable if name in wanted and (pin := pin_of(wanted[name])))
        request = unpinned(self._request, freed).with_specifiers(pins or {})
        return solve_stack(replace(self._attempt, request=request, preferred=preferred), self._context)

    def _move_the_hopeless(self) -> None:
        """Move the pins that the index and the tables rule out, with no need for a solver."""
        python, request = self._attempt.python, self._request
        bounds: dict[str, SpecifierSet] = {}
        wanted = specifiers(request)
        for build in self._attempt.builds:
            for bound in BY_NAME[build.framework].bounds(build, request):
                name = bound.name
                bounds[name] = bounds.get(name, SpecifierSet()) & bound.requirement.specifier
                if name in wanted and (wanted[name] & bound.requirement.specifier).is_unsatisfiable():
                    self.reasons[name] = f"{build.framework} {build.version} needs {bound.requirement}: {bound.reason}"
        for name, exclusion in self._context.repairs.exclusions.items():
            bounds[name] = bounds.get(name, SpecifierSet()) & exclusion.allowed
            if name in wanted and exclusion.leaves_none_of(wanted[name]):
                self.reasons[name] = f"{name} {exclusion.why_not(wanted[name])}"
        if not (request.indexes or request.links):
            for requirement in self._wheels.lacking(python):
                self.reasons[name_of(requirement)] = f"it has no wheel for Python {python}"
            for requirement in self._wheels.ordinary:
                if not any(self._wheels.matching(requirement)):
                    self.reasons[name_of(requirement)] = "PyPI has no such release"
        moves = {}
        for name in [name for name in self.reasons if name in wanted and name not in self._firm]:
            floor = lower_bounds(wanted[name])
            nearest = self._wheels.nearest(name, wanted[name], python, floor & bounds.get(name, SpecifierSet()))
            moves[name] = str(floor & (f"=={nearest}" if nearest else ""))
        self._request = request.with_specifiers(moves)

    def _solve_freeing(self, solvable: bool) -> Solved | Needs | Conflict:
        pairs, survey_at = 0, _PAIRS_BEFORE_A_SURVEY
        while isinstance(outcome := self._solve(self._freed), Conflict):
            loose = [
                name for name in limited_names(self._request) if name not in self._freed and name not in self._firm
            ]
            culprits = _named_in(outcome, loose)
            if outcome.failure == Failure.SOURCE_BUILD and outcome.package in culprits:
                if self._move_to_a_wheel(outcome):
                    continue
                culprits = [outcome.package]
            elif solvable and not culprits:
                culprits = loose
            self._free(culprits, outcome)
            if not culprits and not self._drop_what_cannot_be_had(outcome):
                break
            if len(culprits) == 2 and (pairs := pairs + 1) >= survey_at:
                # A survey costs as much as a solve, so one that finds nothing puts the next further off.
                survey_at = pairs + 1 if self._free_further_pairs(outcome, loose) else 2 * pairs
        return outcome

    def _free(self, culprits: list[str], conflict: Conflict) -> None:
        for name in culprits:
            self._freed[name] = culprits
            self.reasons.setdefault(name, _why_moved(name, conflict, self._attempt))
        if culprits:
            self._context.progress.step(f"Fitting the pins: freeing {listing(culprits, 3)}")

    def _free_further_pairs(self, conflict: Conflict, loose: list[str]) -> bool:
        """Free, in one step, the pins that the next solves would each fail on. Return whether there were any."""
        self._context.progress.step("Fitting the pins: looking for all that rule each other out")
        further = self._context.wheels.clashes(conflict, dict.fromkeys(loose))
        for clash in further:
            self._context.progress.detail(clash.log)
            self._free(_named_in(clash, loose), clash)
        return bool(further)

    def _move_to_a_wheel(self, conflict: Conflict) -> bool:
        """Move a pin that does not build to the nearest other release, at most once. Return whether it has moved."""
        name, wanted = conflict.package, specifiers(self._request).get(conflict.package)
        first, pin = name not in self._unbuildable, wanted and pin_of(wanted)
        self._unbuildable.add(name)
        if not (first and wanted and pin):
            return False
        floor = lower_bounds(wanted)
        if not (nearest := self._wheels.nearest(name, wanted, self._attempt.python, floor & f"!={pin}")):
            return False
        self._request = self._request.with_specifier(name, str(floor & f"=={nearest}"))
        self.reasons.setdefault(name, _why_moved(name, conflict, self._attempt))
        return True

    def _drop_what_cannot_be_had(self, conflict: Conflict) -> bool:
        """Drop a package that no index has or that cannot be built, and return whether there was one."""
        names = [name for name in self._request.names() if name not in self._firm]
        if absent := [name for name in names if name in conflict.unknown]:
            name, reason = absent[0], "no index has a package of that name"
        elif conflict.failure == Failure.SOURCE_BUILD and (users := conflict.mentioned(names)):
            name = conflict.package if conflict.package in users else users[0]
            reason = f"{conflict.package} has no wheel, and building it fails (-v shows how)"
            reason = f"{BUILD_BY_HAND} and pass --build DIR" if self._request.url(name) else reason
        elif conflict.placeholder and (users := conflict.mentioned(names)):
            name, reason = users[0], about_placeholder(conflict)
        else:
            return False
        self._request, self.reasons[name] = self._request.without_names([name]), reason
        self._freed.pop(name, None)
        return True

    def _moved(self, stack: Solved) -> list[str]:
        """Return the freed pins that a solution does not keep."""
        wanted = specifiers(self._request)

        def stays(name: str) -> bool:
            if (version := version_in(stack, name)) is None:
                return True
            if name in wanted:
                return wanted[name].contains(version, prereleases=True)
            ranges = [spec.split()[1] for spec in self._request.conda if spec_name(spec) == name and " " in spec]
            return all(VersionSpec(text).matches(CondaVersion(version)) for text in ranges)

        return [name for name in self._freed if not stays(name)]

    def _restore(self, stack: Solved) -> Solved:
        """Try each moved pin again, unless it is alone in its clash. A solver may move one that it need not."""
        moved = self._moved(stack)
        for name, clash in self._freed.items():
            if name in moved and any(other in moved for other in clash if other != name):
                self._context.progress.step(f"Fitting the pins: trying to keep {name}")
                outcome = self._solve(set(moved) - {name})
                if isinstance(outcome, Solved):
                    stack, moved = outcome, self._moved(outcome)
                elif isinstance(outcome, Conflict):
                    self.reasons[name] = _why_moved(name, outcome, self._attempt)
        self._freed = {name: self._freed[name] for name in moved}
        return stack

    def _come_closer(self, stack: Solved) -> Solved:
        """Take the lowest release of each freed package that ended above its pin, since the solver took the newest."""
        if not self._freed:
            return stack
        wanted = specifiers(self._request)
        found = {name: stack.wheels[name].version for name in self._freed if name in stack.wheels and name in wanted}
        floors = {
            name: f">={max(named)}"
            for name, version in found.items()
            if (named := versions_named(wanted[name])) and Version(version) > max(named) and stack.wheels[name].entry
        }
        choices = [found]
        if floors:
            problem = replace(
                stack.problem,
                requirements=(*stack.problem.requirements, *(name + floor for name, floor in floors.items())),
                preferred=tuple(pair for pair in stack.problem.preferred if pair[0] not in floors),
                wheels_only=(*stack.problem.wheels_only, *(n for n in floors if stack.wheels[n].entry.get("wheels"))),
                lowest=tuple(floors),
            )
            if lowest := self._context.wheels_or_none(problem):
                choices.insert(0, {name: lowest[name].version for name in found if name in lowest})
        outcomes = (self._solve(self._freed, {name: f"=={pin}" for name, pin in pins.items()}) for pins in choices)
        return next((outcome for outcome in outcomes if isinstance(outcome, Solved)), stack)

    def _come_closer_on_conda(self, stack: Solved) -> Solved:
        """Do the same for the Python packages that conda supplies. Its solver cannot be asked for the lowest."""
        wanted = specifiers(self._request)
        pins = {name: f"=={version}" for name in self._freed if name in wanted and (version := version_in(stack, name))}
        for name, package in python_packages(stack.conda).items():
            if name not in pins or not (named := versions_named(wanted[name])):
                continue
            first, last = Release(max(named).major, max(named).minor), Release.parse(package.version)
            between = sorted(each for each in self._context.releases(package.name) if first <= each < last)
            for series in between[:_SERIES_TRIED]:
                if isinstance(outcome := self._solve(self._freed, pins | {name: f"=={series}.*"}), Solved):
                    stack, pins[name] = outcome, f"=={series}.*"
                    break
        return stack
