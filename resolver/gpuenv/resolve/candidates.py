"""Which builds of the frameworks a request could have on its targets, best first. No solver is asked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import combinations, product

from gpuenv.model.build import FRAMEWORKS, Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.registry import BY_NAME
from gpuenv.packages.torch.builds import expected_on_torch_index
from gpuenv.project.specs.markers import usable_pythons
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.addons import Addons, Mismatch
from gpuenv.resolve.solve.cutoff import days_late, established_python
from gpuenv.resolve.solve.nvcc import has_nvcc
from gpuenv.rules.eligibility import is_eligible
from gpuenv.rules.ranking import Standing, cuda_distance, ranked
from gpuenv.rules.sharing import can_share


def pythons_for(build: Build, request: Request) -> list[Release]:
    """Return the build's Pythons that the request allows, best first."""
    return [python for python in usable_pythons(request) if python in build.pythons]


def pythons_in_order(request: Request, context: Context) -> list[Release]:
    """Return the Pythons that the request allows: an earlier lock's first, and then those of a project's day."""
    day = context.project and context.last_day(request, "python")
    allowed = usable_pythons(request)
    if day:
        newest = established_python(day)
        allowed = tuple(sorted(allowed, key=lambda python: max(python, newest)))
    return sorted(allowed, key=lambda python: python != context.previous.python)


def is_requested(build: Build, request: Request) -> bool:
    return BY_NAME[build.framework].admits(build, request)


class Candidates:
    """The builds of one framework, by default the request's first. A request without a framework has none."""

    def __init__(self, request: Request, context: Context, framework: str = "", *, wheels_first: bool = False) -> None:
        self.request, self.context = request, context
        self.framework = framework or next(iter(request.frameworks()), "")
        self.addons = Addons(request, context)
        self.limits: dict[Build, dict[str, str]] = {}
        """What `limits_of` has worked out so far."""
        self._wheels_first = wheels_first
        self.published = context.published(self.framework, request) if self.framework else []
        self.requested = self._requested(self.published)
        self.runnable = self._runnable(self.requested)
        """The requested builds that run on the targets, best first."""
        self._other_frameworks = {
            name: self._runnable(self._requested(context.published(name, request)))
            for name in request.frameworks()
            if name != self.framework
        }
        possible = not self.addons.beyond_the_gpu()
        permitted = (each for each in self.runnable if context.repairs.permits(each, context.targets, request.policy))
        self.eligible = [build for build in permitted if possible and not self.mismatch(build)]
        """The runnable builds that can also have the add-ons, the other frameworks and the GPU packages."""

    def _requested(self, builds: Iterable[Build]) -> list[Build]:
        return [build for build in builds if is_requested(build, self.request) and pythons_for(build, self.request)]

    def _runnable(self, builds: list[Build]) -> list[Build]:
        return ranked(filter(self._runs, builds), self.context.targets, self._standing)

    def _runs(self, build: Build) -> bool:
        if not build.for_gpu:
            return not build.glibc or build.glibc <= self.context.glibc
        return is_eligible(build, self.context.targets, self.request.policy)

    def on_torch_index(self) -> list[Build]:
        """Return the builds that `--torch-index` should add, newest first. The tables tell, and not the index."""
        if self.framework != "torch" or self.request.torch_index or self.request.source == "conda" or self.context.cpu:
            return []
        running = filter(self._runs, self._requested(expected_on_torch_index(self.published)))
        return sorted(running, key=lambda build: (build.version, build.cuda), reverse=True)

    def _standing(self, build: Build) -> Standing:
        context = self.context
        cuda = context.project and context.project.cuda
        return Standing(
            suits_packages=context.repairs.suited_by(build, context.targets, self.request.policy),
            has_python=build.for_gpu or context.previous.python in build.pythons,
            from_lock=context.previous.distance(build),
            suits_wheels=build.is_wheel or not self._wheels_first,
            builds_addons=self.addons.are_known_to_build(build),
            days_late=days_late(build, self.request, context),
            from_project_cuda=cuda_distance(build.cuda, cuda) if cuda else 0,
            has_nvcc=has_nvcc(build, context),
            prebuilt_addons=self.addons.count_prebuilt(build),
        )

    def _partners(self, build: Build, framework: str) -> Iterator[Build]:
        """Yield the builds of another framework that can share this one's CUDA and one of its Pythons."""
        pythons = set(pythons_for(build, self.request))
        return (
            other
            for other in self._other_frameworks[framework]
            if can_share(build, other) and pythons.intersection(other.pythons) and not self.addons.mismatch(other)
        )

    def mismatch(self, build: Build) -> Mismatch | None:
        """Return the framework or add-on that a runnable build cannot have, if there is one."""
        for name in self._other_frameworks:
            if not any(self._partners(build, name)):
                wanted = f"{name}{self.request.specifier(name)}"
                return Mismatch(name, f"shares its CUDA libraries and Python with no {wanted}")
        return self.addons.mismatch(build)

    def combinations(self, build: Build) -> Iterator[tuple[tuple[Build, ...], Release]]:
        """Yield the build with each choice of the other frameworks' builds and of Python, best first."""
        for others in product(*(list(self._partners(build, name)) for name in self._other_frameworks)):
            builds = tuple(sorted((build, *others), key=lambda member: FRAMEWORKS.index(member.framework)))
            if all(can_share(*pair) for pair in combinations(others, 2)):
                for python in self.pythons():
                    if all(python in member.pythons for member in builds):
                        yield builds, python

    def pythons(self) -> list[Release]:
        return pythons_in_order(self.request, self.context)
