"""One question to `uv pip compile`, and its answer."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuenv.backends.cache import Entry
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import lacks_cache_headers
from gpuenv.backends.problems import Unsatisfiable, WheelProblem
from gpuenv.backends.sdist_metadata import ReleaseMetadata
from gpuenv.backends.uv.conflicts import read_conflict
from gpuenv.backends.uv.failures import from_first_error
from gpuenv.backends.uv.running import Result, run_uv, without_tokens
from gpuenv.backends.uv.stubs import BUNDLE, bundle, stub, stub_folder
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.names import spec_name
from gpuenv.model.urls import local_path
from gpuenv.tables import tomllib

# A dependency's `tool.uv.sources` could name an index of its own. pip passes over that table too.
_COMPILE = ("pip", "compile", "-", "--no-header", "--no-sources")
_UV_MANYLINUX = (17, 28, *range(31, 41))
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([\w.+-]+)(?:==([^`\s]+)| @ ([^`\s]+))?")
_INCLUDED_BY = re.compile(r"was included because `([\w.-]+)")
_BACKEND_STARTED = "The build backend returned an error"
_TRANSFER_FAILED = re.compile(r"Failed to fetch|HTTP status|error sending request|[Nn]etwork connectivity is disabled")
# uv words these as a failure to resolve, though it never saw the packages.
_UNSEEN = re.compile(
    r"lack of valid authentication|\b40[13] [A-Z]|network was disabled|not found in the cache|needs to be downloaded"
)

_Annotations = dict[str, tuple[str, tuple[str, ...]]]
"""From each name to its pin and the packages that need it."""


class BuildNeeded(Exception):
    """uv cannot go on without building a source distribution, or has found a fault in one."""

    def __init__(self, name: str, version: str | None, url: str | None, text: str) -> None:
        """A release from an index has a version, and any other source a URL."""
        super().__init__(text)
        self.name, self.version, self.url = canonicalize_name(name), version, url
        self.users: list[str] = _INCLUDED_BY.findall(text)[:1]
        self.is_malformed = _BACKEND_STARTED not in text


@dataclass
class Sdists:
    """Which source distributions uv may not use, and the metadata of those that it cannot read by itself."""

    refused: set[str] = field(default_factory=set)
    metadata: list[ReleaseMetadata] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    """Where a source distribution or a git requirement leads."""

    name: str
    """Empty if only its metadata can tell."""
    version: str | None
    location: str
    """The URL of an archive or a repository, or the path of an archive."""
    sha256: str | None
    commit: str | None
    subdirectory: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else redact(self.location)

    @property
    def git_url(self) -> str:
        return f"git+{self.location}@{self.commit}" + f"#subdirectory={self.subdirectory}" * bool(self.subdirectory)


@dataclass(frozen=True)
class Resolved:
    entry: dict[str, Any]
    """The package's table in pylock.toml. Empty for a stub."""
    version: str
    needed_by: tuple[str, ...]

    @property
    def day(self) -> date:
        """The day of its first file, or the earliest there is if the index does not say."""
        files = (*self.entry.get("wheels", ()), self.entry.get("sdist", {}))
        days = (date.fromisoformat(str(file["upload-time"])[:10]) for file in files if "upload-time" in file)
        return min(days, default=date.min)

    @property
    def wheel_locations(self) -> list[str]:
        files = (*self.entry.get("wheels", ()), self.entry.get("archive", {}))
        return [place for file in files if (place := file.get("url") or file.get("path", "")).endswith(".whl")]


