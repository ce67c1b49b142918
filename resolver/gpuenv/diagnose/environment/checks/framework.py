"""All the findings about one framework, with each consequence under its cause."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from gpuenv.binaries.loading import Fault, loader_error
from gpuenv.diagnose.environment.checks import gpu_code, related_packages
from gpuenv.diagnose.environment.checks.extensions import load_finding
from gpuenv.diagnose.environment.checks.libraries import Libraries, linked_sonames
from gpuenv.diagnose.environment.checks.load_errors import import_failed, loader_finding
from gpuenv.diagnose.environment.checks.outside_copies import outside_framework
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.library_families import cuda_families, family_of, framework_family
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.packages.torch.companions import COMPANIONS
from gpuenv.tables import settings


def _linked_cuda_libraries(framework: InstalledFramework) -> list[str]:
    """Return the sonames of the CUDA libraries that torch links. The other frameworks open theirs at run time."""
    libraries = sorted(framework.site.glob("torch/lib/libtorch*.so")) if framework.name == "torch" else []
    return list(dict.fromkeys(name for library in libraries for name in linked_sonames(library) if family_of(name)))


class FrameworkCheck:
    """Finds one framework's faults, from its files and from the probe that imports it."""

    def __init__(self, context: Context, framework: InstalledFramework, timeout: float) -> None:
        self.context, self.framework, self.build = context, framework, framework.build
        self.extensions = [extension for extension in context.extensions if extension.framework == framework.name]
        self.violations = list(related_packages.violations(context.packages, framework))
        self.result = result = context.probes.finish_import(framework.name, self._plan(), timeout)
        self.libraries = Libraries(context, framework, result)
        self.errors = result.import_errors
        self.import_error = loader_error("\n".join(self.errors))
        self.error = self.import_error or loader_error("\n".join(result.facts.get("open_errors", ())))
        """What the loader said during the import, or else when the libraries were loaded after it."""
        loaded = (self.libraries.loaded(family) for family in cuda_families() if family.shown)
        self.loaded = {library.name: library for library in loaded if library}

    def _plan(self) -> dict[str, object]:
        """Return what runtime/probe/doctor/imports.py is to try, in the form that it reads."""
        patterns = settings("doctor")["own_libraries"].get(self.framework.name, ())
        return {
            "own": [str(path) for pattern in patterns for path in sorted(self.framework.site.glob(pattern))[:1]],
            "opens": self.framework.opens,
            "linked": _linked_cuda_libraries(self.framework),
            "extensions": [str(file) for extension in self.extensions for file in extension.files.values()],
            "trials": [violation.trial for violation in self.violations if violation.trial],
            "cudnn_parts": settings("doctor")["cudnn_parts"],
        }

    @property
    def lacks_driver(self) -> bool:
        """Old builds link libcuda, and so cannot be imported on a machine without a driver."""
        return bool(self.error and self.error.fault == Fault.NOT_FOUND and self.error.name == "libcuda.so.1")

    def failed_import(self) -> list[DoctorFinding]:
        return [import_failed(self.context, self.framework.name, self.errors)] if self.errors else []

    def _library_faults(self) -> tuple[DoctorFinding | None, list[DoctorFinding]]:
        """Return the cause of the loader's error, and the other faults in the libraries."""
        libraries, error, framework = self.libraries, self.error, self.framework
        absent = list(libraries.absent())
        cause = loader_finding(libraries, framework, error) if error else None
        others = [libraries.missing(framework, absent)] if absent else []
        if error and cause and cause.id == "missing-cuda-library":
            cause, others = libraries.missing(framework, [Path(error.name).name, *absent], error), []
        for family in filter(None, [*cuda_families(), framework_family(framework.name)]):
            finding = libraries.mismatch(family, error, self.build.cudnn if self.build else None)
            if finding and error and not cause and family.is_blamed(error):
                cause = finding
            elif finding:
                others.append(finding)
        return cause, others

    def _load_faults(self) -> list[DoctorFinding]:
        """Return the faults in libraries and packages. A failed import is a consequence of the one that caused it."""
        cause, others = self._library_faults()
        found = [cause, *others] if cause else others
        root = cause if self.import_error else None
        for violation in (violation for violation in self.violations if not (cause and cause.id == violation.id)):
            if finding := violation.finding(self.context, self.framework, self.result):
                found.append(finding)
                root = root or (finding if violation.explains(self.errors) else None)
        if not root:
            return found + ([] if self.lacks_driver else self.failed_import())
        return [root.causing(*self.failed_import()) if other is root else other for other in found]

    @cached_property
    def extension_faults(self) -> dict[str, DoctorFinding]:
        """For each extension that does not load beside the framework, why not."""
        found = {extension.package: load_finding(self.libraries, extension) for extension in self.extensions}
        for name in COMPANIONS if self.framework.name == "torch" else ():
            found[name] = related_packages.companion_finding(self.context, self.framework, name, found.get(name))
        return {name: finding for name, finding in found.items() if finding}

    def _crash_after_import(self) -> Iterator[DoctorFinding]:
        """Yield a finding if the probe ended before it told of the trials, which it does last."""
        if not self.errors and "trials" not in self.result.facts:
            yield DoctorFinding(
                id="library-damaged",
                summary=f"{self.framework} imports, but Python {self.result.ending} as it opened the CUDA libraries.",
                evidence=tuple(self.result.crash_evidence),
                fix=self.context.fixes.recreate("with whole files"),
                libraries=libraries_in(*self.result.loaded[-1:], self.result.last_line),
            )

    def notes(self) -> Iterator[str]:
        if self.build:
            yield from gpu_code.build_notes(self.context, self.framework, self.build)
        if not self.framework.cuda_evidence:
            yield f"No file names the CUDA of {self.framework}, so it was not held against a GPU or driver."
        if self.extensions and "extensions" not in self.result.facts:
            yield f"Whether the extensions of {self.framework.name} load can be told only once its own libraries do."

    def findings(self, kernels: Sequence[DoctorFinding]) -> list[DoctorFinding]:
        """Return its faults and its extensions'. `kernels` are the verdicts against the extensions' GPU code."""
        context, framework = self.context, self.framework
        loading, extensions = self._load_faults(), self.extension_faults.values()
        if self.build:
            cudnn = self.loaded.get("cuDNN")
            root = gpu_code.build_finding(context, framework, self.build, cudnn.version if cudnn else None)
            # A driver that is too old for the framework is so for all its extensions, which goes without saying.
            kernels = [each for each in kernels if not (root and root.id == each.id == "driver-too-old")]
            found = [*([root.causing(*kernels)] if root else kernels), *loading, *extensions]
            found += self._crash_after_import()
        elif framework.cuda_evidence and not context.needs_no_gpu:
            found = [gpu_code.cpu_build(context, framework).causing(*extensions), *loading]
        else:
            found = [*loading, *extensions]
        # Whatever is wrong with a copy that should not be imported at all goes away with it.
        outside = outside_framework(context, framework)
        return [outside.causing(*found)] if outside else found
