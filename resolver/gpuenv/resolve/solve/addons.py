"""Add-ons as a constraint on the whole stack: which builds can have them, and in what way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends.index.files import source_distributions
from gpuenv.backends.problems import Unsatisfiable
from gpuenv.model.build import CONDA_FORGE, NO_CUDA, PYPI, Build
from gpuenv.model.names import conda_versions
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.packages.addons import choose_source
from gpuenv.packages.plan import Plan
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.cutoff import source_cutoff
from gpuenv.resolve.solve.nvcc import has_nvcc, nvcc_on_machine
from gpuenv.rules.declared import conda_cuda
from gpuenv.rules.eligibility import addon_obstacle
from gpuenv.rules.recipes import Limit, Recipe, elsewhere, is_addon, recipe_for, series

if TYPE_CHECKING:
    from rattler import RepoDataRecord


class Supply(Enum):
    CONDA = "conda"
    WHEEL = "wheel"
    SOURCE = "source"
    NEWEST_SOURCE = "newest source"
    """The newest source, even if an earlier lock or a limit on dates prefers another."""


@dataclass(frozen=True)
class Mismatch:
    name: str
    text: str
    """A clause that follows the name of the build, or whole sentences if it is from `beyond_the_gpu`."""
    for_want_of_nvcc: bool = False


class Addons:
    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context
        names = [name for name in request.names() if is_addon(name) or name in request.from_source]
        # An add-on's source is an archive or a folder. What comes from git is left to uv.
        names = [name for name in names if not request.is_from_git(name)]
        self.recipes = [recipe_for(name) for name in dict.fromkeys([*names, *request.folders])]

    def beyond_the_gpu(self) -> Mismatch | None:
        """Return an add-on that a target's card rules out, whatever the torch."""
        for recipe in self.recipes:
            for target in self._context.targets:
                if text := addon_obstacle(recipe.name, target):
                    return Mismatch(recipe.name, text)
                for limit in recipe.limits:
                    is_of_card = not limit.cuda and limit.holds_for_card(target.capability)
                    if is_of_card and (version := self._ruled_out(recipe, limit)):
                        text = f"{recipe.name} {version} {limit.reason}."
                        return Mismatch(recipe.name, f"{text} The {target.gpu} needs {recipe.name}{limit.require}.")
        return None

    def limits(self, recipe: Recipe, build: Build) -> list[Limit]:
        gpus = [target.capability for target in self._context.targets]
        if self._has_own_source(recipe) or not build.for_gpu:
            return []
        return [limit for limit in recipe.limits if limit.holds(build, gpus)]

    def _ruled_out(self, recipe: Recipe, limit: Limit) -> Version | None:
        """Return the newest release that was asked for, if the limit leaves none of them."""
        wanted = self._request.specifier(recipe.name)
        if (is_addon(recipe.name) and not wanted) or self._has_own_source(recipe):
            return None
        versions = list(wanted.filter(self._releases(recipe)))
        return None if any(map(limit.admits, versions)) else max(versions, default=None)

    def _releases(self, recipe: Recipe) -> list[Version]:
        """Return the releases of which PyPI has the source."""
        http = self._context.http
        return [sdist.version for sdist in source_distributions(http.config.index_url, recipe.name, http)]

    def _of(self, build: Build) -> list[Recipe]:
        return self.recipes if build.framework == "torch" else []

    def mismatch(self, build: Build) -> Mismatch | None:
        for recipe in self._of(build):
            if recipe.cuda and build.for_gpu and build.cuda < Release.parse(recipe.cuda):
                return Mismatch(recipe.name, f"is too old for {recipe.name}, which needs CUDA {recipe.cuda} or newer")
            for limit in self.limits(recipe, build):
                if version := self._ruled_out(recipe, limit):
                    return Mismatch(recipe.name, f"cannot have {recipe.name} {version}, which {limit.reason}")
            if not self._prebuilt(recipe, build) and (mismatch := self._unbuildable(recipe, build)):
                return mismatch
        return None

    def are_known_to_build(self, build: Build) -> bool:
        """Return whether the add-ons are known to build. Only one with revisions has evidence enough to say no."""
        return all(
            self._prebuilt(recipe, build) or series(build.version) in revision.known
            for recipe in self._of(build)
            if (revision := recipe.revision_for(build, *self._wanted(recipe, build)))
        )

    def count_prebuilt(self, build: Build) -> int:
        return sum(bool(self._prebuilt(recipe, build)) for recipe in self._of(build))

    def choices(self, build: Build) -> Iterator[dict[str, Supply]]:
        """Yield the ways to supply the add-ons: prebuilt wherever that exists, and then from source where possible."""
        first = {recipe.name: self._prebuilt(recipe, build) or Supply.SOURCE for recipe in self.recipes}
        yield first
        second = first | {recipe.name: Supply.SOURCE for recipe in self.recipes if not self._unbuildable(recipe, build)}
        if second != first:
            yield second
        if Supply.SOURCE in second.values() and (
            self._context.previous.sources or self._context.project or self._request.exclude_newer
        ):
            yield {name: Supply.NEWEST_SOURCE if each == Supply.SOURCE else each for name, each in second.items()}

    def extend(self, plan: Plan, supplies: dict[str, Supply], build: Build, python: Release) -> None:
        for recipe in self.recipes:
            plan.conda_only.pop(recipe.name, None)
            if supplies[recipe.name] == Supply.CONDA:
                plan.conda_only[recipe.name] = self._conda_spec(recipe, build)
                plan.needs_nvcc |= recipe.runtime_nvcc and build.for_gpu
            elif supplies[recipe.name] == Supply.WHEEL:
                plan.pip_constraints += [f"{recipe.name}{limit.require}" for limit in self.limits(recipe, build)]
                plan.wheels_only.append(recipe.name)
                plan.not_from_pypi += [recipe.name] * (not self._may_be_pypis(recipe, build))
            else:
                ranges = self._ranges_to_try(recipe, build) if supplies[recipe.name] == Supply.SOURCE else [""]
                self._from_source(plan, recipe, build, python, ranges)
        if plan.needs_nvcc and not has_nvcc(build, self._context, exact=plan.exact_cuda):
            plan.machine_nvcc = nvcc_on_machine(build, self._request.nvcc, self._context, exact=plan.exact_cuda)
        # One add-on is compiled and checked only after those that it needs.
        needed = {line for recipe in self.recipes for line in recipe.requires}
        plan.source_builds.sort(key=lambda source: source.name not in needed)

    def _from_source(self, plan: Plan, recipe: Recipe, build: Build, python: Release, ranges: Iterable[str]) -> None:
        wanted = self._wanted(recipe, build)[1]
        plan.needs_nvcc = True
        plan.exact_cuda |= recipe.exact_nvcc
        # Before setuptools 70.1, bdist_wheel is in a package of its own.
        plan.conda += ["wheel", *recipe.tools]
        versions = [] if is_addon(recipe.name) or self._has_own_source(recipe) else self._releases(recipe)
        if versions or self._is_from_other_index(recipe):
            # uv chooses the release, so that it suits both the packages that need it and those that it needs.
            fitting = (wanted & extra for extra in ranges if any((wanted & extra).filter(versions)))
            plan.pip_constraints.append(f"{recipe.name}{next(fitting, wanted)}")
            plan.compiled.append(recipe.name)
            return
        requests = (self._request.with_specifier(recipe.name, str(wanted & extra)) for extra in ranges)
        found = (choose_source(recipe, build, python, request, self._context.http) for request in requests)
        if not (chosen := next(filter(None, found), None)):
            raise Unsatisfiable(
                Conflict(failure=Failure.NO_SOURCE_RELEASE, package=recipe.name, build=build, python=python)
            )
        source, requirements = chosen
        plan.source_builds.append(source)
        plan.brought |= dict.fromkeys(requirements, source)
        plan.pip += requirements

    def _ranges_to_try(self, recipe: Recipe, build: Build) -> Iterator[str]:
        """Yield the ranges of a source release to try in turn: the locked one, the project's time, and any."""
        name, context = recipe.name, self._context
        if not (recipe.revisions or self._has_own_source(recipe)):
            if kept := context.previous.source_version(name):
                yield f"=={kept}"
            if day := source_cutoff(name, build, self._request, context):
                releases = context.histories.of(name).releases
                if in_time := [version for version, release in releases.items() if (release.date or day) <= day]:
                    yield f"<={max(in_time).public}"
        yield ""

    def _wanted(self, recipe: Recipe, build: Build) -> tuple[set[str], SpecifierSet]:
        """Return the extras that were asked for, and the versions that were and that suit the build and the cards."""
        limits = ",".join(limit.require for limit in self.limits(recipe, build))
        return self._request.extras(recipe.name), self._request.specifier(recipe.name) & limits

    def _has_own_source(self, recipe: Recipe) -> bool:
        return recipe.name in self._request.folders or bool(self._request.url(recipe.name))

    def _is_from_other_index(self, recipe: Recipe) -> bool:
        """Return whether a project's own indexes, which only uv reads, may have the source of a package."""
        is_anywhere = not (is_addon(recipe.name) or self._has_own_source(recipe))
        return is_anywhere and bool(self._request.indexes or self._request.links)

    def _lacks_nvcc(self, build: Build, *, exact: bool) -> bool:
        context, named = self._context, self._request.nvcc
        return not (has_nvcc(build, context, exact=exact) or nvcc_on_machine(build, named, context, exact=exact))

    def _conda_spec(self, recipe: Recipe, build: Build) -> str:
        name, own, glob = [*(recipe.conda or "").split(), "*", "*"][:3]
        extras, wanted = self._wanted(recipe, build)
        ranges = [own, conda_versions(wanted), *(recipe.conda_extras.get(extra, "*") for extra in sorted(extras))]
        return f"{name} {','.join(part for part in ranges if part != '*') or '*'} {glob if build.for_gpu else '*cpu*'}"

    def _prebuilt(self, recipe: Recipe, build: Build) -> Supply | None:
        if not build.for_gpu:
            return self._on_conda(recipe, build) if build.source == CONDA_FORGE and recipe.conda else None
        if self._request.must_compile(recipe.name) or (recipe.runtime_nvcc and self._lacks_nvcc(build, exact=False)):
            return None
        if self._request.url(recipe.name):
            return Supply.WHEEL if build.is_wheel else None
        if build.source == CONDA_FORGE and recipe.conda:
            return self._on_conda(recipe, build)
        if elsewhere(recipe.name):
            has_sources = self._request.indexes or self._request.links
            return Supply.WHEEL if build.is_wheel and (has_sources or self._may_be_pypis(recipe, build)) else None
        has_wheels = recipe.wheels and build.source == PYPI and build.version in SpecifierSet(recipe.wheels)
        return Supply.WHEEL if has_wheels else None

    def _on_conda(self, recipe: Recipe, build: Build) -> Supply | None:
        from rattler import MatchSpec

        spec = MatchSpec(text := self._conda_spec(recipe, build))
        records = self._context.channels.records(text.split()[0], build.platform)
        return Supply.CONDA if any(spec.matches(record) and _built_for(record, build) for record in records) else None

    def _may_be_pypis(self, recipe: Recipe, build: Build) -> bool:
        """Return whether PyPI's wheel of an add-on is the real one for a build, or the CPU will do for it."""
        home = elsewhere(recipe.name)
        is_real = not home or build.version in SpecifierSet(home.get("real_for", "<0"))
        return is_real or recipe.name in self._request.no_gpu_check

    def _unbuildable(self, recipe: Recipe, build: Build) -> Mismatch | None:
        name = recipe.name
        if not build.for_gpu:
            return Mismatch(name, f"has no {name} without CUDA to go with it on conda-forge")
        if not recipe.source and elsewhere(name) and not self._has_own_source(recipe):
            return Mismatch(name, f"has no {name} to go with it on PyPI or conda-forge")
        if not recipe.source and not self._request.must_compile(recipe.name):
            return Mismatch(name, f"has no prebuilt {name} (--build {name} compiles one)")
        if not self._has_own_source(recipe):
            if not SpecifierSet(recipe.torch).contains(build.version, prereleases=True):
                return Mismatch(name, f"cannot build {name}, which needs torch{recipe.torch}: {recipe.torch_reason}")
            extras, versions = self._wanted(recipe, build)
            if recipe.revisions and not recipe.revision_for(build, extras, versions):
                return Mismatch(name, _no_revision(recipe, build, extras, versions))
        if self._lacks_nvcc(build, exact=recipe.exact_nvcc):
            machine = f"--nvcc names {self._request.nvcc}" if self._request.nvcc else "this machine has none either"
            text = f"cannot build {name}: the channels have no nvcc {build.cuda}, and {machine}"
            return Mismatch(name, text, for_want_of_nvcc=True)
        return None


