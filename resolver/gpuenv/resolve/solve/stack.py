"""Solve both halves for one build and one Python, until they agree and each package has one owner."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.backends.problems import AlsoNeeded, CondaProblem, Dates, Unsatisfiable, WheelProblem, virtual_packages
from gpuenv.backends.uv.families import families
from gpuenv.backends.uv.placeholders import placeholder
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.credentials import redact
from gpuenv.model.addition import Addition, needed_by
from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.names import conda_name, conda_versions, pypi_name, spec_name
from gpuenv.model.outcome import Conflict, Dependency, Failure, Needs, Placeholder
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.model.versions import as_version
from gpuenv.packages.plan import Plan
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.companions import exact_pin
from gpuenv.resolve.context import Context
from gpuenv.resolve.open_problem import open_problem
from gpuenv.resolve.repair.libraries import suppliers_for
from gpuenv.resolve.solve.addons import Addons
from gpuenv.resolve.solve.extensions import compiled_addition, extension_builds
from gpuenv.resolve.solve.overlaps import with_named_owners
from gpuenv.resolve.solve.owners import with_conda_stand_ins
from gpuenv.resolve.solve.toolchain import Headers, Toolchain, toolchain_without_cuda, toolchains
from gpuenv.rules.sharing import with_shared_libraries

_ROUNDS = 9
_INSTALLERS = ("pip", "setuptools")
"""Every lock has these from conda. It may lag behind PyPI, and that is no reason to take another framework."""


@dataclass(frozen=True)
class Attempt:
    builds: tuple[Build, ...]
    """One of each framework, torch's first. There may be none."""
    python: Release
    request: Request
    preferred: tuple[tuple[str, str], ...] = ()
    """Names and versions of wheels to take unless something rules them out."""
    dates: Dates | None = None
    floors: tuple[tuple[str, Version], ...] = ()
    """The lowest versions of the named packages that will do."""
    bounds: tuple[Addition, ...] = ()
    """Limits on what a project's pins depend on."""

    def __str__(self) -> str:
        builds = " and ".join(map(str, self.builds))
        return f"{builds} with Python {self.python}" if builds else f"for Python {self.python}"


@dataclass(frozen=True)
class Solved:
    attempt: Attempt
    conda: list[Package]
    wheels: dict[str, Resolved]
    """All that uv resolved, the packages that conda owns included."""
    problem: WheelProblem
    chosen: set[str]
    plan: Plan
    header_wheels: set[str]
    """NVIDIA's wheels that are there for their headers, even if conda has the same library."""
    held: dict[str, str] = field(default_factory=dict, hash=False)
    """The packages that were taken from an older series for the sake of a pin, each with a clause on why."""

    @property
    def builds(self) -> tuple[Build, ...]:
        return self.attempt.builds

    @property
    def has_nvcc(self) -> bool:
        return bool(self.plan.machine_nvcc) or any(package.name == "cuda-nvcc" for package in self.conda)


def python_spec(python: Release, request: Request) -> str:
    exact = request.python and request.python.count(".") != 1
    return f"python {python}.*" + (f",{conda_versions(request.python_specifier)}" if exact else "")


def python_packages(conda: Sequence[Package]) -> dict[str, Package]:
    """Return the conda packages that are Python distributions, by PyPI name."""
    return {pypi_name(package.name): package for package in conda if "python" in package.dependencies}


def version_in(stack: Solved, name: str) -> str | None:
    found = (
        stack.wheels.get(name)
        or python_packages(stack.conda).get(name)
        or next((source for source in stack.plan.source_builds if source.name == name), None)
        or next((package for package in stack.conda if package.name == name), None)
    )
    return found.version if found else None


def solve_stack(attempt: Attempt, context: Context) -> Solved | Needs | Conflict:
    """Try each way to supply the add-ons, with each toolchain. If none solves, return the conflict of the first."""
    conflicts = []
    try:
        for plan, choices in _plans(attempt, context):
            for toolchain in choices:
                try:
                    return _Negotiation(attempt, plan, toolchain, context).run()
                except Unsatisfiable as failure:
                    conflict = failure.conflict
                if conflict.imports_torch and _may_build(conflict.package, attempt.request):
                    return Needs(compiled_addition(conflict.package))
                conflicts.append(_with_source_builds(conflict, plan))
                if conflict.is_in_wheels:
                    break
    except AlsoNeeded as need:
        return need.needs
    except Unsatisfiable as failure:
        return failure.conflict
    return conflicts[0] if conflicts else Conflict(failure=Failure.NO_NVCC, build=attempt.builds[0])


def _plans(attempt: Attempt, context: Context) -> Iterator[tuple[Plan, Iterable[Toolchain]]]:
    builds, python, request = attempt.builds, attempt.python, attempt.request
    suppliers = suppliers_for(builds, request.policy, context)
    if not builds:
        (plan := Plan()).supply(suppliers)
        yield plan, [toolchain_without_cuda(request.cuda, context)]
        return
    addons = Addons(request, context)
    for supplies in addons.choices(builds[0]):
        plan = Plan()
        for build in builds:
            BY_NAME[build.framework].add_to(plan, build, python, request, context.http)
        addons.extend(plan, supplies, builds[0], python)
        plan.supply(suppliers)
        if context.cpu:
            yield plan, [toolchain_without_cuda(None, context)]
        else:
            yield plan, toolchains(with_shared_libraries(builds), plan, request.policy, context)


