"""All that a lock installs, whoever installs it, and what needs what."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from gpuenv.errors import InputError
from gpuenv.lock.lock import Lock
from gpuenv.model.names import conda_name, pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX
from gpuenv.rules.recipes import recipe_for
from gpuenv.wording import listing

Owner = Literal["conda", "pip", "source", "editable"]


class Node(NamedTuple):
    """One package. Its name is not enough, since conda's tzdata and PyPI's are two things."""

    name: str
    version: str
    manager: Owner


class Graph:
    def __init__(self, lock: Lock) -> None:
        self.lock = lock
        own = {each.name for each in lock.editables}
        self.packages = {Node(each.name, each.version, each.manager): each for each in lock.packages}
        # The project's own version is whatever its build makes of its files.
        built = (
            Node(each.name, "", "editable") if each.name in own else Node(each.name, each.version, "source")
            for each in lock.all_builds
        )
        self.nodes = sorted([*self.packages, *built])
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        """The packages by their PyPI names."""
        for node in self.nodes:
            self._by_name[pypi_name(node.name)].append(node)

    def named(self, name: str) -> list[Node]:
        """Return the packages that go by a PyPI or conda name, whoever installs them."""
        return list(self._by_name.get(pypi_name(name), ()))

    def exactly(self, name: str, manager: Owner) -> list[Node]:
        return [node for node in self.named(name) if (node.name, node.manager) == (name, manager)]

    def supplying(self, name: str) -> list[Node]:
        """Return the package that meets a requirement on a PyPI name, or none."""
        named = self.named(name)
        of_pip = [node for node in named if node.manager != "conda"]
        of_python = [node for node in named if node in self.packages and "python" in self.packages[node].dependencies]
        return (of_pip or self.exactly(conda_name(name), "conda") or of_python or self._stand_ins(name) or named)[:1]

    def _stand_ins(self, name: str) -> list[Node]:
        replaced = re.compile(rf"in place of {re.escape(name)}[,:]")
        others = (each.name for each in self.lock.additions if each.kind == "stand-in" and replaced.match(each.reason))
        return [node for other in others for node in self.named(other)]

    def meant_by(self, typed: str) -> list[Node]:
        """Return the packages that a user means by a name in any spelling. Raises InputError if there is none."""
        name = canonicalize_name(spec_name(typed.strip().removeprefix(CONDA_PREFIX)))
        spellings = {node: {canonicalize_name(node.name), pypi_name(node.name)} for node in self.nodes}
        wanted = {name, pypi_name(name), pypi_name(name.replace("-", "_"))}
        found = [node for node in self.nodes if wanted & spellings[node]] or self._stand_ins(name)
        if typed.startswith(CONDA_PREFIX):
            found = [node for node in found if node.manager == "conda"]
        if found:
            return found
        if reason := self.lock.platforms[0].left_out.get(pypi_name(name)):
            raise InputError(f"The lock's part for {self.lock.label} leaves out {pypi_name(name)}: {reason}.")
        names = sorted(set[str]().union(*spellings.values()), key=lambda other: (len(other), other))
        near = [*(other for other in names if len(name) > 2 and name in other), *get_close_matches(name, names, 3, 0.7)]
        hint = f" It has {listing(list(dict.fromkeys(near)), 6)}." * bool(near)
        part = "" if self.lock.for_gpu else f"'s part for {self.lock.label}"
        raise InputError(f"The lock{part} has no package {typed!r}.{hint}")

    @cached_property
    def requested(self) -> dict[Node, list[str]]:
        """The packages that the request names, in its order, each with the specs that do."""
        found = defaultdict(list)
        request = self.lock.request.on(self.lock.python, self.lock.platform)
        for requirement in request.requirements:
            for node in self.supplying(canonicalize_name(requirement.name)):
                found[node].append(str(requirement))
        for spec in request.conda:
            for node in self.exactly(spec_name(spec.rpartition("::")[2]).lower(), "conda"):
                found[node].append(CONDA_PREFIX + spec)
        return dict(found)

    @cached_property
    def needs(self) -> dict[Node, list[Node]]:
        """The packages that each one needs directly."""
        return {node: sorted(set(self._needed_by(node)) - {node}) for node in self.nodes}

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        """The packages that need each one directly."""
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node, needs in self.needs.items():
            for needed in needs:
                found[needed].append(node)
        return found

    def _needed_by(self, node: Node) -> Iterator[Node]:
        names = list(self.lock.platforms[0].unlisted_needs.get(node.name, ()))
        if package := self.packages.get(node):
            yield from (each for name in package.dependencies for each in self.exactly(name, package.manager))
            yield from (each for name in package.also_needs for each in self.exactly(name, "conda"))
        elif any(source.name == node.name for source in self.lock.source_builds):
            names += ["torch", *map(spec_name, recipe_for(node.name).requires)]
        # The reason for a library begins with the package that links or opens it.
        libraries = (each for each in self.lock.additions if each.kind == "library")
        names += [each.name for each in libraries if each.reason.split()[:1] == [pypi_name(node.name)]]
        yield from (each for name in names for each in self.supplying(name))
