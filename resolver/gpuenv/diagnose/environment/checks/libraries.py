"""Which CUDA libraries the loader took for a framework, which it could not find, and which were the wrong ones."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from gpuenv.binaries.library import dynamic_strings
from gpuenv.binaries.loading import Fault, LoaderError
from gpuenv.diagnose.environment.builds import InstalledFramework
from gpuenv.diagnose.environment.packages import Installed, version_of
from gpuenv.diagnose.environment.probes import Answer
from gpuenv.diagnose.environment.subject import Subject
from gpuenv.diagnose.finding import Finding
from gpuenv.tables import settings

_SUFFIX = r"(?:[-.][0-9a-f]{8})?\.so\b"
"""What follows a library's name. auditwheel adds a hash to those that it packs into a wheel."""


@dataclass(frozen=True)
class Family:
    """One of the libraries in data/doctor.toml. Some consist of several files."""

    name: str
    files: str
    symbols: str
    package: str = ""
    mark: str = ""
    shown: bool = False
    id: str = "library-shadowed"

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?:{self.files}){_SUFFIX}")

    def has(self, file: Path | str) -> bool:
        return bool(self._pattern.match(os.path.basename(file)))

    def user_pattern(self) -> re.Pattern[bytes]:
        """Matches among the dynamic strings of a library that is compiled against it."""
        return re.compile("|".join(filter(None, [f"\0(?:{self.files}){_SUFFIX}", self.mark])).encode())

    def is_blamed(self, error: LoaderError) -> bool:
        """Whether it is the library that lacks what the loader looked for."""
        if error.fault == Fault.VERSION:
            return self.has(error.file)
        return error.fault in (Fault.SYMBOL, Fault.SYMBOL_VERSION) and bool(re.match(self.symbols, error.name))


@cache
def cuda_families() -> list[Family]:
    return [Family(name, **entry) for name, entry in settings("doctor")["libraries"].items()]


def interface(framework: str) -> Family | None:
    """The framework's own libraries."""
    entry = settings("doctor")["interfaces"].get(framework)
    return Family(f"lib{framework}", **entry) if entry else None


def family_of(file: Path | str) -> Family | None:
    return next((family for family in cuda_families() if family.has(file)), None)


@dataclass(frozen=True)
class Taken:
    name: str
    path: Path
    version: Version | None

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


