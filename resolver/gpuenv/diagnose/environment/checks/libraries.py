"""Which CUDA libraries the loader took for a framework, which it could not find, and which were the wrong ones."""

from __future__ import annotations

import filecmp
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from gpuenv.binaries.library import dynamic_strings
from gpuenv.binaries.loading import LoaderError
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.library_families import LibraryFamily
from gpuenv.diagnose.environment.loader_variables import entry_loading, library_path
from gpuenv.diagnose.environment.probes import ProbeResult
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.install.installed.packages import InstalledPackage
from gpuenv.model.versions import as_version
from gpuenv.rules.nvidia import nvidia_libraries


@dataclass(frozen=True)
class LoadedLibrary:
    name: str
    path: Path
    version: Version | None


@dataclass(frozen=True)
class Libraries:
    """The libraries of an environment, and which of them the loader took when the framework was imported."""

    context: Context
    framework: InstalledFramework
    result: ProbeResult

    @classmethod
    def of_package(cls, context: Context, package: InstalledPackage, opened: Mapping[str, str | None]) -> Libraries:
        """Return the same for a package that is no framework. `opened` has the file that it gets for each soname."""
        site = next(
            (folder for folder in context.path if folder.name == "site-packages" and context.contains(folder)),
            context.prefix,
        )
        user = InstalledFramework(package.name, package.release, site, package, None, "")
        return cls(context, user, ProbeResult({"opened": opened}, "", "", []))

    @cached_property
    def own(self) -> list[Path]:
        """The environment's libraries, with those that were installed for this framework first."""
        site = self.framework.site
        wheels = [*sorted(site.glob("nvidia/*/lib/*.so*")), *site.glob("cusparselt/lib/*.so*")]
        conda = sorted(self.context.prefix.glob("lib/*.so*")) if self.context.packages.conda else []
        bundled = sorted(site.glob(f"{self.framework.name}/lib/*.so*"))
        found = [*bundled, *conda, *wheels] if self.framework.is_conda else [*bundled, *wheels, *conda]
        return list(filter(Path.exists, found))

    @property
    def _owner(self) -> str | None:
        """The name that a fix must ask for beside the frameworks."""
        return None if self.framework in self.context.frameworks else self.framework.name

    def own_copy(self, name: str) -> Path | None:
        return next((path for path in self.own if fnmatchcase(path.name, name)), None)

    @cached_property
    def _loaded_files(self) -> list[Path]:
        """The files that the loader took. Of two with one name, it binds to the first."""
        first: dict[str, Path] = {}
        for path in map(Path, [*self.result.loaded, *filter(None, self.result.facts.get("opened", {}).values())]):
            first.setdefault(_soname(path), path)
        return list(first.values())

    def _suppliers(self, family: LibraryFamily) -> list[InstalledPackage]:
        conda = library.conda if (library := nvidia_libraries().get(family.package)) else ()
        return self.context.packages.matching("|".join([rf"nvidia-{family.package}(-cu\d+)?", *conda]))

    def _version(self, family: LibraryFamily, path: Path) -> Version | None:
        """Read a library's version from its file name, or from the one wheel that it can have come in."""
        numbers = path.resolve().name.partition(".so.")[2]
        wheels = [package for package in self._suppliers(family) if not package.is_conda]
        if len(wheels) == 1 and path.resolve().is_relative_to(wheels[0].record.parent.resolve() / "nvidia"):
            numbers = wheels[0].version
        return as_version(numbers) if "." in numbers else None

    def loaded(self, family: LibraryFamily) -> LoadedLibrary | None:
        path = min(filter(family.has, self._loaded_files), key=lambda path: len(path.name), default=None)
        asked = as_version(self.result.facts.get(family.package) or "")
        return LoadedLibrary(family.name, path, asked or self._version(family, path)) if path else None

    def _built_with(self, family: LibraryFamily, cudnn: Version | None) -> Version | None:
        if family.package == "cudnn":
            return as_version(self.result.facts.get("cudnn_compiled") or "") or cudnn
        pins = (re.match(r"nvidia[-_]nccl\S*?[ (]*== *([\d.]+)", line) for line in self.framework.requires)
        return next((as_version(pin[1]) for pin in pins if pin), None) if family.package == "nccl" else None

    def _shadowed_copies(self, family: LibraryFamily) -> list[tuple[Path, Path]]:
        """Return each file that is loaded in place of the environment's own copy, paired with that copy."""
        pairs = ((path, self.own_copy(_soname(path))) for path in self._loaded_files if family.has(path))
        return [(path, own) for path, own in pairs if own and path.is_file() and not filecmp.cmp(path, own)]

    def mismatch(
        self, family: LibraryFamily, error: LoaderError | None, cudnn: Version | None = None
    ) -> DoctorFinding | None:
        """Return a finding if the wrong copy of a library is loaded. `cudnn` is what the framework's metadata names."""
        loaded, shadows = self.loaded(family), self._shadowed_copies(family)
        if not loaded:
            return None
        wanted = self._built_with(family, cudnn)
        errors = [error] if error and family.is_blamed(error) and (shadows or family.package) else []
        faults = list(map(loader_evidence, errors))
        if wanted and loaded.version and not _is_compatible(loaded.version, wanted):
            faults.append(f"{self.framework} was built with {family.name} {wanted}")
        if not faults and (not shadows or self._can_substitute(family, loaded, wanted, shadows[0][1])):
            return None
        paths = [path for path, _ in shadows] or [loaded.path]
        entry = entry_loading(paths[0], self.context.variables)
        evidence = [f"The loader takes {paths[0]}" + (f", through {entry.name}" if entry else "")]
        evidence += [f"The environment's own is {own}" for _, own in shadows[:1]]
        if len(suppliers := self._suppliers(family)) > 1 and any(not p.is_conda for p in suppliers):
            evidence.append(f"It is installed more than once: {', '.join(map(str, suppliers))}")
        what = f"another {family.name} than its own" if shadows else f"the wrong {family.name}"
        version = f": {loaded.version}" if loaded.version and loaded.path == paths[0] else ""
        return DoctorFinding(
            id=family.id,
            summary=f"{self.framework} gets {what}{version}.",
            evidence=(*evidence, *faults),
            fix=self.context.fixes.recreate(f"with the right {family.name}", self._owner),
            package=self.framework.name,
            libraries=(str(paths[0]), *(str(own) for _, own in shadows[:1]), *libraries_in(*(e.line for e in errors))),
        ).blaming(self.context.users_entry(paths[0]) if shadows else None)

    def _can_substitute(self, family: LibraryFamily, loaded: LoadedLibrary, wanted: Version | None, own: Path) -> bool:
        """Return whether the loaded copy is one whole release and recent enough, as a cluster's own NCCL may be."""
        wanted = wanted or self._version(family, own)
        folders = {path.resolve().parent for path in self._loaded_files if family.has(path)}
        return bool(len(folders) == 1 and wanted and loaded.version and _is_compatible(loaded.version, wanted))

    def absent(self) -> Iterator[str]:
        """Yield the libraries that are not found. torch preloads by path, so any copy will do for those it links."""
        facts = self.result.facts
        yield from (name for name, path in facts.get("linked", {}).items() if not path and not self.own_copy(name))
        yield from (name for name, path in facts.get("opened", {}).items() if not path and self._is_used(name))

    def _is_used(self, soname: str) -> bool:
        """Return False for cuRAND if TensorFlow still names it in its build settings but no longer opens it."""
        loaders = self.framework.site.glob("tensorflow*/libtensorflow_framework.so*")
        return not soname.startswith("libcurand.") or any(b"GetCurandDso" in dynamic_strings(path) for path in loaders)

    def missing(
        self, who: object, names: list[str], error: LoaderError | None = None, owner: str | None = None
    ) -> DoctorFinding:
        """Return the finding for libraries that are not found. `owner` is the extension that needs them, if any."""
        copies = {name: self.own_copy(name) for name in names}
        visible = [
            *self.own,
            *(path for folder in library_path(self.context.variables) for path in folder.glob("lib*.so.*")),
        ]
        evidence, libraries = [], list(copies)
        for name, copy in copies.items():
            other = next((path for path in visible if path.name.startswith(name.partition(".so")[0] + ".so.")), None)
            if copy:
                evidence.append(f"{name} is in {copy.parent}, where the loader does not look")
            else:
                evidence.append(f"The loader finds no {name}" + (f"; there is only {other}" if other else ""))
                libraries += [str(other)] if other else []
        purpose = "with one that is built for its CUDA" if owner else "with the libraries that this build asks for"
        fix = self.context.fixes.recreate(purpose, owner)
        if all(copies.values()):
            folders = dict.fromkeys(str(copy.parent) for copy in copies.values() if copy)
            fix = f"Put {':'.join(folders)} on LD_LIBRARY_PATH. Or {fix}"
        return DoctorFinding(
            id="missing-cuda-library",
            summary=f"{who} needs {', '.join(copies)}, which the loader cannot find.",
            evidence=(*evidence, *([loader_evidence(error)] if error else [])),
            fix=fix,
            package=owner or self.framework.name,
            libraries=tuple(libraries),
        )


def loader_evidence(error: LoaderError) -> str:
    return f"The loader says: {error.line}"


def linked_sonames(library: Path) -> list[str]:
    """Return the sonames among a library's dynamic strings: those that it links, and its own."""
    return [name.decode() for name in re.findall(rb"\0(lib[\w.+-]+\.so[\d.]*)(?=\0)", dynamic_strings(library))]


def _soname(path: Path) -> str:
    """Return the name that a library is linked by. LD_PRELOAD may name a file such as libnccl.so.2.19.3."""
    return re.sub(r"(\.so\.\d+)(\.\d+){2,}$", r"\1", path.name)


def _is_compatible(version: Version, wanted: Version) -> bool:
    return version.major == wanted.major and version.minor >= wanted.minor