def _no_revision(recipe: Recipe, build: Build, extras: set[str], versions: SpecifierSet) -> str:
    """Return a clause on why none of an add-on's revisions suits a build, by the one that comes nearest."""
    asked = recipe.name + (f"[{','.join(sorted(extras))}]" if extras else "") + str(versions)
    wanted = [revision for revision in recipe.revisions if revision.is_wanted(extras, versions)]
    if not wanted:
        return f"cannot have {asked}: gpuenv knows no such revision (--build-from {recipe.name}=DIR takes your own)"
    is_too_old = all(build.version < Version(bound.version.rstrip(".*")) for bound in SpecifierSet(wanted[-1].torch))
    nearest = wanted[-1] if is_too_old else wanted[0]
    needs = f"torch{nearest.torch}" + (f" and CUDA{nearest.cuda}" if nearest.cuda else "")
    return f"has no revision of {asked} that suits it: the nearest, {nearest.revision[:12]}, needs {needs}"


def _built_for(record: RepoDataRecord, build: Build) -> bool:
    from rattler import Version as CondaVersion
    from rattler import VersionSpec

    cuda = conda_cuda(str(record.build), record.depends) or NO_CUDA
    torch = [line.split() for line in record.depends if line.startswith("pytorch ")]
    version = CondaVersion(str(build.version))
    return cuda.major == build.cuda.major and all(
        VersionSpec(words[1]).matches(version) for words in torch if len(words) > 1
    )