@dataclass(frozen=True)
class Libraries:
    subject: Subject
    framework: InstalledFramework
    answer: Answer

    @cached_property
    def own(self) -> list[Path]:
        """The environment's libraries, with those that were installed for this framework first."""
        site = self.framework.site
        wheels = [*sorted(site.glob("nvidia/*/lib/*.so*")), *site.glob("cusparselt/lib/*.so*")]
        conda = sorted(self.subject.prefix.glob("lib/*.so*")) if self.subject.packages.conda else []
        bundled = sorted(site.glob(f"{self.framework.name}/lib/*.so*"))
        found = [*bundled, *conda, *wheels] if self.framework.is_conda else [*bundled, *wheels, *conda]
        return list(filter(Path.exists, found))

    def own_copy(self, name: str) -> Path | None:
        return next((path for path in self.own if fnmatchcase(path.name, name)), None)

    @cached_property
    def _files(self) -> list[Path]:
        """Of two files with one name, the loader binds to the first."""
        first: dict[str, Path] = {}
        for path in map(Path, [*self.answer.loaded, *filter(None, self.answer.facts.get("opened", {}).values())]):
            first.setdefault(_soname(path), path)
        return list(first.values())

    def _suppliers(self, family: Family) -> list[Installed]:
        conda = settings("names")["libraries"].get(family.package, [])
        return self.subject.packages.matching("|".join([rf"nvidia-{family.package}(-cu\d+)?", *conda]))

    def _version(self, family: Family, path: Path) -> Version | None:
        """From the file's name, or else from the one wheel that it can have come in."""
        numbers = path.resolve().name.partition(".so.")[2]
        wheels = [package for package in self._suppliers(family) if not package.is_conda]
        if len(wheels) == 1 and path.resolve().is_relative_to(wheels[0].record.parent.resolve() / "nvidia"):
            numbers = wheels[0].version
        return version_of(numbers) if "." in numbers else None

    def taken(self, family: Family) -> Taken | None:
        path = min(filter(family.has, self._files), key=lambda path: len(path.name), default=None)
        asked = version_of(self.answer.facts.get(family.package))
        return Taken(family.name, path, asked or self._version(family, path)) if path else None

    def _built_with(self, family: Family, cudnn: Version | None) -> Version | None:
        if family.package == "cudnn":
            return version_of(self.answer.facts.get("cudnn_compiled")) or cudnn
        pins = (re.match(r"nvidia[-_]nccl\S*?[ (]*== *([\d.]+)", line) for line in self.framework.requires)
        return next((version_of(pin[1]) for pin in pins if pin), None) if family.package == "nccl" else None

    def _shadows(self, family: Family) -> list[tuple[Path, Path]]:
        """Each file that is loaded in place of the environment's own, and that one."""
        pairs = ((path, self.own_copy(_soname(path))) for path in self._files if family.has(path))
        return [(path, own) for path, own in pairs if own and path.is_file() and not filecmp.cmp(path, own)]

    def mismatch(self, family: Family, error: LoaderError | None, cudnn: Version | None = None) -> Finding | None:
        """`error` is what the loader said of the framework, and `cudnn` the release that its metadata names."""
        taken, shadows = self.taken(family), self._shadows(family)
        if not taken:
            return None
        wanted, faults = self._built_with(family, cudnn), []
        if error and family.is_blamed(error) and (shadows or family.package):
            faults.append(f"The loader says: {error.line}")
        if wanted and taken.version and not _serves(taken.version, wanted):
            faults.append(f"{self.framework} was built with {family.name} {wanted}")
        if shadows and not faults and self._will_do(family, taken, wanted or self._version(family, shadows[0][1])):
            return None
        if not faults and not shadows:
            return None
        paths = [path for path, _ in shadows] or [taken.path]
        variable = self.subject.variable_behind(paths[0])
        evidence = [f"The loader takes {paths[0]}" + (f", through {variable}" if variable else "")]
        evidence += [f"The environment's own is {own}" for _, own in shadows[:1]]
        if len(suppliers := self._suppliers(family)) > 1 and any(not p.is_conda for p in suppliers):
            evidence.append(f"It is installed more than once: {', '.join(map(str, suppliers))}")
        what = f"another {family.name} than its own" if shadows else f"the wrong {family.name}"
        return Finding(
            id=family.id,
            summary=f"{self.framework} gets {what}"
            + (f": {taken.version}." if taken.version and taken.path == paths[0] else "."),
            evidence=(*evidence, *faults),
            fix=(shadows and self.subject.way_round(paths[0]))
            or self.subject.remedies.fresh(f"with the right {family.name}"),
        )

    def _will_do(self, family: Family, taken: Taken, wanted: Version | None) -> bool:
        """A whole release that is recent enough, such as a cluster's own NCCL, is no fault."""
        folders = {path.resolve().parent for path in self._files if family.has(path)}
        return bool(len(folders) == 1 and wanted and taken.version and _serves(taken.version, wanted))

    def absent(self) -> Iterator[str]:
        """torch's wheels preload their libraries by path, so for those that it links, having a copy is enough."""
        facts = self.answer.facts
        yield from (name for name, path in facts.get("linked", {}).items() if not path and not self.own_copy(name))
        yield from (name for name, path in facts.get("opened", {}).items() if not path and self._is_used(name))

    def _is_used(self, soname: str) -> bool:
        """TensorFlow's build settings still name cuRAND, though recent releases have lost the code that opens it."""
        loaders = self.framework.site.glob("tensorflow*/libtensorflow_framework.so*")
        return not soname.startswith("libcurand.") or any(b"GetCurandDso" in dynamic_strings(path) for path in loaders)

    def missing(self, who: object, names: list[str], *more: str, owner: tuple[str, ...] = ()) -> Finding:
        """`owner` is the package of the extension that needs them, if it is not the framework."""
        copies = {name: self.own_copy(name) for name in names}
        visible = [*self.own, *(path for folder in self.subject.library_path() for path in folder.glob("lib*.so.*"))]
        evidence = []
        for name, copy in copies.items():
            other = next((path for path in visible if path.name.startswith(name.partition(".so")[0] + ".so.")), None)
            if copy:
                evidence.append(f"{name} is in {copy.parent}, where the loader does not look")
            else:
                evidence.append(f"The loader finds no {name}" + (f"; there is only {other}" if other else ""))
        purpose = "with one that is built for its CUDA" if owner else "with the libraries that this build asks for"
        fix = self.subject.remedies.fresh(purpose, *owner)
        if all(copies.values()):
            folders = dict.fromkeys(str(copy.parent) for copy in copies.values() if copy)
            fix = f"Put {':'.join(folders)} on LD_LIBRARY_PATH. Or {fix}"
        summary = f"{who} needs {', '.join(copies)}, which the loader cannot find."
        return Finding(id="missing-cuda-library", summary=summary, evidence=(*evidence, *more), fix=fix)


def _soname(path: Path) -> str:
    """LD_PRELOAD may name a file such as libnccl.so.2.19.3."""
    return re.sub(r"(\.so\.\d+)(\.\d+){2,}$", r"\1", path.name)


def _serves(version: Version, wanted: Version) -> bool:
    return version.major == wanted.major and version.minor >= wanted.minor
