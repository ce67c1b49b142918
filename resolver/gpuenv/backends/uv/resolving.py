"""One question to `uv pip compile`, and its answer."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from packaging.utils import canonicalize_name

from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import WheelProblem
from gpuenv.backends.sdist_metadata import ReleaseMetadata
from gpuenv.backends.uv.answers import remembered
from gpuenv.backends.uv.messages import Result
from gpuenv.backends.uv.running import Uv, without_tokens
from gpuenv.backends.uv.source_traits import SourceTraits
from gpuenv.backends.uv.stubs import BUNDLE, bundle, stub, stub_folder
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.model.machine.tags import MACHINES
from gpuenv.model.machine.target import MAC, OLDEST_MACOS
from gpuenv.model.names import spec_name
from gpuenv.model.urls import filename_of, local_path
from gpuenv.tables import tomllib

# A dependency's `tool.uv.sources` could name an index of its own. pip passes over that table too.
_COMPILE = ("pip", "compile", "-", "--no-header", "--no-sources")
_UV_MANYLINUX = (17, 28, *range(31, 41))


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
    extension: SourceTraits | None = None
    """If it is a source that is compiled against torch, what its files show."""
    replaced_by: str = ""
    """The package that stands in for it, if there is one. Then it is not installed itself."""
    needs: tuple[str, ...] = ()
    """The packages that it is among the `needed_by` of."""

    @cached_property
    def day(self) -> date:
        """The day of its first file, or the earliest there is if the index does not say."""
        files = (*self.entry.get("wheels", ()), self.entry.get("sdist", {}))
        days = (file["upload-time"][:10] for file in files if "upload-time" in file)
        return min(map(date.fromisoformat, days), default=date.min)

    @property
    def wheel_locations(self) -> list[str]:
        files = (*self.entry.get("wheels", ()), self.entry.get("archive", {}))
        places = (file.get("url") or file.get("path", "") for file in files)
        return [place for place in places if filename_of(place).endswith(".whl")]

    @property
    def has_compiled_wheel(self) -> bool:
        """Whether one of its wheels is for a particular platform."""
        return not all(filename_of(place).endswith("-any.whl") for place in self.wheel_locations)


@dataclass(frozen=True)
class Question:
    problem: WheelProblem
    metadata: Sequence[ReleaseMetadata]
    """What uv is to believe in place of anything that it would read."""
    sources: Sequence[ReleaseMetadata] = field(default=(), repr=False)
    """The metadata of the index's source distributions that uv has been unable to read, now or in an earlier run."""

    def remembered(self, purpose: str, ask: Callable[[], Any], http: Http) -> Any:
        return remembered((purpose, self), ask, http, {(each.name, each.version) for each in self.sources})


class _Run(Protocol):
    def __call__(self, flags: Sequence[str], prepare: Callable[[], object] = ...) -> Result: ...


def compile_wheels(question: Question, http: Http) -> dict[str, Resolved]:
    """Return the release that uv picks for each package."""
    stubbed = {name for name, *_ in (*question.problem.provided, *question.problem.offered)}
    answer = question.remembered("releases", partial(_ask_uv, question, http), http)
    needs = defaultdict[str, list[str]](list)
    for entry, users in answer:
        for user in users:
            needs[user].append(entry["name"])
    return {
        name: Resolved(
            {} if name in stubbed else entry,
            entry.get("version", "0").removesuffix("+stub"),
            tuple(users),
            needs=tuple(needs[name]),
        )
        for entry, users in answer
        if (name := entry["name"]) != BUNDLE
    }


def _ask_uv(question: Question, http: Http) -> list[tuple[dict[str, Any], tuple[str, ...]]]:
    """Return each package's table in pylock.toml, which has the URLs, and who needs it, which only another run says."""
    with asking(question, http) as (run, write):
        # An existing output file is how uv takes preferences. A discarded attempt must not leave its answer there.
        prefer = partial(write, "pins.txt", [f"{name}=={version}" for name, version in question.problem.preferred])
        annotations = _read_annotations(run(["--annotation-style=line", "--output-file", prefer()], prefer).output())
        exact = [line for line, _ in annotations.values() if " @ " not in line]
        flags = ["--constraints", write("exact.in", exact), "--format=pylock.toml"]
        try:
            pylock = run([*flags, "--offline"]).output()
        except ExternalError:
            # An index can forbid caching, and uv never looks up a git branch in its cache.
            pylock = run(flags).output()
    return [(entry, annotations[entry["name"]][1]) for entry in _tables(pylock)]


def _tables(pylock: str) -> list[dict[str, Any]]:
    """Return the packages of a pylock.toml, with each time as text."""
    return list(json.loads(json.dumps(tomllib.loads(pylock).get("packages", []), default=str)))


