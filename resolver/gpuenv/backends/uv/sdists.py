"""What source distributions and git repositories require, where uv cannot tell without running their code.

uv never builds during a solve. It is given the metadata from here: that which is written in the archive, or else the
answer of one run of the build code, which the user is told of first and which sees none of their secrets.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from packaging.utils import canonicalize_name

from gpuenv.backends.build_tools import ModuleTable, foreseen_modules, machine_state, missing_module, requirement_for
from gpuenv.backends.cache import Entry
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.git import check_out
from gpuenv.backends.index.http import Http
from gpuenv.backends.problems import BuildFailed, Unsatisfiable, WheelProblem
from gpuenv.backends.sdist_metadata import ReleaseMetadata, extras_in, is_portable, read_metadata, written_metadata
from gpuenv.backends.source_metadata import of_archive
from gpuenv.backends.uv.messages import DISK_FULL, BuildNeeded
from gpuenv.backends.uv.resolving import Source
from gpuenv.backends.uv.running import Uv
from gpuenv.backends.uv.source_traits import SourceTraits, traits_of
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest
from gpuenv.model.codec import from_json, to_json
from gpuenv.model.release import Release
from gpuenv.model.urls import is_url
from gpuenv.progress import Progress
from gpuenv.runtime.setup.sources import describe_source
from gpuenv.runtime.setup.sources.build_variables import variables_for_builds
from gpuenv.tables import settings, tomllib

# PEP 517's defaults, for a tree that has only a setup.py.
_SETUPTOOLS = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}
_NOT_THE_PACKAGES_FAULT = re.compile(
    r"<urlopen error|HTTP Error (5\d\d|429)|\b5\d\d Server Error|Connection(Reset|Refused)?Error|Max retries exceeded"
    rf"|timed out|Could not resolve host|failure in name resolution|{DISK_FULL}"
)
_STANDARD_MODULES = sys.stdlib_module_names | {"distutils", "imp", "pipes", "cgi", "lib2to3", "asyncore", "tomllib"}
"""With those that builds import and only some Pythons have."""

_Failures = dict[tuple[str, Release | None], BuildFailed]
"""By source and Python. That is None for a failure that no other Python would avoid."""
_shared_failures: ContextVar[_Failures] = ContextVar("shared_failures")


@contextmanager
def sharing_failed_builds() -> Iterator[None]:
    """Keep the solves in the block from running build code that has failed in one of them, even with `--upgrade`."""
    token = _shared_failures.set({})
    try:
        yield
    finally:
        _shared_failures.reset(token)


class SourceReader:
    def __init__(
        self, http: Http, python_for: Callable[[Release], Path], package_of: ModuleTable, progress: Progress
    ) -> None:
        """`python_for` supplies the interpreter under which build code runs."""
        self._requirement_for = partial(requirement_for, package_of=package_of)
        self._http, self._python_for, self.progress = http, python_for, progress
        self._recording = Lock()
        self._failures = _shared_failures.get({})

    def metadata(self, source: Source, python: Release, sources: Sequence[str]) -> ReleaseMetadata:
        """Return what a source requires. Raises BuildFailed if the package is at fault.

        `sources` are the options for further indexes, which may hold its build requirements.
        """
        identity = _identity(source)
        for_any, for_this = _requirements(source, None), _requirements(source, python)
        if text := for_any.read() or for_this.read():
            return ReleaseMetadata(**json.loads(text))
        if failure := self._failures.get((identity, python)) or self._failures.get((identity, None)):
            raise failure
        failed_before = Entry("answers", f"failure of {identity} under {python} with {sources} on {machine_state()}")
        if log := replace(self._http.freshness, offline=False).read(failed_before):
            self.progress.detail(f"The build code of {source} failed a short while ago, and is not run again.")
            raise self._noted(BuildFailed(source.name, log), source, python)
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            tree, portable = Path(folder, "source"), True
            tree.mkdir()
            if not (found := self._written_or_unpacked(source, tree)):
                root = (tree if source.commit else _top_folder(tree)) / source.subdirectory
                setup = root / "setup.py"
                portable = not setup.is_file() or is_portable(setup.read_bytes())
                try:
                    found = self._run_backend(source, root, Path(folder), python, sources)
                except BuildFailed as failure:
                    failed_before.write_unless_secret(str(failure))
                    raise self._noted(failure, source, python) from None
        (for_any if portable else for_this).write(json.dumps(asdict(found)))
        return found

    def _noted(self, failure: BuildFailed, source: Source, python: Release) -> BuildFailed:
        """Keep a failure for the rest of the run, and return it."""
        is_final = _lacks_a_package(str(failure)) or source.name in settings("projects")["misnamed"]
        self._failures[_identity(source), None if is_final else python] = failure
        return failure

    def is_written_down(self, source: Source) -> bool:
        """Return whether `metadata` has no need to run the build code of a source archive."""
        if not (cached := _requirements(source, None)).read():
            with suppress(tarfile.TarError, zipfile.BadZipFile):
                if found := written_metadata(self._archive(source)):
                    cached.write(json.dumps(asdict(found)))
        return bool(cached.read())

    def build_requirements(self, source: Source, python: Release) -> tuple[str, ...]:
        """Return what a source's build needs and does not ask for, as far as reading its metadata has shown."""
        modules = json.loads(_undeclared(source).read() or "[]")
        return tuple(filter(None, (self._requirement_for(module, python) for module in modules)))

    def traits(self, source: Source) -> SourceTraits:
        """Return what the files of a source archive show. A repository, or a folder of an archive, is not read."""
        if source.commit or source.subdirectory:
            return SourceTraits()
        cached = Entry("source-metadata", f"traits {_identity(source)}")
        if text := cached.read():
            return from_json(json.loads(text), SourceTraits)
        cached.write(json.dumps(to_json(traits := traits_of(self._archive(source)))))
        return traits

    def extension_metadata(self, source: Source) -> ReleaseMetadata:
        """Return what a source that is compiled against torch requires, to be built and to run. No code is run."""
        cached = Entry("source-metadata", f"extension {_identity(source)}")
        if not (text := cached.read()):
            found = of_archive(self._archive(source))
            cached.write(text := json.dumps([list(map(str, found.requires)), found.requires_python]))
        requires, python = json.loads(text)
        tools = settings("names")["build_modules"]
        requires += ["torch", *(tools[module] for module in self.traits(source).imports if module in tools)]
        return ReleaseMetadata(source.name, source.version or "0", requires, python, extras_in(requires))

    def _archive(self, source: Source) -> Path:
        remote = is_url(source.location)
        return fetch_archive(source.location, source.sha256, self._http) if remote else Path(source.location)

    def known_releases(self, problem: WheelProblem) -> list[ReleaseMetadata]:
        """Return the releases of the problem's indexes that were read before. Each saves starting uv over."""
        return list((self._recorded(problem, None) | self._recorded(problem, problem.python)).values())

    def remember_release(self, release: ReleaseMetadata, source: Source, problem: WheelProblem) -> None:
        """Add to the known releases, for any Python unless the build code may answer otherwise under another."""
        python = problem.python if _requirements(source, problem.python).read() else None
        with self._recording:
            releases = self._recorded(problem, python) | {(release.name, release.version): release}
            self._record(problem, python).write(json.dumps([vars(each) for each in releases.values()]))

    def _recorded(self, problem: WheelProblem, python: Release | None) -> dict[tuple[str, str], ReleaseMetadata]:
        rows = json.loads(self._record(problem, python).read() or "[]")
        return {(fields["name"], fields["version"]): ReleaseMetadata(**fields) for fields in rows}

    def _record(self, problem: WheelProblem, python: Release | None) -> Entry:
        sources = [self._http.config.index_url, *problem.indexes, *problem.links]
        return Entry("source-metadata", f"read from {sources} for {python or 'any'}")

    def _written_or_unpacked(self, source: Source, tree: Path) -> ReleaseMetadata | None:
        """Return the metadata that the source has written down, or else put its files into the folder."""
        if source.commit:
            check_out(source.location, source.commit, tree, self._http)
            return None
        archive = self._archive(source)
        try:
            if not source.subdirectory and (found := written_metadata(archive)):
                return found
            if archive.suffix == ".zip":
                shutil.unpack_archive(archive, tree)
            else:
                with tarfile.open(archive) as tar:
                    # The earliest patch releases of Python 3.10 and 3.11 have no filters. uv has checked the names too.
                    tar.extraction_filter = getattr(tarfile, "tar_filter", None)
                    tar.extractall(tree)
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise BuildFailed(source.name, f"{source} cannot be unpacked: {error}") from error
        return None

    def _run_backend(
        self, source: Source, root: Path, scratch: Path, python: Release, sources: Sequence[str]
    ) -> ReleaseMetadata:
        system, out, venv = _build_system(source, root), scratch / "out", scratch / "venv"
        out.mkdir()
        has_failed = any(identity == _identity(source) for identity, _ in list(self._failures))
        why = f"again, under Python {python}" if has_failed else "to learn what it requires"
        self.progress.notice(f"Running the build code of {source} {why}.")
        interpreter = self._python_for(python)
        Uv(["venv", "--no-project", f"--python={interpreter}", str(venv)], self._http).run().output()
        # setuptools before 70.1, which is all that an old Python has, would ask for wheel if it were asked.
        needs_wheel = system["build-backend"].startswith("setuptools.")
        modules = foreseen_modules(root, system["requires"])
        tools = filter(None, (self._requirement_for(module, python) for module in modules))
        self._install(source, venv, [*system["requires"], *["wheel"] * needs_wheel, *tools], sources)
        variables = variables_for_builds(os.environ) | {"VIRTUAL_ENV": str(venv)}
        variables["PATH"] = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
        for name in ("PYTHONPATH", "PYTHONHOME"):
            variables.pop(name, None)

        def run(*, ask_requirements: bool) -> None:
            job = {"backend": system["build-backend"], "backend_path": system.get("backend-path", [])}
            job |= {"ask_requirements": ask_requirements, "out": str(out)}
            result = subprocess.run(
                [venv / "bin" / "python", "-I", describe_source.__file__, json.dumps(job)],
                cwd=root,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
            if not result.returncode:
                return
            module = missing_module(result.stdout)
            # A source that imports itself lacks nothing that an index could supply.
            is_other = module and module not in modules and canonicalize_name(module) != source.name
            if not (module and is_other) or not (tool := self._requirement_for(module, python)):
                raise _build_failure(source, result)
            modules.append(module)
            self._install(source, venv, [tool], sources)
            run(ask_requirements=ask_requirements)

        run(ask_requirements=_may_require_more(root, system["build-backend"]))
        if (out / "requires.json").exists():
            self._install(source, venv, json.loads((out / "requires.json").read_bytes()), sources)
            run(ask_requirements=False)
        try:
            found = read_metadata(out)
        except ValueError as error:
            raise BuildFailed(source.name, f"The build code of {source} gave malformed metadata: {error}") from error
        _undeclared(source).write(json.dumps(modules))
        # What is built against NumPy needs it to run.
        return replace(found, requires=[*found.requires, *["numpy"] * ("numpy" in modules)])

    def _install(self, source: Source, venv: Path, requirements: Sequence[str], sources: Sequence[str]) -> None:
        if not requirements:
            return
        # Copies, so that build code cannot change the cache through a link.
        arguments = ["pip", "install", "--requirements=-", f"--python={venv}", "--link-mode=copy"]
        arguments += ["--index-strategy=unsafe-best-match"] * bool(sources)
        try:
            Uv(arguments, self._http, "\n".join([*sources, *requirements])).run().output()
        except (Unsatisfiable, BuildNeeded) as error:
            raise BuildFailed(source.name, f"What {source} needs to be built cannot be installed:\n{error}") from error


def _identity(source: Source) -> str:
    return short_digest(f"{source.commit or source.sha256 or source.location} {source.subdirectory}")


def _requirements(source: Source, python: Release | None) -> Entry:
    """Return the record of what a source requires under one Python, or under any."""
    return Entry("source-metadata", f"requires {_identity(source)} {python or 'any'}")


def _undeclared(source: Source) -> Entry:
    """Return the record of the modules that a source's build had to be given."""
    return Entry("source-metadata", f"undeclared {_identity(source)}")


def _lacks_a_package(failure: str) -> bool:
    """Return whether build code imports a package that it did not ask for, such as torch."""
    missing = re.findall(r"No module named '(\w+)", failure)
    return bool(missing) and missing[-1] not in _STANDARD_MODULES


def _top_folder(tree: Path) -> Path:
    entries = list(tree.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else tree


def _build_system(source: Source, root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
        return _SETUPTOOLS | dict(document.get("build-system", {}))
    except (ValueError, TypeError) as error:
        raise BuildFailed(source.name, f"The pyproject.toml of {source} cannot be read: {error}") from error


def _may_require_more(root: Path, backend: str) -> bool:
    """Return whether to ask the backend for more build requirements. setuptools has none without `setup_requires`."""
    scripts = [path for name in ("setup.py", "setup.cfg") if (path := root / name).is_file()]
    return not backend.startswith("setuptools.") or any(b"setup_requires" in path.read_bytes() for path in scripts)


def _build_failure(source: Source, result: subprocess.CompletedProcess[str]) -> Exception:
    lines = result.stdout.strip().splitlines()
    # A setup.py may catch a failed import, and raise an error in its own words.
    causes = [line for line in lines[:-20] if line.startswith("ModuleNotFoundError: No module named")]
    said = "\n".join([*causes, *lines[-20:]])
    if result.returncode in (-9, -15) or _NOT_THE_PACKAGES_FAULT.search("\n".join(said.splitlines()[-3:])):
        return ExternalError(f"The build code of {source} was stopped by the network or the machine. It said:\n{said}")
    return BuildFailed(source.name, f"Failed to build {source}. Its build code said:\n{said}")
