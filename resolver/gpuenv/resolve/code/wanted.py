"""Which packages a repository's code needs, and which of them can be ruled out without a solver."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from rattler import MatchSpec

from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.source_metadata import archive_files
from gpuenv.backends.uv.families import families
from gpuenv.backends.uv.resolving import Resolved
from gpuenv.graphs import reachable
from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.names import conda_versions
from gpuenv.model.request import CONDA_PREFIX, Request
from gpuenv.project.code.modules import also_needed, is_confirmed, package_of, why_not_installed
from gpuenv.project.code.values import Code, Need, Wanted
from gpuenv.project.interpret.draft import Draft
from gpuenv.project.remarks import Remark
from gpuenv.resolve.candidates import Candidates
from gpuenv.resolve.choose.questions import question
from gpuenv.resolve.code.contents import Contents
from gpuenv.resolve.context import Context
from gpuenv.resolve.solve.stack import Solved
from gpuenv.rules.recipes import is_addon
from gpuenv.tables import settings

_COMPILED = re.compile(r"\.(c|cc|cpp|cu|pyx|f90|rs)$")
SECOND_FRAMEWORK = "only some of the code needs it, and it would bring a second framework"
_NOT_ON_PYPI = "PyPI has no release of it for Linux"
_TO_COMPILE = "only some of the code needs it, and it would bring something to compile"


def prepare(draft: Draft, code: Code, context: Context) -> None:
    """Make the changes to a draft that must come before any solve: its framework, and what is to come from conda."""
    for name, brought in settings("modules")["from_conda"].items():
        spec = f"{name} {conda_versions(draft.request.specifier(name))}".removesuffix(" *")
        is_declared = name in draft.origins and name in draft.request.names() and not draft.request.url(name)
        if is_declared and any(map(MatchSpec(spec).matches, context.channels.records(name, context.platform))):
            draft.request = draft.request.without_names([name])
            draft.extend("conda", spec)
            draft.set_aside.append(Remark(f"PyPI's {name}", f"conda-forge's comes with {brought}", draft.origins[name]))
    frameworks = [each for each in all_wanted(code, None) if each.spec in FRAMEWORKS]
    if not frameworks and code.files:
        draft.request = replace(draft.request, no_torch=True)
    if frameworks and not draft.request.frameworks():
        main = max(frameworks, key=lambda each: (each.need, len(each.modules)))
        draft.request = replace(draft.request, requirements=(Requirement(main.spec), *draft.request.requirements))
        draft.origins[main.spec] = main.origin
        draft.imported.append(main)


def lacking(code: Code, lock: Lock) -> list[Wanted]:
    """Return what the code requires or defers and the lock lacks, the required first."""
    return sorted(all_wanted(code, Contents(lock)), key=lambda each: -each.need)


def all_wanted(code: Code, contents: Contents | None) -> list[Wanted]:
    """Return what the code requires or defers, less what is among the `contents`."""
    by_spec: dict[str, Wanted] = {}
    for wanted in _each_wanted(code, contents):
        earlier = by_spec.setdefault(wanted.spec, wanted)
        modules = tuple(dict.fromkeys((*earlier.modules, *wanted.modules)))
        by_spec[wanted.spec] = replace(max(earlier, wanted, key=lambda each: each.need), modules=modules)
    return [wanted for wanted in by_spec.values() if wanted.reason or not (contents and contents.has(wanted.spec))]


def _each_wanted(code: Code, contents: Contents | None) -> Iterator[Wanted]:
    data = settings("modules")
    for each in filter(lambda each: each.need, code.imports):
        specs = [spec for name in ("", *each.names) for spec in also_needed(f"{each.module}.{name}".rstrip("."))]
        if not (contents and contents.has_module(each.module)):
            if reason := why_not_installed(each.module):
                yield Wanted(_project_of(each.module), (each.module,), each.origin, each.need, reason)
            elif package := package_of(each.module):
                specs.insert(0, CONDA_PREFIX * (package in data["from_conda"]) + package)
        yield from (Wanted(spec, (each.module,), each.origin, each.need) for spec in specs)
    for program in code.programs:
        yield Wanted(CONDA_PREFIX + data["programs"][program.name], (), program.origin, Need.DEFERRED)


def _project_of(module: str) -> str:
    """Return the outermost part of a dotted name that is no namespace."""
    parts = module.split(".")
    return ".".join(parts[: 1 + (parts[0] in settings("modules")["namespaces"])])


def why_not_tried(wanted: Wanted, context: Context) -> str | None:
    """Return a clause on why a package is not worth a solve, or None if it is."""
    name = wanted.spec
    if wanted.reason:
        return wanted.reason
    if name.startswith(CONDA_PREFIX):
        is_there = context.channels.records(name.removeprefix(CONDA_PREFIX), context.platform)
        return None if is_there else "the channels do not have it"
    if wanted.need == Need.DEFERRED and is_addon(name):
        return _TO_COMPILE
    if is_addon(name) or name in FRAMEWORKS or name in families():
        return None
    if not context.histories.of(name):
        return _NOT_ON_PYPI
    if all(is_confirmed(name, module, context.http) for module in wanted.modules if package_of(module) == name):
        return None
    return f"the files of PyPI's {name} do not show that it has that module"


def second_frameworks(wanted: Sequence[Wanted], stack: Solved, context: Context) -> dict[str, set[str]]:
    """Return, for each framework but a stack's own, those of some packages that are or need it. uv is asked once."""
    locked, wheels = {build.framework: [build] for build in stack.builds}, dict[str, Resolved]()
    specs = {each.spec for each in wanted if locked and not each.spec.startswith(CONDA_PREFIX)}
    if packages := sorted(specs - set(FRAMEWORKS)):
        candidates = Candidates(Request(requirements=tuple(map(Requirement, packages))), context)
        wheels = context.wheels_or_none(question(candidates, stack.attempt.python, locked, ())) or {}

    def users(name: str) -> tuple[str, ...]:
        return wheels[name].needed_by if name in wheels else ()

    return {framework: specs & reachable([framework], users) for framework in FRAMEWORKS if framework not in locked}


def why_too_costly(before: Lock, after: Lock, context: Context) -> str | None:
    """Return a clause on why a lock has gained too much for the sake of deferred imports, or None if it has not."""
    if len(after.builds) > max(len(before.builds), 1):
        return SECOND_FRAMEWORK
    sources = [p for p in after.managed_by("pip") if not (p.filename.endswith(".whl") or before.find(p.name))]
    archives = (fetch_archive(package.url, package.sha256, context.http) for package in sources if not package.is_git)
    has_code = any(any(archive_files(archive, _COMPILED.search)) for archive in archives)
    return _TO_COMPILE if has_code or len(after.source_builds) > len(before.source_builds) else None
