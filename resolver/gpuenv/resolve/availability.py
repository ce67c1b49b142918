"""Which releases can be installed on which Python, going by the index alone. It spares the solvers hopeless work."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from functools import cache, cached_property
from itertools import islice, takewhile

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.version import Version

from gpuenv.backends.index.history import Published
from gpuenv.model.machine.tags import tag_ranks
from gpuenv.model.release import Release
from gpuenv.model.request import Request, name_of
from gpuenv.model.versions import pin_of, steps_from, versions_named
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.context import Context
from gpuenv.rules.recipes import is_addon

_NOT_LONG_BEFORE = 20
"""In releases. Most packages began without wheels, but uv seldom goes back that far."""


class Availability:
    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._histories = request, context.histories
        self._platform, self._glibc = context.platform, context.glibc
        self._lacking: dict[tuple[Release, bool], list[Requirement]] = {}

    @cached_property
    def ordinary(self) -> list[Requirement]:
        """The requirements that are left to uv and to PyPI."""
        request = self._request
        return [
            requirement
            for requirement in request.requirements
            if not (is_framework_part(name := name_of(requirement)) or is_addon(name))
            and not (name in request.from_source or request.url(name))
        ]

    def matching(self, requirement: Requirement) -> Iterator[Published]:
        """Yield the releases that a requirement allows, newest first."""
        history = self._histories.of(name_of(requirement))
        if pin := pin_of(requirement.specifier):
            yield from filter(None, [history.get(pin)])
        else:
            versions = requirement.specifier.filter(v for v, release in history.releases.items() if not release.yanked)
            yield from (history.releases[version] for version in reversed(list(versions)))

    def installable(self, requirement: Requirement, python: Release) -> Iterator[Published]:
        """Yield the releases that a requirement allows and that can be installed on a Python, newest first."""
        return (release for release in self.matching(requirement) if self.fits(release, python))

    def fits(self, release: Published, python: Release) -> bool:
        """Return whether a release installs on a Python. Its source counts only if it has no wheels at all."""
        if not _accepts(release.requires_python, python):
            return False
        tags = release.tags_for(self._platform)
        return any(_runs(tag, python, self._platform, self._glibc) for tag in tags) if tags else release.has_source

    def would_mislead_uv(self, requirement: Requirement, python: Release) -> bool:
        """Return whether uv would take the source of the newest release allowed, because none of its wheels fits.

        uv then solves all that the release needs, only for the answer to be rejected.
        """
        if self._request.indexes or self._request.links:
            return False
        releases = self.matching(requirement)
        newest = next((release for release in releases if _accepts(release.requires_python, python)), None)
        return bool(newest and newest.has_source and not self.fits(newest, python))

    def bound_above_sources(self, name: str) -> str | None:
        """Return a bound that keeps to a package's latest wheels, if a release not long before them has none."""
        recent = list(islice(self.matching(Requirement(name + str(self._request.specifier(name)))), _NOT_LONG_BEFORE))
        wheels = list(takewhile(lambda release: release.tags_for(self._platform), recent))
        return f"{name}>={Version(wheels[-1].version).public}" if 0 < len(wheels) < len(recent) else None

    def lacking(self, python: Release, *, pinned_only: bool = False) -> list[Requirement]:
        """Return the requirements of which some release exists, and none can be installed on that Python."""
        if self._request.indexes or self._request.links:
            # Only uv reads a project's own indexes.
            return []
        if (python, pinned_only) not in self._lacking:
            applying = set(self._request.on(python, self._platform).requirements)
            wanted = [r for r in self.ordinary if r in applying and (not pinned_only or pin_of(r.specifier))]
            self._histories.fetch(map(name_of, wanted))
            self._lacking[python, pinned_only] = [
                r for r in wanted if any(self.matching(r)) and not any(self.installable(r, python))
            ]
        return self._lacking[python, pinned_only]

    def late(self, python: Release, day: date) -> list[Requirement]:
        """Return the requirements that had a release on that day, though none for that Python."""

        def has_any(releases: Iterator[Published]) -> bool:
            return any((release.date or day) <= day for release in releases)

        return [r for r in self.ordinary if not has_any(self.installable(r, python)) and has_any(self.matching(r))]

    def rules_out(self, python: Release) -> bool:
        """Return whether some package has no release at all for that Python."""
        releases = (self._histories.of(name_of(r)).releases.values() for r in self.lacking(python))
        return not all(any(self.fits(release, python) for release in each) for each in releases)

    def nearest(self, name: str, wanted: SpecifierSet, python: Release, within: SpecifierSet) -> Version | None:
        """Return the installable release that is the fewest steps from what was wanted. The later wins a tie."""
        releases = self._histories.of(name).releases
        anchors = set(wanted.filter(releases)) or versions_named(wanted)
        final = [version for version, release in releases.items() if not (version.is_prerelease or release.yanked)]
        fitting = [v for v in final or releases if within.contains(v, True) and self.fits(releases[v], python)]
        # An old release with no wheels is no way out for a package whose other releases are compiled.
        fitting = [version for version in fitting if releases[version].tags] or fitting
        return min(reversed(fitting), key=steps_from(anchors, final or releases), default=None)


@cache
def _accepts(requires_python: str, python: Release) -> bool:
    try:
        return f"{python}.99" in SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True


@cache
def _runs(tag: str, python: Release, platform: str, glibc: Release) -> bool:
    try:
        return not parse_tag(tag).isdisjoint(tag_ranks(python, platform, glibc))
    except ValueError:
        return False
