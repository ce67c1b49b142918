"""Commands run one after another, so a later one replaces what an earlier one, or the base image, installed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import pip_versions, pypi_name
from gpuenv.model.origin import Origin
from gpuenv.project.reading import Kind, Line, Reading
from gpuenv.tables import settings


class Installed:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._by_name: dict[str, dict[int, Requirement]] = {}
        """What has been installed so far, each under its place among the project's lines."""

    @contextmanager
    def command(self, origin: Origin, *, upgrades: bool = False) -> Iterator[None]:
        """Everything that is read within is installed by one command."""
        with self._reading.collecting() as places:
            yield
        lines = self._reading.lines
        new = {place: r for place in sorted(places) if not lines[place].replaced and (r := _requirement(lines[place]))}
        for place, later in new.items():
            # With a file, --upgrade is a habit, and no wish to lose an earlier pin.
            is_upgraded = upgrades and lines[place].origin == origin
            for old, earlier in list(self._by_name.get(later.name, {}).items()):
                clashes = later.url or (earlier.specifier & later.specifier).is_unsatisfiable()
                if (
                    old not in new
                    and later.marker in (None, earlier.marker)
                    and (clashes or (is_upgraded and earlier.specifier))
                ):
                    self._replace(later.name, old, f"{origin} installs {lines[place]} in its place")
            if later.name in settings("torch")["compiled_dependents"] and "==" in str(later.specifier):
                for old, earlier in list(self._by_name.get("torch", {}).items()):
                    if lines[old].from_image and earlier.specifier:
                        self._replace("torch", old, f"{lines[place]} ({origin}) brings the torch that it needs")
        for place, requirement in new.items():
            self._by_name.setdefault(requirement.name, {})[place] = requirement

    def remove(self, names: Iterable[str], origin: Origin) -> None:
        for name in (pypi_name(canonicalize_name(name)) for name in names):
            for place in list(self._by_name.get(name, ())):
                self._replace(name, place, f"{origin} uninstalls it")

    def _replace(self, name: str, place: int, reason: str) -> None:
        del self._by_name[name][place]
        lines = self._reading.lines
        lines[place] = replace(lines[place], replaced=reason)
        if lines[place].from_image and name in FRAMEWORKS:
            # The image's CUDA is that of its own framework.
            for other, line in enumerate(lines):
                if (line.kind, line.origin) == (Kind.CUDA, lines[place].origin):
                    lines[other] = replace(line, replaced=reason)


def _requirement(line: Line) -> Requirement | None:
    """In pip's terms, under PyPI's name."""
    if line.kind not in (Kind.PIP, Kind.CONDA):
        return None
    name, versions, *_ = [*line.text.split(), ""]
    try:
        requirement = Requirement(line.text if line.kind == Kind.PIP else name + pip_versions(versions))
    except InvalidRequirement:
        return None
    requirement.name = pypi_name(requirement.name)
    return requirement
