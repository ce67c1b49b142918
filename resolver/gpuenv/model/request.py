"""What the user asked for, as one value."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv.credentials import mask_tokens_of, redact
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.origin import Origin
from gpuenv.model.release import Release

Source = Literal["auto", "conda", "pip"]
CONDA_PREFIX = "conda:"


_canonical = cache(canonicalize_name)
read_requirement = cache(Requirement)
"""Parse a line once, however many questions have it. The result is shared, so only `altered` may change it."""


@cache
def _admits_any_patch(specifier: SpecifierSet, python: Release) -> bool:
    return any(f"{python}.{patch}" in specifier for patch in range(50))


def name_of(requirement: Requirement) -> str:
    return _canonical(requirement.name)


def altered(requirement: Requirement, **parts: object) -> Requirement:
    """Return a copy of a requirement with another `specifier`, `marker` or `extras`."""
    # `copy` would print the requirement and parse it again.
    other = Requirement.__new__(Requirement)
    for part in ("name", "url", "extras", "specifier", "marker"):
        setattr(other, part, parts.get(part, getattr(requirement, part)))
    return other


@dataclass(frozen=True)
class Policy:
    """How strictly a build is judged."""

    allow_ptx_jit: bool = False
    strict_driver: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    """A solve never changes it. What gpuenv adds is kept apart, in model/addition.py."""

    requirements: tuple[Requirement, ...] = ()
    """Python packages by their PyPI names. Any frameworks that were named are among them."""
    conda: tuple[str, ...] = ()
    """Match specs of the packages that must come from conda."""
    from_source: tuple[str, ...] = ()
    """The names of the requirements that are to be compiled against torch, whether or not they come prebuilt."""
    folders: dict[str, Path] = field(default_factory=dict, hash=False)
    """The user's own extensions, by name."""
    python: str | None = None
    """A version such as `3.11`, or a range."""
    cuda: str | None = None
    """`12` or `12.4`."""
    from_specs: tuple[str, ...] = field(default=(), compare=False)
    """Which of `python` and `cuda` only a spec has set, as `cudatoolkit=10.1` does. `--relax` never moves a flag."""
    nvcc: Release | None = None
    """The CUDA toolkit of the machine that installs. By default, those of the machine that solves count."""
    source: Source = "auto"
    channels: tuple[str, ...] = ()
    torch_index: str | None = None
    allow_ptx_jit: bool = False
    strict_driver: bool = False
    no_torch: bool = False
    """Whether torch stays out when nothing names or needs a framework."""
    constraints: tuple[Requirement, ...] = ()
    """Ranges that hold should something need the package."""
    overrides: tuple[Requirement, ...] = ()
    """Ranges that hold in place of whatever other packages ask of the package."""
    indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    """These two are a project's own extra indexes and pages of links."""
    exclude_newer: date | None = None
    """What is not pinned is of this day or earlier, where that solves."""
    groups: tuple[str, ...] = ()
    """The project's dependency groups and extras that are locked as well."""
    no_gpu_check: tuple[str, ...] = ()
    """The packages for which the CPU will do."""
    forward_compat: bool = False
    """Whether NVIDIA's cuda-compat may stand in for an old driver."""
    origins: dict[str, Origin] = field(default_factory=dict, compare=False)
    """Where a project names each package, `python` and `cuda`. The rest came from the command line."""

    def __post_init__(self) -> None:
        """Register the tokens in the sources' paths, so that from here on no message, lock or cache gets one."""
        for source in filter(None, (self.torch_index, *self.channels, *self.indexes, *self.links)):
            mask_tokens_of(source)
        for requirement in (*self.requirements, *self.constraints, *self.overrides):
            if requirement.url:
                mask_tokens_of(requirement.url, is_file=True)

    @cached_property
    def _by_name(self) -> dict[str, list[Requirement]]:
        found: dict[str, list[Requirement]] = {}
        for requirement in self.requirements:
            found.setdefault(name_of(requirement), []).append(requirement)
        return found

    @property
    def policy(self) -> Policy:
        return Policy(self.allow_ptx_jit, self.strict_driver)

    def specifier(self, name: str) -> SpecifierSet:
        """Return all that is asked of one package's version."""
        asked = [r.specifier for r in self._by_name.get(name, ())]
        return asked[0] if len(asked) == 1 else SpecifierSet(",".join(map(str, asked)))

    def extras(self, name: str) -> set[str]:
        return {extra for r in self._by_name.get(name, ()) for extra in r.extras}

    def url(self, name: str) -> str | None:
        return next((r.url for r in self._by_name.get(name, ()) if r.url), None)

    def is_from_git(self, name: str) -> bool:
        return (self.url(name) or "").startswith("git+")

    def must_compile(self, name: str) -> bool:
        """Return whether a package is to be compiled, because `--build` says so or its URL is not a wheel's."""
        url = self.url(name)
        return name in (*self.from_source, *self.folders) or bool(url and not url.endswith(".whl"))

    def urls(self) -> list[str]:
        """Return the wheel sources that the user named, with any credentials."""
        return [
            url for url in (self.torch_index, *self.indexes, *self.links, *(r.url for r in self.requirements)) if url
        ]

    def frameworks(self) -> list[str]:
        """Return the frameworks that are named. The first has the first say in which CUDA they share."""
        return [name for name in FRAMEWORKS if name in self._by_name]

    def names(self) -> list[str]:
        return list(self._by_name)

    @property
    def python_specifier(self) -> SpecifierSet:
        return SpecifierSet(f"=={self.python}.*" if self.python and self.python[0].isdigit() else self.python or "")

    def allows_python(self, python: Release) -> bool:
        """Return whether any patch release of that Python will do."""
        return not self.python or _admits_any_patch(self.python_specifier, python)

    def allows_cuda(self, cuda: Release) -> bool:
        return self.cuda in (None, str(cuda), str(cuda.major))

    def with_specifier(self, name: str, specifier: str) -> Request:
        """Ask for another version of a package, if it is asked for at all."""
        return self.with_specifiers({name: specifier})

    def with_specifiers(self, specifiers: Mapping[str, str]) -> Request:
        def changed(requirement: Requirement) -> Requirement:
            if name_of(requirement) in specifiers and not requirement.url:
                return altered(requirement, specifier=SpecifierSet(specifiers[name_of(requirement)]))
            return requirement

        return replace(
            self,
            requirements=tuple(dict.fromkeys(map(changed, self.requirements))),
            constraints=tuple(map(changed, self.constraints)),
            overrides=tuple(map(changed, self.overrides)),
        )

    def on(self, python: Release, platform: str) -> Request:
        """Return the request without the requirements whose markers rule out that machine."""
        machine = marker_environment(python, platform)

        def applying(requirements: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
            return tuple(r for r in requirements if not r.marker or r.marker.evaluate(machine))

        return replace(self, requirements=applying(self.requirements), constraints=applying(self.constraints))

    def without_names(self, names: Iterable[str]) -> Request:
        return self.without(str(requirement) for name in names for requirement in self._by_name.get(name, ()))

    def without(self, specs: Iterable[str]) -> Request:
        dropped = set(specs)
        kept = tuple(r for r in self.requirements if str(r) not in dropped)
        return replace(
            self,
            requirements=kept,
            from_source=tuple(name for name in self.from_source if name in map(name_of, kept)),
            conda=tuple(spec for spec in self.conda if CONDA_PREFIX + spec not in dropped),
        )

    @property
    def specs(self) -> list[str]:
        return [*map(str, self.requirements), *(CONDA_PREFIX + spec for spec in self.conda)]

    def args(self) -> list[str]:
        """Return the command-line arguments that give this request, without credentials."""
        options = [
            *(("--build", name) for name in self.from_source),
            *(("--build", os.path.join(".", os.path.relpath(folder))) for folder in self.folders.values()),
            *(("--no-gpu-check", name) for name in self.no_gpu_check),
            *(("--group", name) for name in self.groups),
            ("--python", self.python),
            ("--cuda", self.cuda),
            ("--nvcc", self.nvcc and str(self.nvcc)),
            ("--source", self.source if self.source != "auto" else None),
            *(("--channel", channel) for channel in self.channels),
            ("--torch-index", self.torch_index),
            ("--exclude-newer", self.exclude_newer and str(self.exclude_newer)),
        ]
        words = [*self.specs, *(word for flag, value in options if value for word in (flag, value))]
        words += ["--allow-ptx-jit"] * self.allow_ptx_jit + ["--strict-driver"] * self.strict_driver
        words += ["--no-torch"] * self.no_torch + ["--forward-compat"] * self.forward_compat
        return [redact(word) for word in words]
