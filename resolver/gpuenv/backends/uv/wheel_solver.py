"""The wheel half of a solve: which releases, and which file of each.

A source distribution is used only for a release that has no wheel at all. A release whose wheels are for other
Pythons is a reason to take another Python; compiling it instead is what makes old repositories fail to install.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Container
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv.backends.archives import local_copy
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import canonical_file_url
from gpuenv.backends.problems import AlsoNeeded, BuildFailed, Unsatisfiable, WheelProblem
from gpuenv.backends.sdist_metadata import ReleaseMetadata
from gpuenv.backends.uv.messages import BuildNeeded
from gpuenv.backends.uv.resolving import Resolved, compile_wheels, index_options, locate, static_name
from gpuenv.backends.uv.sdists import SourceReader
from gpuenv.credentials import redact
from gpuenv.model.addition import needed_by
from gpuenv.model.machine.tags import tag_ranks
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import name_of
from gpuenv.model.urls import filename_of, is_url
from gpuenv.rules.recipes import is_addon, recipe_for
from gpuenv.runtime.setup.contents import file_sha256


class WheelSolver:
    def __init__(self, http: Http, histories: Histories, sources: SourceReader) -> None:
        self._http = http
        self._histories = histories
        self._sources = sources
        self._with_wheels: set[str] = set()
        """The packages whose source distributions uv may not use."""
        self._at_commit: dict[str, str] = {}
        """From the URL of a git requirement to the same with its commit, which holds for the whole run."""

    def solve(self, problem: WheelProblem) -> dict[str, Resolved]:
        problem = replace(problem, requirements=tuple(map(self._with_commit, problem.requirements)))
        # uv knows metadata by name and version alone, so that of an index's release must not stand for a URL's.
        from_urls = {name_of(r) for r in map(Requirement, problem.requirements) if r.url}
        known = [release for release in self._sources.known_releases(problem) if release.name not in from_urls]
        while True:
            wheels_only = tuple(sorted(self._with_wheels.union(problem.wheels_only)))
            try:
                resolved = compile_wheels(replace(problem, wheels_only=wheels_only), known, self._http)
            except BuildNeeded as need:
                if is_addon(need.name):
                    version = None if recipe_for(need.name).revisions else need.version
                    raise AlsoNeeded(needed_by(need.users, need.name, version)) from None
                try:
                    known = self._avoid_build(need, problem, known)
                except BuildFailed as failure:
                    raise Unsatisfiable(replace(failure.conflict, version=need.version)) from None
                continue
            for name, found in resolved.items():
                if is_addon(name) and found.entry and name not in problem.wheels_only:
                    recipe = recipe_for(name)
                    version = None if recipe.revisions or recipe.wheels else found.version
                    raise AlsoNeeded(needed_by(found.needed_by, name, version))
            unfit = {
                name
                for name, found in resolved.items()
                if "sdist" in found.entry
                and not _fitting_wheels(found.entry, problem)
                and self._has_wheels(name, found.version)
            }
            if unfit <= self._with_wheels:
                return resolved
            self._with_wheels |= unfit

    def name_at(self, url: str) -> str:
        """Return the name of the project that a URL holds. Raises BuildFailed if it cannot be built to tell."""
        self._http.remember_login(url)
        if name := static_name(url, self._http):
            return name
        return self._sources.metadata(locate("", None, url, self._http), Release(*sys.version_info[:2]), ()).name

    def _with_commit(self, text: str) -> str:
        """Return a requirement with a commit in place of its git branch, which then cannot move during the run."""
        requirement = Requirement(text)
        if not (url := requirement.url) or not url.startswith("git+"):
            return text
        if url not in self._at_commit:
            self._http.remember_login(url)
            self._at_commit[url] = locate(name_of(requirement), None, url, self._http).git_url
        return text.replace(url, self._at_commit[url])

    def _avoid_build(
        self, need: BuildNeeded, problem: WheelProblem, known: list[ReleaseMetadata]
    ) -> list[ReleaseMetadata]:
        """Rule out the source distribution that uv wants to build, or add its metadata. Returns all that is known."""
        if need.version and need.name not in self._with_wheels and self._has_wheels(need.name, need.version):
            self._with_wheels.add(need.name)
            return known
        if need.is_malformed:
            raise BuildFailed(need.name, str(need))
        # uv has shown the URL without its credentials.
        asked = (r.url for r in map(Requirement, problem.requirements) if r.url and name_of(r) == need.name)
        url = need.url and next(asked, need.url)
        sources = index_options(problem)
        source = locate(need.name, need.version, url, self._http, sources)
        found = self._sources.metadata(source, problem.python, sources)
        public = [Version(Version(version).public) for version in (found.version, need.version or found.version)]
        if found.name != need.name or public[0] != public[1]:
            raise BuildFailed(need.name, f"{source} calls itself {found.name} {found.version}.")
        found = replace(found, version=need.version or found.version)
        if found in known:
            raise BuildFailed(need.name, str(need))
        if need.version:
            self._sources.remember_release(found, problem)
        return [*(other for other in known if need.version or other.name != need.name), found]

    def _has_wheels(self, name: str, version: str) -> bool:
        release = self._histories.of(name).get(version)
        return bool(release and release.tags)

    def package(self, name: str, resolved: dict[str, Resolved], problem: WheelProblem, kept: Container[str]) -> Package:
        """Return the file of a resolved release that goes into the lock. `kept` has the hashes of an earlier lock."""
        entry = resolved[name].entry
        children = {child: "*" for child, found in sorted(resolved.items()) if name in found.needed_by}
        if git := entry.get("vcs"):
            folder = f"#subdirectory={git['subdirectory']}" if "subdirectory" in git else ""
            url, commit = f"git+{redact(git['url'])}@{git['commit-id']}{folder}", git["commit-id"]
            version = resolved[name].version
            return Package(name=name, version=version, manager="pip", url=url, sha256=commit, dependencies=children)
        fitting = _fitting_wheels(entry, problem)
        same = (file for file in fitting if self._sha256(file) in kept) if kept and len(fitting) > 1 else ()
        file = entry.get("archive") or next(chain(same, fitting), None) or entry.get("sdist")
        if not file:
            raise Unsatisfiable(Conflict(failure=Failure.WHEELS, package=name, lacks_wheels=True))
        url = redact(file.get("url") or Path(file["path"]).as_uri())
        if "archive" not in entry and self._http.config.is_mirror and self._is_on_pypi(name, entry, url, problem):
            url = canonical_file_url(url, name)
        return Package(
            name=name,
            version=entry["version"],
            manager="pip",
            url=url,
            sha256=self._sha256(file),
            dependencies=children,
            size=file.get("size"),
        )

    def _is_on_pypi(self, name: str, entry: dict[str, Any], url: str, problem: WheelProblem) -> bool:
        sources = (*problem.indexes, *problem.links)
        if not sources:
            return True
        return self._histories.of(name).get(entry["version"]) is not None and not any(
            url.startswith(redact(source).rstrip("/") + "/") for source in sources
        )

    def _sha256(self, file: dict[str, Any]) -> str:
        """Return the hash that uv was given for a file, or else download the file, once, to work it out."""
        if sha256 := file.get("hashes", {}).get("sha256"):
            return str(sha256)
        location = file.get("url") or file["path"]
        cached = Entry("metadata", f"sha256 {location}")
        if not (sha256 := is_url(location) and self._http.freshness.read(cached, math.inf)):
            with local_copy(location, self._http) as path:
                cached.write(sha256 := file_sha256(path))
        return sha256


def _fitting_wheels(entry: dict[str, Any], problem: WheelProblem) -> list[dict[str, Any]]:
    """Return the wheels of a release that the problem's machine can use, the best first."""
    ranks = tag_ranks(problem.python, problem.platform, problem.glibc)
    fitting = []
    for wheel in entry.get("wheels", []):
        _, _, build, tags = parse_wheel_filename(filename_of(wheel.get("url") or wheel["path"]))
        if matches := [ranks[tag] for tag in tags if tag in ranks]:
            fitting.append(((-min(matches), build), wheel))
    return [wheel for _, wheel in sorted(fitting, key=lambda pair: pair[0], reverse=True)]
