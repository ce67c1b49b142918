"""What only the sources can tell about a project's lines: which releases they mean, and which are wheels at all."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import date

from packaging.requirements import Requirement
from rattler import MatchSpec

from gpuenv.backends.problems import BuildFailed
from gpuenv.backends.threads import in_background
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import spec_name
from gpuenv.model.request import altered, name_of
from gpuenv.model.versions import pin_of
from gpuenv.packages.registry import BY_NAME
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.interpret.or_ranges import without_gaps
from gpuenv.project.remarks import Change, Remark
from gpuenv.project.scan import Line
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.resolve.effort.head_start import load_channels
from gpuenv.resolve.git_lines import take_released_copies

BUILD_BY_HAND = "it cannot be built on its own; clone it"
_MANY_PAGES = 50


def check_against_sources(draft: Draft, context: Context) -> None:
    take_released_copies(draft, context)
    _close_gaps(draft, context)
    months = {name_of(requirement): line for requirement, line in draft.accepted if line.month}
    for name, line in months.items():
        _pin_to_month(name, line, draft, context)
    wheels = Availability(draft.request, context)
    if len(wheels.ordinary) >= _MANY_PAGES:
        context.progress.step(f"Checking {len(wheels.ordinary):,} requirements against the index")
    pages = in_background(lambda: context.histories.fetch(map(name_of, wheels.ordinary)))
    load_channels(draft.request, context)
    pages()
    weak = {name_of(requirement) for requirement, line in draft.accepted if not line.is_firm}
    firm = draft.origins.keys() - weak | {name_of(requirement) for requirement, line in draft.accepted if line.is_firm}
    for requirement in wheels.ordinary:
        name = name_of(requirement)
        if name in draft.conda_lines and _moves_to_conda(requirement, draft, wheels, context):
            continue
        # Only uv reads a project's own indexes.
        elsewhere = draft.request.indexes or draft.request.links
        if name in draft.origins and not (elsewhere or context.histories.of(name)):
            where = "neither PyPI nor the channels have a" if name in draft.conda_lines else "PyPI has no"
            reason = f"{where} package of that name"
            if name in firm:
                draft.changes.append(Change(name, str(requirement), None, reason, draft.origins[name]))
            else:
                draft.left_out.append(Remark(str(requirement), reason, draft.origins[name]))
            draft.request = draft.request.without([str(requirement)])
    for line in draft.unnamed:
        context.progress.step(f"Reading {line}")
        try:
            requirement = Requirement(f"{context.wheels.name_at(line.text)} @ {line.text}")
        except BuildFailed:
            draft.left_out.append(Remark(str(line), BUILD_BY_HAND, line.origin, "--build DIR"))
            continue
        draft.origins.setdefault(name_of(requirement), line.origin)
        draft.request = replace(draft.request, requirements=(*draft.request.requirements, requirement))


def _close_gaps(draft: Draft, context: Context) -> None:
    """Exclude the releases that lie between the alternatives of a line."""
    narrowed = {}
    for requirement, line in draft.accepted:
        if line.alternatives:
            name = name_of(requirement)
            builds = context.published(name, draft.request) if name in FRAMEWORKS else ()
            releases = {*context.histories.of(name).releases, *(build.version for build in builds)}
            specifier = without_gaps(requirement.specifier, line.alternatives, releases)
            narrowed[requirement] = altered(requirement, specifier=specifier)
    requirements = tuple(narrowed.get(requirement, requirement) for requirement in draft.request.requirements)
    draft.request = replace(draft.request, requirements=requirements)


def _pin_to_month(name: str, line: Line, draft: Draft, context: Context) -> None:
    """Pin a framework to the series that stands for the build in NVIDIA's image of some month.

    Those images have builds of their own: of the next torch, and of the latest release of any other framework.
    """
    request, month = draft.request, line.month
    assert month
    began: dict[str, date] = {}
    for version, release in context.histories.of(name).releases.items():
        if release.date and not version.is_prerelease:
            began.setdefault(f"=={version.major}.{version.minor}.*", release.date)
    earlier = [series for series in began if began[series] < month]
    later = [series for series in began if series not in earlier]
    series = next(iter(later[:1] * (name == "torch") + earlier[-1:]), None)
    companions = [request.specifier(companion) for companion in BY_NAME[name].companions]
    if not series:
        reason = "the index gives no dates from which to tell its version"
    elif (request.specifier(name) & series).is_unsatisfiable() or any("==" in str(pin) for pin in companions):
        reason = "other lines say which version is meant"
    else:
        draft.request = replace(request, requirements=(*request.requirements, Requirement(name + series)))
        draft.origins[name] = line.origin
        reason = f"that is NVIDIA's own build, so {name}{series} of that time stands for it"
    draft.set_aside.append(Remark(f"the {name} of NVIDIA's image {month:%y.%m}", reason, line.origin))


def _moves_to_conda(requirement: Requirement, draft: Draft, wheels: Availability, context: Context) -> bool:
    """Decide where a package of an environment.yml comes from, and return whether it is no longer a wheel.

    A Python package comes from PyPI where it can, so that it does not bring conda's own torch with it.
    """
    line = draft.conda_lines[name_of(requirement)]
    name, versions, build = line.conda_parts
    records = context.channels.records(name, context.platform)
    spec = f"{name} {versions}".strip()
    on_channels = any(map(MatchSpec(spec).matches, records))
    # A build string has told already that it is a Python package.
    is_python = bool(build) or any("python" in map(spec_name, record.depends) for record in records)
    if is_python or not records:
        if any(wheels.matching(requirement)):
            return False
        # A wheel may have one more number than conda's package, as opencv-python 3.4.2.17 has.
        wider = f"=={pin_of(requirement.specifier)}.*"
        if re.fullmatch(r"==[\d.]+\*", wider) and any(wheels.matching(Requirement(requirement.name + wider))):
            draft.request = draft.request.with_specifier(name_of(requirement), wider)
            return False
    if draft.exported and not is_python:
        draft.put_aside_as_system_library(line)
    elif on_channels or (records and not (is_python and context.histories.of(name_of(requirement)))):
        draft.extend("conda", spec)
        draft.origins.setdefault(name, line.origin)
    else:
        return False
    draft.request = draft.request.without([str(requirement)])
    return True
