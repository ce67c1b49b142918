"""The releases of a package on PyPI, each with one of its wheels for x86-64 Linux."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import PyPISimple

from .archives import SESSION, Archive

# gpuenv assumes glibc 2.28 of a machine that is named by its card.
PLATFORMS = [*(f"manylinux_2_{minor}" for minor in range(5, 29)), "manylinux1", "manylinux2010", "manylinux2014"]
PYTHONS = (13, 12, 11, 10, 9, 8, 14)


@dataclass(frozen=True)
class Release:
    version: Version
    wheel: Archive
    size: int
    python: str


@cache
def tags_of(minor: int) -> frozenset[tags.Tag]:
    platforms = [f"{platform}_x86_64" for platform in PLATFORMS]
    own = tags.cpython_tags((3, minor), [f"cp3{minor}"], platforms)
    return frozenset([*own, *tags.compatible_tags((3, minor), f"cp3{minor}", platforms)])


@cache
def releases_of(name: str) -> list[Release]:
    """Return the final releases that have a wheel and are not yanked, the newest first."""
    files = PyPISimple(session=SESSION).get_project_page(name, timeout=120).packages
    found: dict[Version, Release] = {}
    for minor in PYTHONS:
        for file in files:
            try:
                _, version, _, file_tags = parse_wheel_filename(file.filename)
            except InvalidWheelFilename:
                continue
            usable = file_tags & tags_of(minor) and f"3.{minor}.99" in SpecifierSet(file.requires_python or "")
            if usable and not file.is_yanked and not version.is_prerelease:
                wheel = Archive(name, str(version), file.url, file.digests["sha256"])
                found.setdefault(version, Release(version, wheel, file.size or 0, f"3.{minor}"))
    return [found[version] for version in sorted(found, reverse=True)]
