"""The wheel half of a solve: which releases, and which file of each.

A source distribution is used only for a release that has no wheel at all. A release whose wheels are for other
Pythons is a reason to take another Python; compiling it instead is what makes old repositories fail to install.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv.backends.archives import local_copy
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import canonical_file_url
from gpuenv.backends.problems import AlsoNeeded, BuildFailed, Unsatisfiable, WheelProblem
from gpuenv.backends.sdist_metadata import ReleaseMetadata
from gpuenv.backends.threads import side_by_side
from gpuenv.backends.uv.ahead.clashes import clashes_in
from gpuenv.backends.uv.ahead.sources import earlier_sources, need_of, pinned_sources, sources_among
from gpuenv.backends.uv.amendments import amended, checked_on_import, checking_wheels
from gpuenv.backends.uv.messages import BuildNeeded
from gpuenv.backends.uv.placeholders import check_wheels, placeholder
from gpuenv.backends.uv.resolving import (
    Question,
    Resolved,
    Source,
    compile_wheels,
    index_options,
    locate,
    source_in,
    static_name,
)
from gpuenv.backends.uv.sdists import SourceReader
from gpuenv.backends.uv.stand_ins import StandIns
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.model.addition import needed_by
from gpuenv.model.machine.tags import tag_ranks
from gpuenv.model.outcome import Conflict, Failure
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import name_of, read_requirement
from gpuenv.model.urls import filename_of, is_url
from gpuenv.rules.recipes import is_addon, recipe_for
from gpuenv.runtime.setup.contents import file_sha256
from gpuenv.wording import listing


class WheelSolver:
    def __init__(self, http: Http, histories: Histories, sources: SourceReader) -> None:
        self._http = http
        self._histories = histories
        self._sources = sources
        self._with_wheels: set[str] = set()
        """The packages whose source distributions uv may not use."""
        self._checking: dict[str, list[ReleaseMetadata]] = {}
        """The wheels of each package that checks requirements on import, once it has turned up."""
        self._compiled: dict[tuple[str, str, tuple[str, ...]], ReleaseMetadata] = {}
        """The releases that were read as sources to compile, by name, version and further sources."""
        self._stand_ins = StandIns(self._solve_releases, histories)
        self._at_commit: dict[str, str] = {}
        """From the URL of a git requirement to the same with its commit, which holds for the whole run."""
        self._read_ahead: set[tuple[str, str, Release]] = set()
        """The name, version and Python of each source that was read before uv came to it."""
        self._last_refusal: tuple[str, Question] | None = None
        """uv's words when it last found no solution, and the question."""

    def solve(self, problem: WheelProblem) -> dict[str, Resolved]:
        problem = replace(problem, requirements=tuple(map(self._with_commit, problem.requirements)))
        return self._stand_ins.answer(problem)

    def avoid_sources(self, name: str) -> None:
        """Keep uv from a package's source distributions from now on, as it would be once it had picked a wrong one."""
        self._with_wheels.add(name)

    def clashes(self, first: Conflict, movable: Collection[str]) -> list[Conflict]:
        """Return the conflicts that follow the latest one, as far as `clashes_in` can tell."""
        if not self._last_refusal or self._last_refusal[0] != first.log:
            return []
        found = clashes_in(self._last_refusal[1], movable, self._http)
        return found[1:] if found and found[0].mentioned(movable) == first.mentioned(movable) else []

    def _solve_releases(self, problem: WheelProblem) -> dict[str, Resolved]:
        """Ask uv until its answer rests on all that gpuenv knows of the releases in it."""
        # uv knows metadata by name and version alone, so that of an index's release must not stand for a URL's.
        asked = list(map(read_requirement, problem.requirements))
        named, from_urls = set(map(name_of, asked)), {name_of(r) for r in asked if r.url}
        known = [release for release in self._sources.known_releases(problem) if release.name not in from_urls]
        further = tuple(index_options(problem))
        read_before = (each for (*_, sources), each in self._compiled.items() if sources == further)
        known += [each for each in read_before if each.name in set(problem.compiled) - from_urls]
        stops = defaultdict[str, list[str]](list)
        while True:
            question = self._question(problem, known, from_urls)
            try:
                resolved = compile_wheels(question, self._http)
            except BuildNeeded as need:
                if is_addon(need.name) and not (need.url or "").startswith("git+"):
                    raise _addon_needed(need.name, need.version, need.users) from None
                self._stand_ins.stop_at_plain_names([need.name], problem)
                try:
                    known = self._avoid_build(need, problem, known)
                except BuildFailed as failure:
                    raise Unsatisfiable(replace(failure.conflict, version=need.version)) from None
                if need.version and need.name not in (*self._with_wheels, *problem.compiled):
                    stops[need.name].append(need.version)
                    known += self._read_next_sources(need, stops[need.name], problem, known)
                continue
            except Unsatisfiable as failure:
                conflict = failure.conflict
                self._last_refusal = conflict.log, question
                self._stand_ins.stop_at_plain_names(conflict.unknown | conflict.without_release, problem)
                for name in sorted(filter(is_addon, conflict.unknown - set(problem.wheels_only))):
                    raise _addon_needed(name, None, [d.user for d in conflict.dependencies if d.name == name]) from None
                raise
            self._stand_ins.stop_at_plain_names(resolved, problem)
            for name, found in resolved.items():
                if is_addon(name) and found.entry and "vcs" not in found.entry and name not in problem.wheels_only:
                    raise _addon_needed(name, found.version, found.needed_by)
            if self._learn_import_checks(resolved):
                continue
            sources = _sources_in(resolved, problem)
            if [source for source in sources if self._prefer_wheels(source, problem)]:
                continue
            extensions = [source for source in sources if self._is_extension(source, problem)]
            told = {(release.name, release.version): release for release in known}
            read = {(each.name, each.version): each for each in map(self._sources.extension_metadata, extensions)}
            if told | read != told:
                known = list((told | read).values())
                continue
            check_wheels(resolved, named, self._http)
            return resolved | {s.name: replace(resolved[s.name], extension=self._sources.traits(s)) for s in extensions}

    def _question(self, problem: WheelProblem, known: list[ReleaseMetadata], from_urls: set[str]) -> Question:
        def with_amendments(releases: Iterable[ReleaseMetadata]) -> list[ReleaseMetadata]:
            return [amended(release, next(iter(problem.cudas), None), problem.proven) for release in releases]

        wheels_only = tuple(sorted(self._with_wheels.union(problem.wheels_only) - set(problem.compiled)))
        checking = [each for name in sorted(self._checking.keys() - from_urls) for each in self._checking[name]]
        on_record = {(each.name, each.version): each for each in self._sources.known_releases(problem)}
        sources = [each for each in known if on_record.get((each.name, each.version)) == each]
        others = [each for each in known if on_record.get((each.name, each.version)) != each]
        return Question(
            replace(problem, wheels_only=wheels_only), with_amendments([*others, *checking]), with_amendments(sources)
        )

    def _read_next_sources(
        self, need: BuildNeeded, seen: list[str], problem: WheelProblem, known: list[ReleaseMetadata]
    ) -> list[ReleaseMetadata]:
        """Read, side by side, the sources that uv may stop at next. It has `seen` some releases of the one it needs.

        Build code is run only for a pin, which uv is sure to come to. What fails here fails again when uv gets there.
        """
        if problem.indexes or problem.links:
            return []
        pinned = list(pinned_sources(problem, self._histories))
        earlier = product([need.name], earlier_sources(need.name, seen, problem, self._histories))
        # Offline, the page of a package that uv only glanced at may be missing from gpuenv's own cache.
        begun = sources_among(() if self._http.offline else need.also_begun, problem, self._histories)
        done = self._read_ahead | {(each.name, each.version, problem.python) for each in known}
        wanted = [each for each in dict.fromkeys((*pinned, *earlier, *begun)) if (*each, problem.python) not in done]
        self._read_ahead |= {(*each, problem.python) for each in wanted}

        def read(release: tuple[str, str]) -> list[ReleaseMetadata]:
            with suppress(Unsatisfiable, ExternalError):
                source = locate(*release, None, self._http)
                is_harmless = release in pinned or self._sources.is_written_down(source)
                if is_harmless and not self._sources.traits(source).placeholder:
                    need = need_of(*release, problem, self._http)
                    return self._avoid_build(need, problem, [], source) if need else []
            return []

        if wanted:
            self._sources.progress.step(f"Reading the sources of {listing(sorted({name for name, _ in wanted}), 3)}")
        return list(chain.from_iterable(side_by_side(read, wanted)))

    def _learn_import_checks(self, resolved: dict[str, Resolved]) -> bool:
        """Read the packages of an answer that check requirements on import. Return whether any was new."""
        names = [name for name, found in resolved.items() if checked_on_import(name, found.version)]
        new = {name: checking_wheels(name, self._http, self._histories) for name in names if name not in self._checking}
        self._checking |= new
        return bool(new)

    def _prefer_wheels(self, source: Source, problem: WheelProblem) -> bool:
        """Rule out a package's sources if this one is not to be built, and return whether that is new.

        Raises Unsatisfiable for a placeholder, unless a later release is a wheel.
        """
        name, version = source.name, source.version
        may_avoid = version and name not in (*self._with_wheels, *problem.compiled)
        if not (may_avoid and version and self._has_wheels(name, version, problem)):
            if not (traits := self._sources.traits(source)).placeholder:
                return False
            later = (r for v, r in self._histories.of(name).releases.items() if version and v > Version(version))
            if not (may_avoid and any(release.tags for release in later)):
                raise placeholder(name, version, traits.placeholder, traits.index)
        self._with_wheels.add(name)
        return True

    def _is_extension(self, source: Source, problem: WheelProblem) -> bool:
        """Return whether a source is compiled against torch, because its files say so or the problem does."""
        fits_recipe = SpecifierSet(recipe_for(source.name).versions).contains(source.version or "99", prereleases=True)
        return source.name in problem.compiled or (fits_recipe and self._sources.traits(source).needs_torch)

    def name_at(self, url: str) -> str:
        """Return the name of the project that a URL holds. Raises BuildFailed if it cannot be built to tell."""
        self._http.remember_login(url)
        if name := static_name(url, self._http):
            return name
        return self._sources.metadata(locate("", None, url, self._http), Release(*sys.version_info[:2]), ()).name

    def _with_commit(self, text: str) -> str:
        """Return a requirement with a commit in place of its git branch, which then cannot move during the run."""
        requirement = read_requirement(text)
        if not (url := requirement.url) or not url.startswith("git+"):
            return text
        if url not in self._at_commit:
            self._http.remember_login(url)
            self._at_commit[url] = locate(name_of(requirement), None, url, self._http).git_url
        return text.replace(url, self._at_commit[url])

    def _avoid_build(
        self, need: BuildNeeded, problem: WheelProblem, known: list[ReleaseMetadata], source: Source | None = None
    ) -> list[ReleaseMetadata]:
        """Rule out the source distribution that uv wants to build, or add its metadata. Returns all that is known."""
        may_avoid = need.name not in (*self._with_wheels, *problem.compiled)
        if need.version and may_avoid and self._has_wheels(need.name, need.version, problem):
            self._with_wheels.add(need.name)
            return known
        if need.is_malformed:
            raise BuildFailed(need.name, str(need))
        # uv has shown the URL without its credentials.
        asked = (r.url for r in map(read_requirement, problem.requirements) if r.url and name_of(r) == need.name)
        url = need.url and next(asked, need.url)
        sources = index_options(problem)
        source = source or locate(need.name, need.version, url, self._http, sources)
        if self._prefer_wheels(source, problem):
            return known
        # uv goes through the old sources of a package that checks its requirements, only to find each ruled out.
        if self._is_extension(source, problem) or (need.version and checked_on_import(need.name, need.version)):
            found = self._sources.extension_metadata(source)
        else:
            found = self._sources.metadata(source, problem.python, sources)
        public = [Version(Version(version).public) for version in (found.version, need.version or found.version)]
        if found.name != need.name or public[0] != public[1]:
            raise BuildFailed(need.name, f"{source} calls itself {found.name} {found.version}.")
        found = replace(found, version=need.version or found.version)
        if found in known:
            raise BuildFailed(need.name, str(need))
        if need.version and need.name not in problem.compiled:
            self._sources.remember_release(found, source, problem)
        elif need.version:
            self._compiled[need.name, need.version, tuple(sources)] = found
        return [*(other for other in known if need.version or other.name != need.name), found]

    def _has_wheels(self, name: str, version: str, problem: WheelProblem) -> bool:
        release = self._histories.of(name).get(version)
        return bool(release and release.tags_for(problem.platform))

    def package(self, name: str, resolved: dict[str, Resolved], problem: WheelProblem, kept: Container[str]) -> Package:
        """Return the file of a resolved release that goes into the lock. `kept` has the hashes of an earlier lock."""
        entry = resolved[name].entry
        needed = [(child, resolved[child].replaced_by) for child in resolved[name].needs if child in resolved]
        children = dict.fromkeys(sorted({child for pair in needed for child in pair} - {"", name}), "*")
        if git := entry.get("vcs"):
            folder = f"#subdirectory={git['subdirectory']}" if "subdirectory" in git else ""
            url, commit = f"git+{redact(git['url'])}@{git['commit-id']}{folder}", git["commit-id"]
            return Package(
                name=name,
                version=resolved[name].version,
                manager="pip",
                url=url,
                sha256=commit,
                dependencies=children,
                build_requires=self._build_requirements(name, resolved, problem),
            )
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
            build_requires=() if url.endswith(".whl") else self._build_requirements(name, resolved, problem),
            size=file.get("size"),
        )

    def _build_requirements(self, name: str, resolved: dict[str, Resolved], problem: WheelProblem) -> tuple[str, ...]:
        """Return what a source's build needs without asking. Its NumPy is the one that it will run with."""
        needed = self._sources.build_requirements(source_in(resolved[name].entry, name, None), problem.python)
        return tuple(
            f"numpy=={resolved[each].version}" if each == "numpy" and each in resolved else each for each in needed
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


def _addon_needed(name: str, version: str | None, users: Iterable[str]) -> AlsoNeeded:
    """Return the need for an add-on. uv's choice of a release counts only if PyPI's source is what gets built."""
    recipe = recipe_for(name)
    return AlsoNeeded(needed_by(users, name, version if recipe.source and not recipe.revisions else None))


def _sources_in(resolved: dict[str, Resolved], problem: WheelProblem) -> list[Source]:
    """Return the source archives that an answer would have built."""
    return [
        source_in(found.entry, name, found.version if "sdist" in found.entry else None)
        for name, found in resolved.items()
        if ("sdist" in found.entry and not _fitting_wheels(found.entry, problem))
        or ("archive" in found.entry and not found.wheel_locations)
    ]


def _fitting_wheels(entry: dict[str, Any], problem: WheelProblem) -> list[dict[str, Any]]:
    """Return the wheels of a release that the problem's machine can use, the best first."""
    ranks = tag_ranks(problem.python, problem.platform, problem.glibc)
    fitting = []
    for wheel in entry.get("wheels", []) if entry["name"] not in problem.compiled else ():
        _, _, build, tags = parse_wheel_filename(filename_of(wheel.get("url") or wheel["path"]))
        if matches := [ranks[tag] for tag in tags if tag in ranks]:
            fitting.append(((-min(matches), build), wheel))
    return [wheel for _, wheel in sorted(fitting, key=lambda pair: pair[0], reverse=True)]
