"""Requirements that a release has and its metadata lacks: those that it checks on import, and those of its build."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv.backends.archives import published_requirements
from gpuenv.backends.index.files import IndexFile, tagged_wheels
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.sdist_metadata import ReleaseMetadata, extras_in
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.families import cuda_major, plain_name, stands_in
from gpuenv.model.names import spec_name
from gpuenv.model.release import Release
from gpuenv.rules.recipes import recipe_for
from gpuenv.tables import rows


def checked_on_import(name: str, version: str) -> list[str]:
    """Return the requirements that a release asserts when it is imported."""
    later = (
        row for row in rows("import-checks") if row["package"] == name and Version(row["up_to"]) >= Version(version)
    )
    return next((row["requires"].split() for row in later), [])


def amended(release: ReleaseMetadata, cuda: Release | None, proven: Collection[str]) -> ReleaseMetadata:
    """Return a release's metadata with the requirements that gpuenv's tables add to it, or change for a CUDA."""
    recipe = recipe_for(release.name)

    def for_cuda(line: str) -> str:
        plain = plain_name(canonicalize_name(name := spec_name(line)))
        follows = plain in recipe.follows_cuda and cuda_major(canonicalize_name(name))
        return f"{plain}-cu{cuda.major}{line.removeprefix(name)}" if cuda and follows else line

    checked = checked_on_import(release.name, release.version)
    added = [
        *(line for line in checked if not any(stands_in(spec_name(line), name) for name in proven)),
        *recipe.requires,
    ]
    return replace(release, requires=[*map(for_cuda, release.requires), *added])


def checking_wheels(name: str, http: Http, histories: Histories) -> list[ReleaseMetadata]:
    """Return the metadata of each wheel of a package that checks requirements on import.

    uv must have them all at once, or it would step back to the first release of which it has not been told.
    """

    def read(wheel: IndexFile) -> ReleaseMetadata:
        requires, release = published_requirements(wheel.url, http), histories.of(name).releases[wheel.version]
        return ReleaseMetadata(name, str(wheel.version), requires, release.requires_python, extras_in(requires))

    wheels = {wheel.version: wheel for wheel in tagged_wheels(http.config.index_url, name, http)}
    return side_by_side(read, [wheel for wheel in wheels.values() if checked_on_import(name, str(wheel.version))])
