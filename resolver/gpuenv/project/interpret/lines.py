"""Turning a project's lines into a Request. Lines that only describe the author's machine are set aside."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.errors import InputError
from gpuenv.model.names import pip_versions, pypi_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.project.interpret.choices import read_cuda, read_python
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.locations import read_location
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.interpret.sources import read_source
from gpuenv.project.machines import reason_to_set_aside
from gpuenv.project.project import Project
from gpuenv.project.remarks import Remark
from gpuenv.project.scan import Kind, Line, as_reason, is_page
from gpuenv.project.specs.markers import (
    Pythons,
    allowed_pythons,
    decided,
    holds,
    limited_to,
    python_groups,
    shapes_the_stack,
)
from gpuenv.project.specs.parsing import cuda_of_variant, is_framework_part, parse_request, usual_name
from gpuenv.rules.declared import conda_cuda, lacks_cuda
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_PYTHON_BUILD = re.compile(r"py[\d_h]|pypi|dev_0|cp\d\d")
WITHOUT_CUDA = "a build without CUDA"
"""It ends the reason of each change that only a GPU calls for."""
_RULED_OUT = "its marker rules out this machine"
_PIP_KINDS = (Kind.PIP, Kind.CONSTRAINT, Kind.OVERRIDE)


def drafts_of(
    project: Project, given: Request, platform: str, *, project_sources: bool, preferred: Release | None = None
) -> Iterator[Draft]:
    """Yield the drafts to try in turn. There is one, unless markers pin the stack differently for different Pythons.

    `given` is what the command line asks for, and overrides the project.
    """
    # Markers need to know the Python, so a first reading takes only the lines that name it.
    first = _LineReader(given, (), allowed_pythons(given), platform, project_sources)
    for line in filter(_is_about_python, project.lines):
        first.read(line)
    allowed = replace(given, python=first.draft.request.python)
    active = [line for line in project.lines if platform in line.platforms and not line.replaced]
    listed = []
    for line in (line for line in active if line.kind in _PIP_KINDS):
        with _leaving_out_errors(line, first.draft):
            listed.append(_requirement(line, platform))
    for pythons in python_groups((*listed, *given.requirements), allowed, platform, preferred):
        reader = _LineReader(decided(given, pythons, platform), active, pythons, platform, project_sources)
        for line in sorted(project.lines, key=lambda line: (not _is_about_python(line), line.kind != Kind.OVERRIDE)):
            reader.read(line)
        reader.draft.finish(limited_to(pythons, allowed))
        yield reader.draft


@contextmanager
def _leaving_out_errors(line: Line, draft: Draft) -> Iterator[None]:
    """Leave out a line that makes no sense, unless it is one of a list's."""
    try:
        yield
    except InputError as error:
        if line.is_firm and not is_page(line.origin.path):
            raise
        draft.leave_out(line, as_reason(error, line.origin))


def _is_about_python(line: Line) -> bool:
    return bool(re.match(r"python(?![\w.-])", line.text))


def _requirement(line: Line, platform: str) -> Requirement:
    """Parse a pip line into a requirement, under the name that PyPI has for it."""
    try:
        requirement = Requirement(line.text)
        holds(requirement, [Release(3, 0)], platform)
    except (ValueError, KeyError) as error:
        raise line.origin.error(f"its marker cannot be evaluated: {error}") from None
    requirement.name = usual_name(requirement.name)
    return requirement