def compile_wheels(problem: WheelProblem, sdists: Sdists, http: Http) -> dict[str, Resolved]:
    """Return the release that uv picks for each package.

    From a mirror that sends no cache headers, uv fetches every page for every question. So gpuenv remembers such a
    mirror's answers for the lifetime of a page. No request can name a local file, which could change sooner.
    """
    question = repr((http.config.index_url, problem, sorted(sdists.refused), sdists.metadata))
    if http.offline or not lacks_cache_headers(http):
        return _ask_uv(problem, sdists, http)
    cached = Entry("answers", question)
    if text := http.freshness.read(cached):
        return {
            name: Resolved(entry, version, tuple(needed_by)) for name, entry, version, needed_by in json.loads(text)
        }
    answer = _ask_uv(problem, sdists, http)
    # The upload times in a pylock table become strings.
    text = json.dumps(
        [(name, found.entry, found.version, found.needed_by) for name, found in answer.items()], default=str
    )
    cached.write_unless_secret(text)
    return answer


def _ask_uv(problem: WheelProblem, sdists: Sdists, http: Http) -> dict[str, Resolved]:
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as name:
        folder = Path(name)

        def write(filename: str, lines: Iterable[str]) -> str:
            (folder / filename).write_text(
                without_tokens("".join(f"{line}\n" for line in lines), http), encoding="utf-8"
            )
            return str(folder / filename)

        requirements = "\n".join([*index_options(problem.indexes, problem.links), *_requirements(problem)])
        stubs = [f"{name} @ {stub(name, version).as_uri()}" for name, version in problem.provided]
        arguments = [
            *("--directory", name),
            *("--constraints", write("constraints.in", (*problem.constraints, *stubs))),
            *(["--overrides", write("overrides.in", problem.overrides)] if problem.overrides else []),
            *_machine(problem),
            *_choices(problem),
            *(f"--only-binary={name}" for name in sorted({*sdists.refused, *problem.wheels_only})),
            *(["--excludes", write("excludes.in", problem.excluded)] if problem.excluded else []),
        ]
        if problem.offered:
            arguments.append(f"--find-links={stub_folder(problem.offered).as_uri()}")

        # Should a stub not do, uv turns to the index's wheel of the same release, which must then say the same.
        offered = [
            ReleaseMetadata(name, version, list(requires), "", []) for name, version, requires in problem.offered
        ]

        def ask(*flags: str) -> str:
            return _compile(requirements, [*arguments, *flags], http, [*sdists.metadata, *offered])

        # Only the requirements format says who needs whom, and only pylock has the URLs. An existing
        # output file is how uv takes preferences.
        pins = write("pins.txt", (f"{name}=={version}" for name, version in problem.preferred))
        needed_by = _read_annotations(ask("--annotation-style=line", "--output-file", pins))
        exact = [line for line, _ in needed_by.values() if " @ " not in line]
        arguments += ["--constraints", write("exact.in", exact), "--format=pylock.toml"]
        try:
            pylock = ask("--offline")
        except ExternalError:
            # An index can forbid caching, and uv never looks up a git branch in its cache.
            pylock = ask()
    stubbed = {name for name, *_ in (*problem.provided, *problem.offered)}
    return {
        entry["name"]: Resolved(
            {} if entry["name"] in stubbed else entry,
            entry.get("version", "0").removesuffix("+stub"),
            needed_by[entry["name"]][1],
        )
        for entry in tomllib.loads(pylock).get("packages", [])
        if entry["name"] != BUNDLE
    }


def index_options(indexes: Sequence[str], links: Sequence[str]) -> list[str]:
    """Return further sources as lines of requirements, where `ps` does not show their passwords."""
    return [*(f"--extra-index-url {url}" for url in indexes), *(f"--find-links {url}" for url in links)]


