"""Choosing the source from which an add-on is built."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.backends import source_metadata as metadata
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.files import IndexFile, source_distributions
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import canonical_file_url
from gpuenv.credentials import redact
from gpuenv.model.build import Build
from gpuenv.model.machine.tags import marker_environment
from gpuenv.model.package import SourceBuild
from gpuenv.model.release import Release
from gpuenv.model.request import Request, altered, name_of
from gpuenv.rules.recipes import Recipe, series
from gpuenv.runtime.setup.contents import file_sha256


def choose_source(
    recipe: Recipe, build: Build, python: Release, request: Request, http: Http
) -> tuple[SourceBuild, list[str]] | None:
    """Return an add-on's source and what that requires, or None if no release suits this torch and Python."""
    name, extras = recipe.name, request.extras(recipe.name)
    template = _template(recipe, build)

    def needs(found: metadata.Metadata) -> list[str]:
        return [*recipe.requires, *map(str, _applicable(found.requires, extras, python, build.platform))]

    if folder := request.folders.get(name):
        return replace(template, location=str(folder), known=False), needs(metadata.of_folder(folder))
    if url := request.url(name):
        archive = fetch_archive(url, None, http)
        source = replace(template, location=redact(url), sha256=file_sha256(archive), known=False)
        return source, needs(metadata.of_archive(archive))
    if recipe.revisions:
        revision = recipe.revision_for(build, extras, request.specifier(name))
        if revision is None:
            return None
        known = series(build.version) in revision.known
        source = replace(
            template, version=revision.revision, location=revision.url, sha256=revision.sha256, known=known
        )
        return source, recipe.requires
    for sdist in _newest_of_each_series(name, request.specifier(name) & recipe.versions, http):
        archive = fetch_archive(sdist.url, sdist.sha256, http)
        found = metadata.of_archive(archive)
        torch = [r for r in _applicable(found.requires, extras, python, build.platform) if name_of(r) == "torch"]
        if f"{python}.99" in SpecifierSet(found.requires_python) and all(build.version in r.specifier for r in torch):
            url = canonical_file_url(sdist.url, name) if http.config.is_mirror else sdist.url
            return release_source(recipe, build, sdist.version, url, file_sha256(archive)), needs(found)
    return None


def release_source(recipe: Recipe, build: Build, version: Version, url: str, sha256: str) -> SourceBuild:
    """Return the source build of one release on an index."""
    variables = recipe.variables_of(version)
    return replace(_template(recipe, build), version=str(version), location=url, sha256=sha256, variables=variables)


def _template(recipe: Recipe, build: Build) -> SourceBuild:
    """Return an add-on's source build, without a source yet."""
    return SourceBuild(
        name=recipe.name,
        version="0",
        location="",
        arguments=tuple(recipe.arguments),
        variables=recipe.variables,
        gigabytes_per_job=recipe.gigabytes_per_job,
        known=series(build.version) in recipe.known,
    )


def _newest_of_each_series(name: str, wanted: SpecifierSet, http: Http) -> Iterator[IndexFile]:
    """Return the last patch release of each series, newest first. Each has to be downloaded to be judged."""
    found = {sdist.version: sdist for sdist in source_distributions(http.config.index_url, name, http)}
    newest = {version.release[:2]: version for version in sorted(wanted.filter(found))}
    return (found[version] for version in reversed(newest.values()))


def _applicable(requires: Iterable[Requirement], extras: set[str], python: Release, platform: str) -> list[Requirement]:
    machine = marker_environment(python, platform)
    applicable = []
    for requirement in requires:
        marker = requirement.marker
        if not marker or any(marker.evaluate({**machine, "extra": extra}) for extra in ("", *extras)):
            applicable.append(altered(requirement, marker=None))
    return applicable