class _LineReader:
    def __init__(
        self, given: Request, lines: Sequence[Line], pythons: Pythons, platform: str, project_sources: bool
    ) -> None:
        conda = {line.text.split()[0] for line in lines if line.kind == Kind.CONDA}
        self.draft = Draft(given, given, exported=bool(conda & set(settings("projects")["marks_of_export"])))
        self.pythons, self.platform, self.project_sources = pythons, platform, project_sources
        for line in lines:
            read_source(line, self.draft, allowed=project_sources)

    def read(self, line: Line) -> None:
        with _leaving_out_errors(line, self.draft):
            self._read(line)

    def _read(self, line: Line) -> None:
        if line.kind == Kind.UNUSED:
            self.draft.leave_out(line, line.why, line.flag)
        elif line.replaced:
            self.draft.put_aside(line, line.replaced)
        elif self.platform not in line.platforms:
            self.draft.put_aside(line, "it is for another platform")
        elif line.kind == Kind.CUDA:
            self.draft.cuda_hint = self.draft.cuda_hint or line
        elif line.kind in (Kind.INDEX, Kind.LINKS) and (cuda := conda_cuda(line.text.partition("/whl")[2])):
            if line.is_firm or not self.draft.cuda_hint:
                self.draft.cuda_hint = replace(line, text=str(cuda))
        elif line.kind == Kind.LOCATION:
            location, _, marker = line.text.partition(" ; ")
            unnamed = replace(line, text=f"unnamed ; {marker}")
            if marker and not holds(_requirement(unnamed, self.platform), self.pythons, self.platform):
                self.draft.put_aside(line, _RULED_OUT)
            else:
                self._read_location(location, None, line)
        elif line.kind == Kind.CONDA:
            self._read_conda(line)
        elif line.kind in _PIP_KINDS:
            self._read_pip(_requirement(line, self.platform), line)

    def _read_location(self, location: str, requirement: Requirement | None, line: Line) -> None:
        if replacement := read_location(location, requirement, line, self.draft, fetch=self.project_sources):
            self._read_pip(replacement, line)

    def _read_conda(self, line: Line) -> None:
        name, versions, build = line.conda_parts
        from_pip = build in ("pypi_0", "dev_0")
        project = name if from_pip else settings("projects")["conda_names"].get(name) or pypi_name(name)
        span = pip_versions(versions)
        if "|" in versions:
            with suppress(ValueError):
                span, alternatives = span_of("||".join(pip_versions(part) or "*" for part in versions.split("|")))
                line = replace(line, alternatives=alternatives)
        if name == "python":
            read_python(span, line, self.draft)
        elif name in settings("projects")["cuda_packages"] and not from_pip:
            read_cuda(versions, line, self.draft)
        elif name in settings("names")["refused"]:
            self.draft.change(line, name, None, f"{name} asks for {WITHOUT_CUDA}")
            if name.startswith("pytorch"):
                self._read_pip(Requirement(f"torch{span}"), line)
        elif build == "dev_0":
            self.draft.left_out.append(Remark(name, "installed from a checkout", line.origin, "--build DIR"))
        elif not from_pip and (reason := reason_to_set_aside(name, "conda", *["exported"] * self.draft.exported)):
            self.draft.put_aside(line, reason)
        elif self.draft.exported and build and not _PYTHON_BUILD.search(build) and not is_framework_part(project):
            self.draft.put_aside_as_system_library(line)
        else:
            try:
                requirement = Requirement(project + span)
            except InvalidRequirement:
                # No wheel has such a name or version.
                if self.draft.exported:
                    self.draft.put_aside_as_system_library(line)
                else:
                    self.draft.extend("conda", f"{name} {versions}".strip())
                return
            if not from_pip:
                self.draft.conda_lines.setdefault(name_of(requirement), line)
            self._read_pip(requirement, line, build)

    def _read_pip(self, requirement: Requirement, line: Line, build: str = "") -> None:
        name, known = name_of(requirement), settings("projects")
        if not holds(requirement, self.pythons, self.platform):
            self.draft.put_aside(line, _RULED_OUT)
        elif requirement.url:
            self._read_location(requirement.url, requirement, line)
        elif name == "python":
            read_python(str(requirement.specifier), line, self.draft)
        elif name in known["cuda_packages"]:
            read_cuda(str(requirement.specifier), line, self.draft)
        elif reason := reason_to_set_aside(name):
            self.draft.put_aside(line, reason)
        elif name in known["standard_library"]:
            self.draft.change(line, name, None, f"{name} is part of Python, not a package")
        elif name in known["never"]:
            self.draft.change(line, name, None, known["never"][name])
        elif real := known["misnamed"].get(name):
            versions = "" if re.search(r"=0(\.0)*(\.\D.*)?$", str(requirement.specifier)) else requirement.specifier
            self.draft.change(line, name, f"{real}{versions}", f"{name} is the module; its package is {real}")
            self.draft.add(Requirement(f"{real.lower()}{versions}"), line)
        else:
            self._read_release(name, requirement, line, build)

    def _read_release(self, name: str, requirement: Requirement, line: Line, build: str) -> None:
        local = re.search(r"\+([\w.]+)", str(requirement.specifier))
        if local and (is_framework_part(name) or not (self.draft.request.indexes or self.draft.request.links)):
            requirement.specifier = SpecifierSet(str(requirement.specifier).replace(local[0], "").replace("===", "=="))
        requirement.name = name
        if line.needs_torch_build and not is_addon(name):
            self.draft.extend("from_source", name)
            self.draft.put_aside(line, "the line names a wheel for one torch, so it is compiled for the locked one")
        if shapes_the_stack(name, self.draft.request):
            requirement.marker = None
        if is_framework_part(name) or is_addon(name):
            try:
                read = parse_request([str(requirement)], partial=True)
            except InputError as error:
                raise line.origin.error(str(error)) from None
            requirement, variant = read.requirements[0], local[1] if local else build
            if is_framework_part(name) and lacks_cuda(variant):
                self.draft.change(line, name, f"{requirement} for CUDA", f"that is {WITHOUT_CUDA}")
            elif is_framework_part(name) and (cuda := cuda_of_variant(variant) or read.cuda):
                read_cuda(cuda, line, self.draft)
        self.draft.add(requirement, line)
