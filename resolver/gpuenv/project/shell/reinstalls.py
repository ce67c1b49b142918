"""Tracking how a later command replaces what an earlier one, or the base image, installed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import pip_versions, pypi_name
from gpuenv.model.origin import Origin
from gpuenv.model.request import altered, read_requirement
from gpuenv.project.scan import Kind, Line, Scan
from gpuenv.tables import settings


class InstallHistory:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self.is_kept = True
        """Whether the commands are known to run one after the other."""
        self._by_name: dict[str, dict[int, Requirement]] = {}
        """For each package, the requirements that are installed so far, by their indexes in the scan's lines."""

    @contextmanager
    def command(self, origin: Origin, *, upgrades: bool = False) -> Iterator[None]:
        """Treat all that the block reads as installed by one command."""
        with self._scan.recording() as indexes:
            yield
        if not self.is_kept:
            return
        lines = self._scan.lines
        new = {
            index: r for index in sorted(indexes) if not lines[index].replaced and (r := requirement_of(lines[index]))
        }
        for index, later in new.items():
            # With a file, --upgrade is a habit, and no wish to lose an earlier pin.
            is_upgraded = upgrades and lines[index].origin == origin
            for old, earlier in list(self._by_name.get(later.name, {}).items()):
                clashes = later.url or (earlier.specifier & later.specifier).is_unsatisfiable()
                may_replace = old not in new and later.marker in (None, earlier.marker)
                if may_replace and (clashes or (is_upgraded and earlier.specifier)):
                    self._replace(later.name, old, f"{origin} installs {lines[index]} in its place")
            if later.name in settings("torch")["compiled_dependents"] and "==" in str(later.specifier):
                for old, earlier in list(self._by_name.get("torch", {}).items()):
                    if lines[old].from_image and earlier.specifier:
                        self._replace("torch", old, f"{lines[index]} ({origin}) brings the torch that it needs")
        for index, requirement in new.items():
            self._by_name.setdefault(requirement.name, {})[index] = requirement

    def remove(self, names: Iterable[str], origin: Origin) -> None:
        for name in (pypi_name(canonicalize_name(name)) for name in names):
            for index in list(self._by_name.get(name, ())):
                self._replace(name, index, f"{origin} uninstalls it")

    def _replace(self, name: str, index: int, reason: str) -> None:
        del self._by_name[name][index]
        lines = self._scan.lines
        lines[index] = replace(lines[index], replaced=reason)
        if lines[index].from_image and name in FRAMEWORKS:
            # The image's CUDA is that of its own framework.
            for other, line in enumerate(lines):
                if (line.kind, line.origin) == (Kind.CUDA, lines[index].origin):
                    lines[other] = replace(line, replaced=reason)


def requirement_of(line: Line) -> Requirement | None:
    """Return a pip or conda line as a pip requirement under PyPI's name, or None if it cannot be one."""
    if line.kind not in (Kind.PIP, Kind.CONDA):
        return None
    name, versions, _ = line.conda_parts
    try:
        requirement = read_requirement(line.text if line.kind == Kind.PIP else name + pip_versions(versions))
    except InvalidRequirement:
        return None
    return altered(requirement, name=pypi_name(requirement.name))