@contextmanager
def asking(question: Question, http: Http) -> Iterator[tuple[_Run, Callable[[str, Iterable[str]], str]]]:
    """Yield a function that puts a question to uv with further flags, and one that writes a file for it to read."""
    problem = question.problem
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as name:
        folder = Path(name)

        def write(filename: str, lines: Iterable[str]) -> str:
            (folder / filename).write_text(
                without_tokens("".join(f"{line}\n" for line in lines), http), encoding="utf-8"
            )
            return str(folder / filename)

        requirements = "\n".join([*index_options(problem), *_requirements(problem)])
        stubs = [f"{name} @ {stub(name, version).as_uri()}" for name, version in problem.provided]
        arguments = [
            *("--directory", name),
            *("--constraints", write("constraints.in", (*problem.constraints, *problem.exclusions, *stubs))),
            *(["--overrides", write("overrides.in", problem.overrides)] if problem.overrides else []),
            *machine_options(problem),
            *_choices(problem),
            *(f"--only-binary={name}" for name in problem.wheels_only),
            *(f"--no-binary={name}" for name in problem.compiled),
            *(["--excludes", write("excludes.in", problem.excluded)] if problem.excluded else []),
        ]
        if problem.offered:
            arguments.append(f"--find-links={stub_folder(problem.offered).as_uri()}")

        # Should a stub not do, uv turns to the index's wheel of the same release, which must then say the same.
        offered = [
            ReleaseMetadata(name, version, list(requires), "", []) for name, version, requires in problem.offered
        ]
        metadata = [*question.sources, *question.metadata, *offered]

        def run(flags: Sequence[str], prepare: Callable[[], object] = object) -> Result:
            return replace(_command(requirements, [*arguments, *flags], http, metadata), prepare=prepare).run()

        yield run, write


def index_options(problem: WheelProblem) -> list[str]:
    """Return further sources as lines of requirements, where `ps` does not show their passwords."""
    indexes = [f"--extra-index-url {url}" for url in problem.indexes]
    return indexes + [f"--find-links {url}" for url in problem.links]


def locate(name: str, version: str | None, url: str | None, http: Http, sources: Sequence[str] = ()) -> Source:
    """Ask uv which archive a release has, or which archive or commit a URL leads to. `sources` are index options."""
    # Given made-up metadata, uv has no reason to build.
    made_up = ReleaseMetadata(name or "unnamed", version or "0", [], "", [])
    line = f"{made_up.name} @ {url}" if url else f"{name}=={version}"
    flags = ["--no-deps", "--format=pylock.toml", "--index-strategy=unsafe-best-match", "--python-version=3.99"]
    lines = "\n".join([*sources, line])

    def ask() -> list[dict[str, Any]]:
        return _tables(_command(lines, flags, http, [made_up]).run().output())

    (entry,) = remembered(("source", lines), ask, http)
    return source_in(entry, name, version)


def source_in(entry: dict[str, Any], name: str, version: str | None) -> Source:
    """Return the source of a package's table in pylock.toml."""
    place = entry.get("vcs") or entry.get("archive") or entry["sdist"]
    location, commit = place.get("url") or place["path"], place.get("commit-id")
    if location.startswith("file:") and not commit:
        location = str(local_path(location))
    return Source(name, version, location, place.get("hashes", {}).get("sha256"), commit, place.get("subdirectory", ""))


def static_name(url: str, http: Http) -> str | None:
    """Return the name of the project that a URL holds, or None if only its build code can tell."""
    result = Uv([*_COMPILE, "--no-deps", "--no-annotate"], http, url, may_build=False).run()
    if result.failed and not result.transfer_failed:
        return None
    return next(iter(_read_annotations(result.output())))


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


def machine_options(problem: WheelProblem) -> list[str]:
    minor = max((known for known in _UV_MANYLINUX if known <= problem.glibc.minor), default=_UV_MANYLINUX[0])
    # A bare 3.9 would mean 3.9.0, which many packages exclude; conda supplies a late patch release.
    system = "aarch64-apple-darwin" if problem.platform == MAC else f"{MACHINES[problem.platform]}-manylinux_2_{minor}"
    return [f"--python-version={problem.python}.99", f"--python-platform={system}"]


def _command(requirements: str, flags: Sequence[str], http: Http, metadata: Sequence[ReleaseMetadata]) -> Uv:
    tables = [
        {"name": known.name, "version": known.version, "requires-dist": known.requires, "provides-extra": known.extras}
        | ({"requires-python": known.requires_python} if known.requires_python else {})
        for known in metadata
    ]
    settings = {"dependency-metadata": tables}
    # uv has no flag for the release of macOS.
    variables = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": str(OLDEST_MACOS)}
    return Uv([*_COMPILE, *flags], http, requirements, may_build=False, settings=settings, environment=variables)


def _read_annotations(output: str) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Return each package's pin and the packages that need it, by its name."""
    found = {}
    for line in output.splitlines():
        pin, _, via = (part.strip() for part in line.partition(" # via "))
        if pin:
            parents = tuple(name for name in via.split(", ") if name and not name.startswith("-"))
            found[str(canonicalize_name(spec_name(pin)))] = (pin, parents)
    return found
