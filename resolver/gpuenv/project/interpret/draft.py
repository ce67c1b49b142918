"""What a project asks for, and what became of each of its lines on the way to a Request."""

from __future__ import annotations

from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.model.origin import Origin
from gpuenv.model.request import Request, name_of
from gpuenv.project.interpret.choices import OVERRIDDEN
from gpuenv.project.remarks import Change, Remark
from gpuenv.project.scan import Kind, Line
from gpuenv.tables import settings


@dataclass
class Draft:
    request: Request
    """The request, with the changes made."""
    given: Request
    """What the command line asks for, without what its markers rule out."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """Where the project first names each package, `python` and `cuda`."""
    changes: list[Change] = field(default_factory=list)
    left_out: list[Remark] = field(default_factory=list)
    set_aside: list[Remark] = field(default_factory=list)
    conda_lines: dict[str, Line] = field(default_factory=dict)
    """The conda line behind each requirement that has one, in case PyPI turns out to have no such wheel."""
    unnamed: list[Line] = field(default_factory=list)
    """URLs that are to be installed, and whose names only their content tells."""
    cuda_hint: Line | None = None
    """A CUDA that the project mentions without pinning it."""
    exported: bool = False
    """Whether conda wrote the list, so that it holds all that a machine had."""
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    """`requirements` and `constraints` are collected here until every line has been read."""
    with_gaps: list[tuple[Requirement, Line]] = field(default_factory=list)
    """The requirements whose lines join ranges by "or", so that the gaps between those are yet to be excluded."""
    image_months: dict[str, Line] = field(default_factory=dict)
    """The frameworks that come with an image which is named by its month."""
    overrides: list[Requirement] = field(default_factory=list)
    _by_name: dict[str, list[tuple[Requirement, Origin]]] = field(default_factory=dict)

    def put_aside(self, line: Line, reason: str) -> None:
        self.set_aside.append(Remark(str(line), reason, line.origin))

    def put_aside_as_system_library(self, line: Line) -> None:
        self.put_aside(line, settings("projects")["accidents"][0]["reason"])

    def change(self, line: Line, name: str, after: str | None, reason: str) -> None:
        self.changes.append(Change(name, str(line), after, reason, line.origin))

    def add(self, requirement: Requirement, line: Line) -> None:
        """Add a line's requirement, unless the command line or an earlier line contradicts it."""
        name = name_of(requirement)
        if name in self.request.names() and self.request.specifier(name):
            self.put_aside(line, OVERRIDDEN)
            return
        if line.kind == Kind.OVERRIDE:
            self.overrides.append(requirement)
        elif any(name_of(other) == name for other in self.overrides) and requirement.specifier:
            self.put_aside(line, f"{self.origins[name]} overrides it")
            requirement.specifier = SpecifierSet()
        elif line.alternatives:
            self.with_gaps.append((requirement, line))
        if line.month:
            self.image_months[name] = line
        earlier = self._by_name.setdefault(name, [])
        for other, origin in earlier:
            if other.marker == requirement.marker and (other.specifier & requirement.specifier).is_unsatisfiable():
                self.change(line, name, str(other), f"{origin} asks for {other}")
                return
        earlier.append((requirement, line.origin))
        if name not in self.origins or requirement.specifier:
            self.origins[name] = next((origin for r, origin in earlier if r.specifier), line.origin)
        (self.constraints if line.kind in (Kind.CONSTRAINT, Kind.OVERRIDE) else self.requirements).append(requirement)
