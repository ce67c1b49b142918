"""What a project asks for, and what became of each of its lines on the way to a Request."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.model.origin import Origin
from gpuenv.model.request import Request, name_of
from gpuenv.model.versions import lower_bounds
from gpuenv.project.code.values import Wanted
from gpuenv.project.remarks import Change, Remark
from gpuenv.project.scan import Kind, Line
from gpuenv.tables import settings

OVERRIDDEN = "the command line says otherwise"


@dataclass(frozen=True)
class GitLine:
    """A line that is left out because it installs from a repository."""

    url: str
    requirement: Requirement | None
    remark: Remark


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
    folders: dict[Path, Line] = field(default_factory=dict)
    """The folders that lines install, each with the first such line."""
    git_lines: list[GitLine] = field(default_factory=list)
    """The lines among `left_out` for which PyPI may have a release."""
    unwanted: dict[str, str] = field(default_factory=dict)
    """The packages that no import may bring, each with the reason."""
    cuda_hint: Line | None = None
    """A CUDA that the project mentions without pinning it."""
    exported: bool = False
    """Whether conda wrote the list, so that it holds all that a machine had."""
    accepted: list[tuple[Requirement, Line]] = field(default_factory=list)
    """The requirements that bind, each with its line. They join `request` once every line has been read."""
    imported: list[Wanted] = field(default_factory=list)
    """What is in `request` only because the project's code imports it."""
    chosen_by: dict[str, Line] = field(default_factory=dict)
    """The first line that names `python`, and the first that pins `cuda`."""
    _by_name: dict[str, list[tuple[Requirement, Line]]] = field(default_factory=dict)

    def extend(self, key: Literal["conda", "from_source", "channels", "indexes", "links"], item: str) -> None:
        """Add an item to one of the request's lists, unless it is there."""
        longer: dict[str, Any] = {key: tuple(dict.fromkeys((*getattr(self.request, key), item)))}
        self.request = replace(self.request, **longer)

    def leave_out(self, line: Line, reason: str, flag: str | None = None) -> None:
        self.left_out.append(Remark(line.text, reason, line.origin, flag))

    def put_aside(self, line: Line, reason: str) -> None:
        self.set_aside.append(Remark(str(line), reason, line.origin))

    def put_aside_as_system_library(self, line: Line) -> None:
        self.put_aside(line, settings("projects")["accidents"][0]["reason"])

    def change(self, line: Line, name: str, after: str | None, reason: str) -> None:
        """Record that a line cannot stand as it is. That blocks a solve, unless the line is from a weaker file."""
        if line.is_firm:
            self.changes.append(Change(name, str(line), after, reason, line.origin))
        else:
            self.put_aside(line, reason)

    def overrule(self, line: Line, name: str, winner: Line, asked: str) -> None:
        """Record that a line loses to a stronger one, which asks for `asked`."""
        is_later = line.changed and winner.changed and winner.changed > line.changed
        reason = f"{winner.origin} asks for {asked}" + " and has changed more recently" * bool(is_later)
        self.change(replace(line, is_firm=line.is_firm and winner.is_firm), name, asked, reason)

    def add(self, requirement: Requirement, line: Line) -> None:
        """Add a line's requirement, unless the command line or an earlier line contradicts it."""
        name = name_of(requirement)
        if self.given.specifier(name):
            self.put_aside(line, OVERRIDDEN)
            return
        earlier = self._by_name.setdefault(name, [])
        is_overridden = line.kind != Kind.OVERRIDE and any(its.kind == Kind.OVERRIDE for _, its in earlier)
        if is_overridden and requirement.specifier:
            self.put_aside(line, f"{self.origins[name]} overrides it")
            requirement.specifier, line = SpecifierSet(), replace(line, alternatives=())
        rivals = [pair for pair in earlier if pair[0].marker == requirement.marker]
        rivals = [pair for pair in rivals if (pair[0].specifier & requirement.specifier).is_unsatisfiable()]
        for other, its in rivals:
            # A lower bound says what the code needs, and so even a stronger line cannot go below it.
            if (
                its.kind == Kind.OVERRIDE
                or not (other.specifier & lower_bounds(requirement.specifier)).is_unsatisfiable()
            ):
                self.overrule(line, name, its, str(other))
                return
        for rival in rivals:
            self.overrule(rival[1], name, line, str(requirement))
            earlier.remove(rival)
            self.accepted.remove(rival)
        earlier.append((requirement, line))
        self.accepted.append((requirement, line))
        self.origins[name] = next((its for other, its in earlier if other.specifier), earlier[0][1]).origin

    def finish(self, python: str | None) -> None:
        """Put the accepted requirements into the request. A limit on a package that is asked for joins them."""
        limiting = (Kind.CONSTRAINT, Kind.OVERRIDE)
        asked = [*(r for r, line in self.accepted if line.kind not in limiting), *self.request.requirements]
        limits, names = [r for r, line in self.accepted if line.kind in limiting], set(map(name_of, asked))
        self.request = replace(
            self.request,
            requirements=(*dict.fromkeys(asked), *(r for r in limits if name_of(r) in names)),
            constraints=tuple(r for r in limits if name_of(r) not in names),
            overrides=tuple(r for r, line in self.accepted if line.kind == Kind.OVERRIDE),
            python=python,
        )
