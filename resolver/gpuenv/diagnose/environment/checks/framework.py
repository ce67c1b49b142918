"""All the findings about one framework, with each consequence under its cause."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuenv.binaries.library import dynamic_strings
from gpuenv.binaries.loading import TRACE, Fault, LoaderError, loader_error
from gpuenv.diagnose.environment.builds import InstalledFramework
from gpuenv.diagnose.environment.checks import code, neighbours
from gpuenv.diagnose.environment.checks.extensions import Extension, code_finding, code_notes, load_finding
from gpuenv.diagnose.environment.checks.failures import import_errors, import_failed, last_signs, loader_finding
from gpuenv.diagnose.environment.checks.libraries import Libraries, Taken, cuda_families, family_of, interface
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.diagnose.environment.probes import Probe, started
from gpuenv.diagnose.environment.subject import Subject, folded
from gpuenv.diagnose.finding import Finding
from gpuenv.install.environment import Environment
from gpuenv.model.build import Build
from gpuenv.packages.torch.companions import COMPANIONS
from gpuenv.tables import settings


@dataclass(frozen=True)
class Files:
    """What a framework's files say. They are read while its probe imports it."""

    framework: InstalledFramework
    build: Build | None
    breaches: list[neighbours.Breach]
    extensions: list[Extension]
    linked: list[str]

    @classmethod
    def of(cls, framework: InstalledFramework, packages: Packages, extensions: Sequence[Extension]) -> Files:
        build = framework.build()
        libraries: list[Path] = sorted(framework.site.glob("torch/lib/libtorch*.so")) * (framework.name == "torch")
        needs = (name for path in libraries for name in _sonames(dynamic_strings(path)))
        return cls(
            framework,
            build,
            list(neighbours.breaches(packages, framework, build)) if build else [],
            [extension for extension in extensions if extension.framework == framework.name],
            list(dict.fromkeys(filter(family_of, needs))),
        )

    def plan(self) -> dict[str, object]:
        """As runtime/probe/doctor/imports.py takes it."""
        patterns = settings("doctor")["own_libraries"].get(self.framework.name, ())
        return {
            "own": [str(path) for pattern in patterns for path in sorted(self.framework.site.glob(pattern))[:1]],
            "opens": self.framework.opens,
            "linked": self.linked,
            "extensions": [str(file) for extension in self.extensions for file in extension.files],
            "trials": [breach.trial for breach in self.breaches if breach.trial],
            "cudnn_parts": settings("doctor")["cudnn_parts"],
        }


def _sonames(strings: bytes) -> Iterator[str]:
    return (name.decode() for name in re.findall(rb"\0(lib[\w.-]+\.so[\d.]*)(?=\0)", strings))