def _with_source_builds(conflict: Conflict, plan: Plan) -> Conflict:
    """Add the add-ons whose requirements are in a clash, since uv takes those requirements for the user's own."""
    dependencies = [
        Dependency(source.name, f"=={source.version}", name_of(needed), str(needed.specifier))
        for text, source in plan.brought.items()
        if conflict.failure == Failure.WHEELS
        and (needed := Requirement(text)).specifier
        and conflict.mentioned([name_of(needed)])
    ]
    names = conflict.names | {dependency.user for dependency in dependencies}
    return replace(conflict, names=names, dependencies=(*conflict.dependencies, *dependencies))


def _may_build(name: str, request: Request) -> bool:
    """Return whether a package can become an add-on. One from git cannot, since an add-on's source is an archive."""
    return name not in request.from_source and not request.is_from_git(name)


@dataclass
class _Negotiation:
    """conda goes first, and uv is asked to keep conda's versions. Where it cannot, conda moves."""

    attempt: Attempt
    plan: Plan
    toolchain: Toolchain
    context: Context
    from_conda: set[str] = field(default_factory=set)
    """The names of `plan.conda_only` that something needs."""
    implied: set[str] = field(default_factory=set)
    """The names of `plan.implied` that something needs."""
    headers: list[Headers] = field(default_factory=list)
    """The toolchain's headers that nothing else brought."""
    moves: list[str] = field(default_factory=list)
    """Constraints on conda that come from the wheels' ranges."""
    fixed: set[str] = field(default_factory=set)
    """Packages that conda could not move, so that uv has to."""

    def __post_init__(self) -> None:
        self.builds, self.python, self.request = self.attempt.builds, self.attempt.python, self.attempt.request

    def run(self) -> Solved:
        self.from_conda = set(self.request.names()) & set(self.plan.conda_only)
        if self.context.project:
            # A project that pins a package has run with it, and has listed the rest of what it needs.
            self.plan.implied = {n: text for n, text in self.plan.implied.items() if not exact_pin(n, self.request)}
        self.implied = set(self.request.names()) & set(self.plan.implied)
        for _ in range(_ROUNDS):
            # The context remembers its answers, so conda is asked again only if its problem has changed.
            conda = self.context.solve_conda(self._conda_problem())
            problem = self._wheel_problem(conda)
            wheels = self.context.solve_wheels(problem) if problem.requirements else {}
            wheels = with_conda_stand_ins(wheels, python_packages(conda))
            self._check_sources(wheels, problem)
            # Left to the solvers, a framework that only arrives as a dependency would be a CPU build or worse.
            arrived = {pypi_name(name) for name in (*wheels, *python_packages(conda))}
            arrived -= dict(problem.stand_ins).keys() - python_packages(conda).keys()
            for name in sorted(arrived & set(FRAMEWORKS) - set(self.request.frameworks())):
                raise AlsoNeeded(needed_by(_users(name, conda, wheels), name, named=self.request.names()))
            if unread := (set(wheels) & set(self.plan.implied)) - self.implied:
                self.implied |= unread
                continue
            if missing := (set(wheels) & set(self.plan.conda_only)) - self.from_conda:
                self.from_conda |= missing
                continue
            if lacking := self._lacking_headers(conda, wheels):
                self.headers += lacking
                continue
            if disputed := _disputes(conda, wheels):
                try:
                    conda = self.context.solve_conda(self._conda_problem(*disputed.values()))
                    self.moves += disputed.values()
                except Unsatisfiable:
                    self.fixed |= set(disputed)
            if not _disputes(conda, wheels):
                for_headers = {name_of(Requirement(headers.wheel)) for headers in self.headers if headers.wheel}
                wheels = with_named_owners(wheels, problem, python_packages(conda), self.request.names(), self.context)
                built = extension_builds(wheels, problem, self.builds[0], self.context) if self.plan.compiled else ()
                plan = replace(self.plan, source_builds=[*self.plan.source_builds, *built])
                return Solved(self.attempt, conda, wheels, problem, self._chosen(conda, wheels), plan, for_headers)
        raise Unsatisfiable(Conflict(failure=Failure.WHEELS, names=frozenset(_disputes(conda, wheels))))

    def _check_sources(self, wheels: dict[str, Resolved], problem: WheelProblem) -> None:
        """Raise if uv has picked a source that is not yet an add-on, or a wheel of PyPI's that is not the real one."""
        for name, found in wheels.items():
            if found.extension and not found.replaced_by and name not in self.request.from_source:
                raise AlsoNeeded(compiled_addition(name, () if name in self.request.names() else found.needed_by))
            if name in self.plan.not_from_pypi and is_pypi_file(
                self.context.wheels.package(name, wheels, problem, ()).url
            ):
                raise placeholder(name, found.version, Placeholder.UNUSABLE)

    def _lacking_headers(self, conda: list[Package], wheels: dict[str, Resolved]) -> list[Headers]:
        # Beside conda's CUDA, one of NVIDIA's wheels is locked only if it was asked for as headers.
        from_conda = any(build.cuda_from_conda for build in self.builds)
        names = [*(package.name for package in conda), *(() if from_conda else wheels)]
        return [each for each in self.toolchain.headers if each not in self.headers and not each.are_among(names)]

    def _conda_problem(self, *moves: str) -> CondaProblem:
        specs = [
            python_spec(self.python, self.request),
            *_INSTALLERS,
            *self.plan.conda,
            *self.toolchain.specs,
            *(headers.conda for headers in self.headers if not headers.wheel),
        ]
        specs += [*(self.plan.conda_only[name] for name in sorted(self.from_conda)), *self.request.conda]
        # What is not asked for may still arrive as a dependency, and must be a CUDA build then too.
        constraints = [spec for name, spec in self.plan.conda_only.items() if name not in self.from_conda]
        constraints += [*self.plan.conda_constraints, *self.toolchain.constraints, *self.moves, *moves]
        floors = (pair for pair in self.attempt.floors if pair[0] in self.plan.conda_only)
        constraints += [f"{conda_name(name)} >={floor}" for name, floor in floors]
        constraints += [f"{conda_name(each.name)} {each.requirement.specifier}" for each in self.attempt.bounds]
        if self.python >= (3, 8):
            # Not PyPy, and not the build without the GIL: the wheels are chosen for plain CPython.
            constraints.append(f"python_abi * *_cp{self.python.tag}")
            specs.append("python_abi")
        return CondaProblem(
            tuple(specs),
            tuple(constraints),
            self.context.platform,
            virtual_packages(self.context.machines, self.builds[0].cuda if self.builds else None),
            self.context.previous.conda,
        )

    def _wheel_problem(self, conda: list[Package]) -> WheelProblem:
        versions = {
            name: package.version for name, package in python_packages(conda).items() if as_version(package.version)
        }
        provided = {name for name in versions if name in (*self.plan.conda_only, *self.fixed, *families())}
        # The plan pins the frameworks. Without their ranges, requests that differ only there share an answer.
        request = self.request.with_specifiers(dict.fromkeys(FRAMEWORKS, ""))
        wanted = [self._as_kept(r) for r in request.requirements if name_of(r) not in self.from_conda]
        wanted += [self.plan.implied[name] for name in sorted(self.implied)]
        wanted += [headers.wheel for headers in self.headers if headers.wheel]
        preferred = self.context.previous.versions | versions | dict(self.attempt.preferred)
        constraints = [
            *self.plan.pip_constraints,
            *self.toolchain.wheel_constraints,
            *map(str, self.request.constraints),
            *(str(bound.requirement) for bound in self.attempt.bounds),
            *(f"{name}>={floor}" for name, floor in self.attempt.floors if name not in _INSTALLERS),
        ]
        problem = open_problem(self.request, self.python, self.context)
        own = [build.cuda for build in self.builds[:1] if build.for_gpu]
        return replace(
            problem,
            cudas=(*own, *(cuda for cuda in problem.cudas if cuda.major not in [each.major for each in own])),
            compiled=tuple(self.plan.compiled),
            requirements=(*wanted, *self.plan.pip),
            constraints=tuple(constraints),
            dates=self.attempt.dates,
            excluded=tuple(source.name for source in self.plan.source_builds),
            wheels_only=tuple(self.plan.wheels_only),
            preferred=tuple(sorted((name, version) for name, version in preferred.items() if name not in provided)),
            provided=tuple(sorted(({name: versions[name] for name in provided} | self.plan.stand_ins).items())),
        )

    def _as_kept(self, requirement: Requirement) -> str:
        if requirement.url and (locked := self.context.previous.commits.get(redact(requirement.url))):
            return str(requirement).replace(requirement.url, self.context.http.with_login(locked))
        return str(requirement)

    def _chosen(self, conda: list[Package], wheels: dict[str, Resolved]) -> set[str]:
        problem = self._conda_problem()
        names = {*map(spec_name, (*problem.specs, *problem.constraints)), "nccl"} - {"python_abi"}
        names |= {package.name for name, package in python_packages(conda).items() if name in wheels}
        return names & {package.name for package in conda}


def _users(name: str, conda: list[Package], wheels: dict[str, Resolved]) -> list[str]:
    """Return the packages that depend on one, by its PyPI name."""
    users = [user for key, found in wheels.items() if pypi_name(key) == name for user in found.needed_by]
    return users or [package.name for package in conda if name in map(pypi_name, package.dependencies)]


def _disputes(conda: list[Package], wheels: dict[str, Resolved]) -> dict[str, str]:
    """Return a constraint for each package that uv wants in another version than conda's, to move conda's there."""
    disputed = {}
    for name, package in python_packages(conda).items():
        have, want = as_version(package.version), Version(wheels[name].version) if name in wheels else None
        if have and want and have != want:
            disputed[name] = f"{package.name} {'<=' if want < have else '>='}{want.public}"
    return disputed
