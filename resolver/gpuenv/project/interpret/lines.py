"""Turning a project's lines into a Request. Lines that only describe the author's machine are set aside."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gpuenv.errors import InputError
from gpuenv.model.names import pip_versions, pypi_name
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.project.interpret.choices import Choices
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.locations import read_location
from gpuenv.project.interpret.or_ranges import span_of
from gpuenv.project.interpret.sources import with_sources
from gpuenv.project.project import Project
from gpuenv.project.remarks import Remark
from gpuenv.project.scan import Kind, Line
from gpuenv.project.specs.markers import (
    Pythons,
    allowed_pythons,
    decided,
    holds,
    limited_to,
    python_groups,
    shapes_the_stack,
)
from gpuenv.project.specs.parsing import cuda_of_variant, is_framework_part, parse_request
from gpuenv.rules.declared import conda_cuda, lacks_cuda
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_PYTHON_BUILD = re.compile(r"py[\d_h]|pypi|dev_0|cp\d\d")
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
    allowed = replace(given, python=first.choices.python)
    active = [line for line in project.lines if platform in line.platforms and not line.replaced]
    listed = [_requirement(line, platform) for line in active if line.kind in _PIP_KINDS]
    for pythons in python_groups((*listed, *given.requirements), allowed, platform, preferred):
        reader = _LineReader(decided(given, pythons, platform), active, pythons, platform, project_sources)
        for line in sorted(project.lines, key=lambda line: (not _is_about_python(line), line.kind != Kind.OVERRIDE)):
            reader.read(line)
        yield reader.finish(limited_to(pythons, allowed))


def _is_about_python(line: Line) -> bool:
    return bool(re.match(r"python(?![\w.-])", line.text))


def _requirement(line: Line, platform: str) -> Requirement:
    """Parse a pip line into a requirement, under the name that PyPI has for it."""
    try:
        requirement = Requirement(line.text)
        holds(requirement, [Release(3, 0)], platform)
    except (ValueError, KeyError) as error:
        raise line.origin.error(f"its marker cannot be evaluated: {error}") from None
    if requirement.name.startswith(("pytorch", "nvidia-apex", "tensorflow-gpu")):
        requirement.name = pypi_name(requirement.name)
    return requirement


class _LineReader:
    def __init__(
        self, given: Request, lines: Sequence[Line], pythons: Pythons, platform: str, project_sources: bool
    ) -> None:
        request, remarks = with_sources(given, lines, project_sources)
        conda = {line.text.split()[0] for line in lines if line.kind == Kind.CONDA}
        exported = bool(conda & set(settings("projects")["marks_of_export"]))
        self.draft = Draft(request, given, set_aside=remarks, exported=exported)
        self.choices = Choices(given, self.draft.changes, self.draft.set_aside)
        self.pythons, self.platform, self.project_sources = pythons, platform, project_sources

    def finish(self, python: str | None) -> Draft:
        draft = self.draft
        draft.origins |= self.choices.origins
        requirements = tuple(dict.fromkeys((*draft.requirements, *draft.request.requirements)))
        whole = replace(draft.request, requirements=requirements)
        draft.request = replace(
            whole,
            requirements=(*whole.requirements, *(r for r in draft.constraints if name_of(r) in whole.names())),
            constraints=tuple(r for r in draft.constraints if name_of(r) not in whole.names()),
            overrides=tuple(draft.overrides),
            python=python,
            cuda=self.choices.cuda,
        )
        return draft

    def read(self, line: Line) -> None:
        if line.kind == Kind.UNUSED:
            self.draft.left_out.append(Remark(line.text, line.why, line.origin, line.flag))
        elif line.replaced:
            self.draft.put_aside(line, line.replaced)
        elif self.platform not in line.platforms:
            self.draft.put_aside(line, "it is for another platform")
        elif line.kind == Kind.CUDA:
            self.draft.cuda_hint = self.draft.cuda_hint or line
        elif line.kind in (Kind.INDEX, Kind.LINKS) and (cuda := conda_cuda(line.text.partition("/whl")[2])):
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

    def _read_cuda(self, versions: str, line: Line) -> None:
        if not self.choices.read_cuda(versions, line):
            self.draft.put_aside(line, "it names no one CUDA release")

    def _set_aside_if_listed(self, name: str, line: Line, *keys: str) -> bool:
        """Set a line aside if data/projects.toml lists it as part of a machine, and return whether it does."""
        for group in settings("projects")["accidents"]:
            if any(fnmatchcase(name, pattern) for key in ("names", *keys) for pattern in group.get(key, ())):
                self.draft.put_aside(line, group["reason"])
                return True
        return False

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
            self.choices.read_python(span, line)
        elif name in settings("projects")["cuda_packages"] and not from_pip:
            self._read_cuda(versions, line)
        elif name in settings("names")["refused"]:
            self.draft.change(line, name, None, f"{name} asks for a build without CUDA")
            if name.startswith("pytorch"):
                self._read_pip(Requirement(f"torch{span}"), line)
        elif build == "dev_0":
            self.draft.left_out.append(Remark(name, "installed from a checkout", line.origin, "--build DIR"))
        elif not from_pip and self._set_aside_if_listed(name, line, "conda", *["exported"] * self.draft.exported):
            return
        elif self.draft.exported and build and not _PYTHON_BUILD.search(build) and not is_framework_part(project):
            self.draft.put_aside_as_system_library(line)
        else:
            try:
                requirement = Requirement(project + span)
            except InvalidRequirement:
                # No wheel has such a name or version.
                if self.draft.exported:
                    self.draft.put_aside_as_system_library(line)
                    return
                request = self.draft.request
                self.draft.request = replace(request, conda=(*request.conda, f"{name} {versions}".strip()))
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
            self.choices.read_python(str(requirement.specifier), line)
        elif name in known["cuda_packages"]:
            self._read_cuda(str(requirement.specifier), line)
        elif self._set_aside_if_listed(name, line):
            return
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
            request = self.draft.request
            self.draft.request = replace(request, from_source=tuple(dict.fromkeys((*request.from_source, name))))
            self.draft.put_aside(line, "the line names a wheel for one torch, so it is compiled for the locked one")
        if shapes_the_stack(name, self.draft.request):
            requirement.marker = None
        if not (is_framework_part(name) or is_addon(name)):
            self.draft.add(requirement, line)
            return
        try:
            read = parse_request([str(requirement)], partial=True)
        except InputError as error:
            raise line.origin.error(str(error)) from None
        variant = local[1] if local else build
        if is_framework_part(name) and lacks_cuda(variant):
            self.draft.change(line, name, f"{read.requirements[0]} for CUDA", "that is a build without CUDA")
        elif is_framework_part(name) and (cuda := cuda_of_variant(variant) or read.cuda):
            self.choices.read_cuda(cuda, line)
        self.draft.add(read.requirements[0], line)
