"""Taking from PyPI what a project asks for from git, where there is evidence that it is the same package."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.backends.index.home_pages import home_pages
from gpuenv.backends.index.modules import newest_file, published_modules
from gpuenv.errors import ExternalError
from gpuenv.model.request import altered, name_of
from gpuenv.model.urls import repository_of, subdirectory_of
from gpuenv.project.interpret.draft import Draft, GitLine
from gpuenv.project.remarks import Remark
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.context import Context
from gpuenv.tables import settings

_STALE_AFTER = timedelta(days=365)
_REVISION = re.compile(r"[^/]*//[^/]*/[^@#]*@([^#]+)")
_COMMIT_OR_MAIN_BRANCH = re.compile(r"[0-9a-f]{7,40}|main|master|HEAD")


def take_released_copies(draft: Draft, context: Context) -> None:
    """Replace each git line that was left out with PyPI's release, if that is of the same repository."""
    for git in draft.git_lines:
        try:
            requirement = _release_of(git, context)
        except ExternalError:
            # The rest can be solved without it, as when PyPI has no release.
            reason = f"{git.remark.reason}, and the index did not answer whether it has a release"
            draft.left_out[draft.left_out.index(git.remark)] = replace(git.remark, reason=reason)
            continue
        if not requirement:
            continue
        name, origin = name_of(requirement), git.remark.origin
        draft.left_out.remove(git.remark)
        draft.set_aside.append(Remark(git.remark.text, f"PyPI's {name} is its release", origin, git.remark.flag))
        if name not in draft.request.names():
            draft.request = replace(draft.request, requirements=(*draft.request.requirements, requirement))
            draft.origins[name] = origin


def _release_of(git: GitLine, context: Context) -> Requirement | None:
    repository = repository_of(git.url)
    place = f"{repository}/{subdirectory_of(git.url).lower()}".rstrip("/")
    listed = settings("projects")["released_as"].get(place)
    name = listed or canonicalize_name(git.requirement.name if git.requirement else place.rpartition("/")[2])
    if not re.fullmatch(r"[a-z\d]([a-z\d-]*[a-z\d])?", name) or is_framework_part(name):
        return None
    if not (history := context.histories.of(name)):
        return None
    pin = ""
    if (revision := _REVISION.match(git.url)) and not _COMMIT_OR_MAIN_BRANCH.fullmatch(revision[1]):
        # A tag may be a release. Any other branch holds something that no release has.
        if not (tagged := history.get(revision[1])):
            return None
        pin = f"=={tagged.version}"
    if not listed and not _is_release_of(repository, name, context, is_pinned=bool(pin)):
        return None
    return altered(Requirement(name + pin), extras=git.requirement.extras if git.requirement else set())


def _is_release_of(repository: str, name: str, context: Context, *, is_pinned: bool) -> bool:
    """Return whether PyPI's package points at a repository, has code, and was kept up in the project's time."""
    if not (file := newest_file(name, context.http)):
        return False
    history, day = context.histories.of(name), (context.project and context.project.last_change) or date.today()
    is_recent = any(not release.date or release.date > day - _STALE_AFTER for release in history.releases.values())
    # A package that was uploaded once has been left behind by its repository.
    if not (is_pinned or (is_recent and len(history.releases) > 1)):
        return False
    points_there = any(f"{repository_of(url)}/".startswith(f"{repository}/") for url in home_pages(file, context.http))
    return points_there and bool(published_modules(file, context.http))
