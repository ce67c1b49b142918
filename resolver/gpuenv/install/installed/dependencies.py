"""Which of an environment's Python packages need which."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.backends.uv.families import stands_in
from gpuenv.graphs import reachable
from gpuenv.host.detect import this_platform
from gpuenv.install.installed.packages import InstalledPackage, Packages
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.release import Release
from gpuenv.model.request import name_of


def _declared(package: InstalledPackage) -> Iterator[Requirement]:
    """Yield a package's requirements, but for those that cannot be read or whose marker makes no sense."""
    for line in package.requires:
        with suppress(ValueError):
            if (requirement := Requirement(line)).marker:
                requirement.marker.evaluate()
            yield requirement


class Dependencies:
    """The requirements in the packages' metadata, as they apply on this machine under one Python."""

    def __init__(self, packages: Packages, python: Release) -> None:
        self.installed = {package.name: package for package in reversed(packages.python)}
        """Of several packages with one name, this has the first on Python's path."""
        self._machine = marker_environment(python, this_platform())
        self._declared = {name: list(_declared(package)) for name, package in self.installed.items()}
        self._below: dict[str, frozenset[str]] = {}

    def _applying(self, name: str, extra: str) -> list[Requirement]:
        machine = self._machine | {"extra": extra}
        return [each for each in self._declared.get(name, ()) if not each.marker or each.marker.evaluate(machine)]

    @cached_property
    def required(self) -> dict[str, list[Requirement]]:
        """What each package cannot do without."""
        return {name: self._applying(name, "") for name in self.installed}

    def optional(self, name: str) -> set[str]:
        """Return the names that only a package's extras ask for."""
        return set(map(name_of, self._declared.get(name, ()))) - set(map(name_of, self.required.get(name, ())))

    def below(self, name: str) -> frozenset[str]:
        """Return a package's name and those of all that it needs, with the extras that are asked for on the way."""
        if name not in self._below:
            self._below[name] = frozenset(found for found, _ in reachable([(name, "")], self._needs))
        return self._below[name]

    def _needs(self, node: tuple[str, str]) -> Iterator[tuple[str, str]]:
        """Yield what a package needs with one of its extras, or with "" for none, as such pairs too."""
        requirements = self._applying(*node) if node[1] else self.required.get(node[0], ())
        return ((name_of(each), extra) for each in requirements for extra in ("", *each.extras))

    @cached_property
    def roots(self) -> set[str]:
        """The packages that no other needs. Of several that need each other, the first by name stands for all."""
        below = {name: self.below(name) for name in self.installed}
        return {
            name
            for name in below
            if not any(name in below[other] and (other < name or other not in below[name]) for other in below)
        }

    def is_met(self, requirement: Requirement) -> bool:
        """Return whether what is installed meets a requirement. A local version, such as +cu124, is left aside."""
        name = name_of(requirement)
        if not (package := self.installed.get(name)):
            return any(stands_in(other, name) for other in self.installed)
        allowed = SpecifierSet(",".join(str(part).partition("+")[0] for part in requirement.specifier))
        return not package.release or allowed.contains(package.release.base_version) or package.release in allowed

    def unmet(self, name: str) -> list[Requirement]:
        return [each for each in self.required.get(name, ()) if not self.is_met(each)]