def locate(name: str, version: str | None, url: str | None, http: Http, sources: Sequence[str] = ()) -> Source:
    """Ask uv which archive a release has, or which archive or commit a URL leads to. `sources` are index options."""
    # Given made-up metadata, uv has no reason to build.
    made_up = ReleaseMetadata(name or "unnamed", version or "0", [], "", [])
    line = f"{made_up.name} @ {url}" if url else f"{name}=={version}"
    flags = ["--no-deps", "--format=pylock.toml", "--index-strategy=unsafe-best-match", "--python-version=3.99"]
    (entry,) = tomllib.loads(_compile("\n".join([*sources, line]), flags, http, [made_up]))["packages"]
    place = entry.get("vcs") or entry.get("archive") or entry["sdist"]
    location, commit = place.get("url") or place["path"], place.get("commit-id")
    if location.startswith("file:") and not commit:
        location = str(local_path(location))
    return Source(name, version, location, place.get("hashes", {}).get("sha256"), commit, place.get("subdirectory", ""))


def static_name(url: str, http: Http) -> str | None:
    """Return the name of the project that a URL holds, or None if only its build code can tell."""
    result = run_uv([*_COMPILE, "--no-deps", "--no-annotate"], http, stdin=url, may_build=False)
    if result.returncode and not _TRANSFER_FAILED.search(from_first_error(result.stderr)):
        return None
    return next(iter(_read_annotations(output_of(result))))


def _requirements(problem: WheelProblem) -> list[str]:
    """Return the lines to give uv. It can take the lowest of all direct requirements, so the others are bundled."""
    if not problem.lowest:
        return list(problem.requirements)
    direct = [
        text
        for text in problem.requirements
        if canonicalize_name(spec_name(text)) in problem.lowest or re.search(r"==[^*]*$| @ ", text.partition(";")[0])
    ]
    return [*direct, bundle([text for text in problem.requirements if text not in direct])]


def _choices(problem: WheelProblem) -> list[str]:
    arguments = ["--resolution=lowest-direct"] if problem.lowest else []
    if problem.dates:
        arguments.append(f"--exclude-newer={problem.dates.default}T23:59:59Z")
        arguments += (
            f"--exclude-newer-package={name}={f'{day}T23:59:59Z' if day else 'false'}"
            for name, day in problem.dates.later
        )
    # As pip does, take the best release of all the indexes.
    return arguments + ["--index-strategy=unsafe-best-match"] * bool(problem.indexes)


def _machine(problem: WheelProblem) -> list[str]:
    minor = max((known for known in _UV_MANYLINUX if known <= problem.glibc.minor), default=_UV_MANYLINUX[0])
    # A bare 3.9 would mean 3.9.0, which many packages exclude; conda supplies a late patch release.
    return [
        f"--python-version={problem.python}.99",
        f"--python-platform={MACHINES[problem.platform]}-manylinux_2_{minor}",
    ]


def _compile(requirements: str, flags: Sequence[str], http: Http, metadata: Sequence[ReleaseMetadata]) -> str:
    tables = [
        {"name": known.name, "version": known.version, "requires-dist": known.requires, "provides-extra": known.extras}
        | ({"requires-python": known.requires_python} if known.requires_python else {})
        for known in metadata
    ]
    settings = {"dependency-metadata": tables}
    return output_of(run_uv([*_COMPILE, *flags], http, stdin=requirements, may_build=False, settings=settings))


def output_of(result: Result) -> str:
    """Return what uv printed. Raises BuildNeeded or Unsatisfiable only if it has seen all that it asked for."""
    if result.returncode == 0:
        return result.stdout
    text = from_first_error(result.stderr)
    if (failed := _BUILD_FAILED.search(text)) and not _TRANSFER_FAILED.search(text):
        raise BuildNeeded(failed[1], failed[2], failed[3], text)
    if text.startswith("error: No solution found") and not _UNSEEN.search(text):
        raise Unsatisfiable(read_conflict(text))
    raise ExternalError(f"uv could not read the package index. It said:\n{text}")


def _read_annotations(output: str) -> _Annotations:
    found = {}
    for line in output.splitlines():
        pin, _, via = (part.strip() for part in line.partition(" # via "))
        if pin:
            parents = tuple(name for name in via.split(", ") if name and not name.startswith("-"))
            found[str(canonicalize_name(Requirement(pin).name))] = (pin, parents)
    return found
