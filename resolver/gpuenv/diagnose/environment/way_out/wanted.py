"""The request that asks for what the user put into an environment, at the versions that it has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.backends.uv.families import families, plain_name
from gpuenv.binaries.catalog import is_catalogued
from gpuenv.binaries.signs import is_skipped
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.names import spec_name
from gpuenv.model.request import Request, altered, name_of
from gpuenv.model.versions import as_version, series_of
from gpuenv.packages.torch.companions import COMPANIONS
from gpuenv.rules.nvidia import is_part_of_cuda, nvidia_libraries
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings


def _is_solvers_choice(name: str) -> bool:
    """Return whether a package is a tool or a CUDA library, which the solver adds where it is needed."""
    return is_part_of_cuda(name) or any(fnmatchcase(name, pattern) for pattern in settings("doctor")["not_carried"])


def _conda_specs(context: Context) -> Iterator[str]:
    """Yield the specs of conda's programs and libraries that nothing else needs, such as ffmpeg."""
    of_cuda = {name for library in nvidia_libraries().values() for name in library.conda}
    needed = {spec_name(spec) for package in context.packages.conda for spec in package.requires}
    for package in context.packages.conda:
        name = package.name
        is_other = name in needed or name in of_cuda or is_skipped("conda", name) or _is_solvers_choice(name)
        is_metapackage_or_python = not package.files or any("/site-packages/" in file for file in package.files)
        if not (is_other or is_metapackage_or_python or (context.lock and context.lock.find(name))):
            yield f"{name} {package.version}.*"


def strayed_dependencies(
    context: Context, remedies: Remedies, request: Request, versions: Mapping[str, str]
) -> list[str]:
    """Return pins for the sound dependencies that a solve took from another series than the installed one.

    What a package needs is left to the solver if that package has itself moved.
    """
    dependencies = context.dependencies
    pairs = {
        name: (package.release, solved)
        for name, package in dependencies.installed.items()
        if package.release and (solved := as_version(versions.get(name, "")))
    }
    changed = {name for name, (before, after) in pairs.items() if before.public != after.public}
    moved = changed.intersection(request.names()).union(remedies.unpinned)
    free = {*request.names(), *(below for name in moved for below in dependencies.below(name))}
    free |= {name_of(each) for name in dependencies.installed for each in dependencies.unmet(name)}
    return [
        f"{name}=={before.public}"
        for name, (before, after) in sorted(pairs.items())
        if series_of(before) != series_of(after) and not (name in free or _is_solvers_choice(name) or before.local)
    ]


def _pinned_by_others(context: Context) -> set[str]:
    """Return the packages of which an installed one requires an exact version."""
    required = context.dependencies.required.values()
    return {name_of(each) for needs in required for each in needs if str(each.specifier).startswith("==")}


class Wanted:
    """`request` is what to solve, and `left_out` the packages that cannot be asked for by name."""

    def __init__(self, context: Context, gpu_packages: set[str], remedies: Remedies) -> None:
        self._context, self._remedies, self._installed = context, remedies, context.dependencies.installed
        base = context.lock.request if context.lock else Request()
        in_base, frameworks = base.names(), [framework.name for framework in context.frameworks]
        asked = context.asked_for - base.folders.keys()
        self.left_out = [
            package
            for name in sorted(asked - {*in_base, *frameworks})
            if (package := self._installed.get(name))
            and (not package.is_from_index or package.is_editable)
            and not (is_addon(name) or context.came_with_conda(package))
        ]
        left_out = {package.name for package in self.left_out}
        needed = {name_of(each) for name in left_out for each in context.dependencies.required[name]}
        self._asked = (asked | needed) - left_out
        # These are named even where they only came with another, since their versions matter most.
        weighty = {*settings("doctor")["always_carried"], *filter(is_catalogued, gpu_packages)}
        loose = (weighty & self._installed.keys()) - _pinned_by_others(context)
        kept = set(filter(None, (remedies.in_place_of.get(name, name) for name in self._asked | loose))) - left_out
        others = {name for name in kept if name in in_base or not _is_solvers_choice(name)}
        # Named packages rank in their order, and a framework can follow the packages that need it.
        names = dict.fromkeys(
            [
                *(name for name in in_base if name in others),
                *sorted(others - {*frameworks}, key=lambda name: (name not in gpu_packages, name)),
                *frameworks,
            ]
        )
        given = {name_of(each): each for each in base.requirements}
        requirements = tuple(self._requirement(given.get(name) or Requirement(name)) for name in names)
        self.request = replace(
            base,
            requirements=requirements,
            conda=(*base.conda, *_conda_specs(context)),
            python=".".join(context.python.split(".")[:2]),
            from_specs=("python",),
            no_torch=not {*frameworks, *base.frameworks()} and "torch" not in names,
            # Only a project's files can say these, and the command names none.
            groups=(),
            constraints=(),
            overrides=(),
            indexes=(),
            links=(),
            origins={},
        )

    def _requirements_on(self, name: str) -> Iterator[Requirement]:
        """Yield what the packages that the user asked for require of another, leaving out a framework's companions."""
        required = self._context.dependencies.required
        users = (user for user in self._asked if user not in COMPANIONS)
        return (each for user in users for each in required.get(user, ()) if name_of(each) == name)

    def _version(self, name: str) -> str | None:
        """Return the version to ask for. There is none for one that is at fault, or that no index has."""
        context = self._context
        framework = next((each for each in context.frameworks if each.name == name), None)
        package: InstalledPackage | None = self._installed.get(name)
        version = framework.version if framework else package.release if package else None
        is_refused = not all(map(context.dependencies.is_met, self._requirements_on(name)))
        if not version or version.is_devrelease or is_refused or name in self._remedies.unpinned:
            return None
        if framework:
            return None if version.is_prerelease else version.base_version
        return None if name == "apex" else version.public

    def _requirement(self, given: Requirement) -> Requirement:
        name = name_of(given)
        if given.url:
            return given
        version = self._version(name)
        if name in self._remedies.any_cuda and plain_name(name) in families():
            given = altered(given, name=plain_name(name))
        return altered(given, specifier=SpecifierSet(f"=={version}")) if version else given
