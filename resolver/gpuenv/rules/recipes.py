"""What data/addons.toml and data/builds.toml say of each add-on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.model.build import Build
from gpuenv.model.machine.capability import Capability
from gpuenv.tables import settings


def series(torch: Version) -> str:
    return f"{torch.major}.{torch.minor}"


def _within(version: object, versions: str) -> bool:
    return SpecifierSet(versions).contains(str(version), prereleases=True)


@dataclass(frozen=True)
class Revision:
    """A source archive of an add-on that is not on PyPI."""

    revision: str
    url: str
    torch: str
    cuda: str = ""
    sha256: str | None = None
    version: str | None = None
    """The version that a commit counts as, when a request has a range."""
    known: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)

    def suits(self, build: Build) -> bool:
        return _within(build.version, self.torch) and _within(build.cuda, self.cuda)

    def is_wanted(self, extras: set[str], versions: SpecifierSet) -> bool:
        version = self.version or (self.revision if "." in self.revision else None)
        return extras <= set(self.extras) and (not versions or bool(version and _within(version, str(versions))))


@dataclass(frozen=True)
class Limit:
    """A bound on an add-on's version. It holds where all of its conditions do."""

    require: str
    reason: str
    """Why other releases will not do, as a clause that follows the name of one."""
    below: str | None = None
    at_least: str | None = None
    """The limit holds if some card's capability lies between `at_least` and `below`."""
    cuda: str = ""

    def holds_for_card(self, gpu: Capability) -> bool:
        is_low_enough = not self.below or gpu < Capability.parse(self.below)
        return is_low_enough and (not self.at_least or gpu >= Capability.parse(self.at_least))

    def holds(self, build: Build, gpus: Iterable[Capability]) -> bool:
        return _within(build.cuda, self.cuda) and any(map(self.holds_for_card, gpus))

    def admits(self, version: Version | str) -> bool:
        return _within(version, self.require)


@dataclass(frozen=True)
class Recipe:
    name: str
    imports: list[str] = field(default_factory=list)
    kernels: bool = True
    capability: str | None = None
    cuda: str | None = None
    conda: str | None = None
    conda_extras: dict[str, str] = field(default_factory=dict)
    wheels: str | None = None
    limits: list[Limit] = field(default_factory=list)
    source: bool = True
    torch: str = ""
    torch_reason: str = ""
    versions: str = ""
    revisions: list[Revision] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    exact_nvcc: bool = False
    runtime_nvcc: bool = False
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    variables_for: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each range of releases, the variables that are added to `variables` or replace some of them."""
    requires: list[str] = field(default_factory=list)
    follows_cuda: list[str] = field(default_factory=list)
    """The names whose `-cu12` or the like its build requires by torch's CUDA. Its metadata has its author's."""
    tools: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    gigabytes_per_job: int = 3

    def variables_of(self, version: Version) -> dict[str, str]:
        """Return the environment variables for building one release."""
        special = [variables for versions, variables in self.variables_for.items() if _within(version, versions)]
        return {name: value for variables in (self.variables, *special) for name, value in variables.items()}

    def revision_for(self, build: Build, extras: set[str], wanted: SpecifierSet) -> Revision | None:
        """Return the first revision that is known to build with this torch, or else the first that may."""
        fitting = [r for r in self.revisions if r.suits(build) and r.is_wanted(extras, wanted)]
        return next((r for r in fitting if series(build.version) in r.known), next(iter(fitting), None))

    def why_not(self, version: str, build: Build, gpus: Sequence[Capability]) -> str | None:
        """Return a sentence on why a locked source cannot be built with this torch or for these cards, or None."""
        # The user's own source has no version, and need not share the faults of the published one.
        if version == "0":
            return None
        if not _within(build.version, self.torch):
            return f"{self.name} cannot be built with torch {build.version}: {self.torch_reason}. Run `gpuenv solve`."
        for revision in self.revisions:
            if revision.revision == version and not _within(build.cuda, revision.cuda):
                return f"{self.name} {version} cannot be built with CUDA {build.cuda}. Run `gpuenv solve`."
        for limit in self.limits:
            if limit.holds(build, gpus) and not limit.admits(version):
                return f"{self.name} {version} {limit.reason}."
        return None


def is_addon(name: str) -> bool:
    """Return whether a package is an add-on by its name alone. Any other is one if its source needs torch."""
    return name in settings("addons")


def elsewhere(name: str) -> dict[str, str]:
    """Return what data/names.toml says of a package that PyPI does not really have. It is empty for any other."""
    return dict(settings("names")["elsewhere"].get(name, {}))


def recipe_for(name: str) -> Recipe:
    """Return an add-on's recipe. A package that the table lacks is built the way most extensions are."""
    entry: dict[str, Any] = dict(settings("addons").get(name) or settings("builds").get(name, {}))
    entry["revisions"] = [Revision(**revision) for revision in entry.get("revisions", ())]
    entry["limits"] = [Limit(**limit) for limit in entry.get("limits", ())]
    return Recipe(name, **entry)
