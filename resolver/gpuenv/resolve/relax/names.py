"""Names that stand for another package than PyPI's of that name."""

from __future__ import annotations

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from gpuenv.model.names import conda_versions
from gpuenv.model.request import altered, name_of
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.remarks import Change, Remark
from gpuenv.resolve.availability import Availability
from gpuenv.resolve.context import Context
from gpuenv.tables import settings


def keep_tensorflow_on_the_cpu(draft: Draft) -> None:
    """Read a project's `tensorflow` as the `tensorflow-cpu` that it also names, if another framework has the GPU."""
    request, origins = draft.request, draft.origins
    is_meant = {"tensorflow", "tensorflow-cpu"} <= origins.keys() & set(request.names()) and request.frameworks()[1:]
    if is_meant and "tensorflow" not in draft.given.names():
        renamed = (altered(r, name="tensorflow-cpu") if name_of(r) == "tensorflow" else r for r in request.requirements)
        draft.request = replace(request, requirements=tuple(renamed))
        reason = f"{origins['tensorflow-cpu']} asks for tensorflow-cpu, which leaves the GPU to the other framework"
        draft.set_aside.append(Remark("tensorflow", reason, origins["tensorflow"]))


def mend_given_names(draft: Draft, context: Context) -> None:
    """Put the package that is meant in place of a module or of conda's name for it, as for a project's own lines."""
    known, ordinary = settings("projects"), Availability(draft.given, context).ordinary
    context.histories.fetch(map(name_of, ordinary))
    for requirement in ordinary:
        name, rest = name_of(requirement), draft.request.without([str(requirement)])
        if name in known["standard_library"]:
            draft.request, after, reason = rest, None, f"{name} is part of Python, not a package"
        elif real := known["conda_names"].get(name) or known["misnamed"].get(name):
            # conda's opencv 4.5.5 is the wheel 4.5.5.64.
            is_short = len(pin := str(requirement.specifier).split(".")) < 4 and pin[0].startswith("==")
            versions = requirement.specifier if not is_short else SpecifierSet(f"{'.'.join(pin).removesuffix('.*')}.*")
            meant = altered(requirement, name=real, specifier=versions)
            draft.request = replace(rest, requirements=(*rest.requirements, meant))
            after, reason = str(meant), f"on PyPI, {name} is named {real}"
        elif not context.histories.of(name) and context.channels.records(name, context.platform):
            spec = f"{name} {conda_versions(requirement.specifier)}".removesuffix(" *")
            draft.request = replace(rest, conda=(*rest.conda, spec))
            after, reason = f"conda:{spec}", "it is a conda package, and PyPI has none of that name"
        else:
            continue
        draft.changes.append(Change(name, str(requirement), after, reason))
