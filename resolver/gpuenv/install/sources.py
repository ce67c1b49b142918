"""Finding or fetching the sources of a lock's add-ons."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpuenv.backends.index.downloads import fetch_archive, intact_archive
from gpuenv.backends.index.files import on_mirror
from gpuenv.backends.index.http import Http
from gpuenv.errors import ExternalError, InputError
from gpuenv.lock.lock import Lock
from gpuenv.lock.untrusted import check_recipe
from gpuenv.model.package import SourceBuild
from gpuenv.model.urls import is_url


def find_sources(lock: Lock, overrides: Mapping[str, Path], http: Http) -> dict[str, Path]:
    """Return the folder or archive of each source build. It comes first, so that a missing one wastes no install."""
    names = [recipe.name for recipe in lock.all_builds]
    for name in overrides.keys() - names:
        built = f"It builds {', '.join(names)}." if names else f"Solve with --build {name} first."
        raise InputError(f"--build-from names {name}, which the lock does not build from source. {built}")
    sources = {}
    for recipe in lock.all_builds:
        check_recipe(recipe)
        source = sources[recipe.name] = overrides.get(recipe.name) or _locate(recipe, http)
        if not source.exists():
            raise InputError(
                f"The source of {recipe.name} is not at {source}. Name it with --build-from {recipe.name}=DIR."
            )
    return sources


def _locate(recipe: SourceBuild, http: Http) -> Path:
    url = recipe.location
    if not is_url(url):
        return Path(url)
    try:
        return intact_archive(url, recipe.sha256) or fetch_archive(
            on_mirror(url, recipe.name, http), recipe.sha256, http
        )
    except ExternalError as error:
        raise ExternalError(f"{error}\nWith a copy at hand, pass --build-from {recipe.name}=DIR_OR_ARCHIVE.") from error
