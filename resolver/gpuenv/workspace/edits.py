"""What `gpuenv add` and `gpuenv remove` do to a request, and to the pyproject.toml that it came from."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuenv.errors import InputError
from gpuenv.lock.graph import Graph
from gpuenv.lock.lock import Lock
from gpuenv.model.brief import Brief
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.request import CONDA_PREFIX, Request, name_of
from gpuenv.project.specs.combining import changed_by
from gpuenv.project.specs.consent import names_a_channel
from gpuenv.project.specs.settings import PYPROJECT, settings_of, with_settings
from gpuenv.wording import listing

if TYPE_CHECKING:
    from gpuenv.workspace.pyproject import Pyproject


def pyproject_of(brief: Brief) -> Pyproject | None:
    """Return the pyproject.toml that a request came from. That of a revived repository is not the user's to edit."""
    paths = (path / PYPROJECT if path.is_dir() else path for path in brief.paths if not brief.revive)
    if not (path := next((path for path in paths if path.name == PYPROJECT and os.path.isfile(path)), None)):
        return None
    from gpuenv.workspace.pyproject import Pyproject

    return Pyproject(path)


def with_added(brief: Brief, new: Request, typed: Sequence[str], file: Pyproject | None, group: str | None) -> Brief:
    """Put into the file what it can hold of the `new` request, and return the brief with the rest.

    A URL stays out of the file, since it may have a password, and a project cannot name a source.
    """
    _check_group(group, file)
    old = replace(brief.given, no_torch=brief.given.no_torch and "torch" not in new.names())
    if file and (place := file.place_for(group)):
        listed = [requirement for requirement in new.requirements if not requirement.url]
        conda = [spec for spec in new.conda if not (group or names_a_channel(spec))]
        for requirement in listed:
            if not group and file.is_named(name_of(requirement)):
                raise InputError(f"{requirement.name} is the project itself, which cannot require itself.")
            file.add(_as_typed(requirement, typed), place)
        for spec in conda:
            file.add_conda(spec)
        # What was given beside the file would overrule it.
        stated = {name_of(requirement) for requirement in listed if requirement.specifier}
        old = replace(
            old,
            requirements=tuple(each for each in old.requirements if name_of(each) not in stated),
            conda=tuple(spec for spec in old.conda if spec_name(spec) not in map(spec_name, conda)),
        )
        new = replace(
            new,
            requirements=tuple(each for each in new.requirements if each.url or name_of(each) in new.from_source),
            conda=tuple(spec for spec in new.conda if spec not in conda),
            groups=(group,) if group and canonicalize_name(group) not in _groups_of(brief) else (),
        )
    return changed_by(replace(brief, given=old), Brief(given=new))


def with_removed(brief: Brief, typed: Sequence[str], lock: Lock, file: Pyproject | None, group: str | None) -> Brief:
    """Take packages out of the file and the brief. Raises for one that neither asks for."""
    _check_group(group, file)
    given = brief.given
    for name in dict.fromkeys(map(package_name, typed)):
        was_listed = file and file.remove(name, [group] if group else _groups_of(brief), from_main=not group)
        before, given = given, given if group else _without(given, name)
        is_default = name == "torch" and has_default_torch(lock)
        if not (was_listed or given != before or is_default):
            if file and (others := file.groups_with(name)):
                command = shlex.join(["gpuenv", "remove", name, "--group", others[0]])
                raise InputError(f"{name} is in the group {others[0]}. Take it out with: {command}")
            raise InputError(f"The group {group} does not have {name}." if group else _not_asked_for(name, brief, lock))
        # Otherwise gpuenv would put torch back, as it does when no framework is named.
        given = replace(given, no_torch=True) if name == "torch" and not group else given
    if not (brief.paths or given.specs or given.folders):
        raise InputError("That would leave nothing to lock. Add another package first, or delete the lock.")
    return replace(brief, given=given)


def _check_group(group: str | None, file: Pyproject | None) -> None:
    if group and not file:
        raise InputError("--group names a dependency group of a pyproject.toml, and the lock was not made from one.")


def package_name(text: str) -> str:
    """Return the PyPI name in a spec, so that `remove` takes whatever `add` took."""
    with suppress(InvalidRequirement):
        return pypi_name(Requirement(spec_name(text.strip().removeprefix(CONDA_PREFIX).strip())).name.lower())
    raise InputError(f"{text!r} is not the name of a package.")


def has_default_torch(lock: Lock) -> bool:
    return any(addition.kind in ("default", "presumed") for addition in lock.additions)


def why_locked(name: str, brief: Brief, lock: Lock) -> str | None:
    """Return a clause on what keeps a package in a lock, other than the brief itself. None if it is not there."""
    if brief.paths:
        from gpuenv.project.project import project_of

        for line in project_of(brief).lines:
            if line.asks_for_package and pypi_name(spec_name(line.text).lower()) == name:
                return f"{line.origin} asks for it. Delete it there, and run `gpuenv solve`"
    graph = Graph(lock)
    if not (nodes := [node for node in graph.named(name) if node.manager != "editable"]):
        return None
    users = list(dict.fromkeys(user.name for node in nodes for user in graph.users[node] if user not in nodes))
    if users:
        return f"{listing(users)} need{'s' * (len(users) == 1)} it"
    return f"gpuenv adds it. `gpuenv why {name}` says why"


def _not_asked_for(name: str, brief: Brief, lock: Lock) -> str:
    if reason := why_locked(name, brief, lock):
        return f"{name} cannot be removed: {reason}."
    return f"The lock has no {name}. It asks for {listing(lock.request.specs, 8)}."


def _without(given: Request, name: str) -> Request:
    return replace(
        given.without_names([name]),
        conda=tuple(spec for spec in given.conda if pypi_name(spec_name(spec)) != name),
        folders={other: folder for other, folder in given.folders.items() if other != name},
        no_gpu_check=tuple(other for other in given.no_gpu_check if other != name),
    )


def _groups_of(brief: Brief) -> list[str]:
    return [canonicalize_name(group) for group in with_settings(brief, settings_of(brief.paths)).given.groups]


def _as_typed(requirement: Requirement, typed: Sequence[str]) -> str:
    """Return a requirement as the user spelled it, unless that was in conda's way."""
    for text in typed:
        with suppress(InvalidRequirement):
            if Requirement(text) == requirement:
                return text.strip()
    return str(requirement)