@dataclass(frozen=True)
class Examination:
    libraries: Libraries
    files: Files

    @cached_property
    def errors(self) -> list[str]:
        return import_errors(self.libraries.answer)

    @cached_property
    def error(self) -> LoaderError | None:
        """What the loader said during the import, or else when the libraries were loaded after it."""
        later = self.libraries.answer.facts.get("open_errors", ())
        return loader_error("\n".join(self.errors)) or loader_error("\n".join(later))

    @property
    def lacks_driver(self) -> bool:
        """Old builds link libcuda, and so cannot be imported on a machine without a driver."""
        return bool(self.error and self.error.fault == Fault.NOT_FOUND and self.error.name == "libcuda.so.1")

    @cached_property
    def taken(self) -> dict[str, Taken]:
        found = (self.libraries.taken(family) for family in cuda_families() if family.shown)
        return {taken.name: taken for taken in found if taken}

    def failed_import(self) -> list[Finding]:
        libraries = self.libraries
        return [import_failed(libraries.subject, libraries.framework.name, self.errors)] if self.errors else []

    def _in_libraries(self) -> tuple[Finding | None, list[Finding]]:
        """The cause of the loader's error, and the other faults."""
        libraries, error, build = self.libraries, self.error, self.files.build
        framework, absent = libraries.framework, list(libraries.absent())
        cause = loader_finding(libraries, framework, error) if error else None
        others = [libraries.missing(framework, absent)] if absent else []
        if error and cause and cause.id == "missing-cuda-library":
            cause, others = libraries.missing(framework, [Path(error.name).name, *absent], cause.evidence[-1]), []
        for family in filter(None, [*cuda_families(), interface(framework.name)]):
            finding = libraries.mismatch(family, error, build.cudnn if build else None)
            if finding and error and not cause and family.is_blamed(error):
                cause = finding
            elif finding:
                others.append(finding)
        return cause, others

    def _loading(self) -> list[Finding]:
        """The faults in its libraries and packages. The one that stops the import gets that as a consequence."""
        libraries, (cause, others) = self.libraries, self._in_libraries()
        found = [cause, *others] if cause else others
        root = cause if loader_error("\n".join(self.errors)) else None
        for breach in (breach for breach in self.files.breaches if not (cause and cause.id == breach.id)):
            if finding := breach.finding(libraries.subject, libraries.framework, libraries.answer):
                found.append(finding)
                root = root or (finding if breach.explains(self.errors) else None)
        if not root:
            return found + ([] if self.lacks_driver else self.failed_import())
        return [folded(root, *self.failed_import()) if other is root else other for other in found]

    def _extensions(self) -> list[Finding]:
        subject, framework = self.libraries.subject, self.libraries.framework
        found = {extension.package: load_finding(self.libraries, extension) for extension in self.files.extensions}
        for name in COMPANIONS if framework.name == "torch" else ():
            found[name] = neighbours.companion_finding(subject, framework, name, found.get(name))
        return list(filter(None, found.values()))

    def _cut_short(self) -> list[Finding]:
        """A crash after the import, in the CUDA libraries that it goes on to open."""
        answer, framework = self.libraries.answer, self.libraries.framework
        if self.errors or "trials" in answer.facts:
            return []
        return [
            Finding(
                id="library-damaged",
                summary=f"{framework} imports, but Python {answer.ending} as it opened the CUDA libraries.",
                evidence=tuple(last_signs(answer)),
                fix=self.libraries.subject.remedies.fresh("with whole files"),
            )
        ]

    def notes(self) -> Iterator[str]:
        subject, framework = self.libraries.subject, self.libraries.framework
        if build := self.files.build:
            yield from code.build_notes(subject, framework, build)
            for extension in self.files.extensions:
                yield from code_notes(subject, build, extension)
        if not framework.origin:
            yield f"No file names the CUDA of {framework}, so it was not held against a GPU or driver."
        if self.files.extensions and "extensions" not in self.libraries.answer.facts:
            yield f"Whether the extensions of {framework.name} load can be told only once its own libraries do."

    def findings(self) -> list[Finding]:
        subject, framework, build = self.libraries.subject, self.libraries.framework, self.files.build
        if not build and not framework.origin:
            found = [*self._loading(), *self._extensions()]
        elif not build:
            found = [folded(code.cpu_build(subject, framework), *self._extensions()), *self._loading()]
        else:
            cudnn = self.taken.get("cuDNN")
            root = code.build_finding(subject, framework, build, cudnn.version if cudnn else None)
            kernels = list(filter(None, (code_finding(subject, build, e) for e in self.files.extensions)))
            found = [*([folded(root, *kernels)] if root else kernels), *self._loading(), *self._extensions()]
            found += self._cut_short()
        # Whatever is wrong with a copy that should not be imported at all goes away with it.
        return [folded(wrong, *found) for wrong in neighbours.shadowed(subject, framework)] or found


def examine(subject: Subject, environment: Environment, files: Files, probe: Probe, timeout: float) -> Examination:
    """Wait for the probe, which has been sent the plan. If the import ends it, another loads just the libraries."""
    answer = probe.answer(timeout)
    if "errors" not in answer.facts:
        with started(environment, {**subject.variables, **TRACE}, "imports", files.framework.name, "crashed") as again:
            again.send(files.plan())
            second = again.answer()
        answer = replace(second, facts=second.facts | {"errors": import_errors(answer)})
    return Examination(Libraries(subject, files.framework, answer), files)
