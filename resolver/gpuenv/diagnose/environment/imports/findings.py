"""The findings from importing every package, each failure under its cause."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace

from gpuenv.diagnose.environment.checks.outside_copies import outside_copy
from gpuenv.diagnose.environment.checks.package_files import FileFault
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding, libraries_in
from gpuenv.diagnose.environment.imports.causes import FailedImport
from gpuenv.diagnose.environment.imports.modules import Module
from gpuenv.diagnose.environment.imports.running import Imported, Importer
from gpuenv.diagnose.environment.probes import without_file
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.install.installed.packages import InstalledPackage

_MOST_CONSEQUENCES = 4


class ImportCheck:
    """Imports in the background, in two processes: the packages that need a framework, and the others."""

    def __init__(self, context: Context, threads: Executor, timeout: float) -> None:
        self._context, self._threads, self._importer = context, threads, Importer(context, timeout)
        dependencies, extensions = context.dependencies, {extension.package for extension in context.extensions}
        sites = {
            framework.name: f"{framework.site.resolve()}/{framework.name}/__init__.py"
            for framework in context.frameworks
        }
        of_frameworks = {owner for file in sites.values() for owner in context.owners.get(file, ())}
        # A project's own code is run only when the user says so.
        packages = [p for p in context.in_use if not (p.is_editable or p in of_frameworks or p.name in sites)]
        self._frameworks = {
            package: [
                name
                for name in sites
                if name in dependencies.below(package.name) or (name == "torch" and package.name in extensions)
            ]
            for package in packages
        }
        """The frameworks that each package needs. torch's libraries must be loaded before those that link them."""
        self._running: list[Future[list[Imported]]] = []
        self._start([package for package in packages if not self._frameworks[package]], [])

    def _start(self, packages: Sequence[InstalledPackage], first: Sequence[str]) -> None:
        self._running.append(self._threads.submit(list, self._importer.together(packages, first)))

    def go_on_with(self, frameworks: Collection[str]) -> None:
        """Start on the packages that need no other frameworks than these, which are known to import."""
        packages = [package for package, needs in self._frameworks.items() if needs and set(needs) <= set(frameworks)]
        self._start(packages, [name for name in frameworks if name == "torch"])

    def outside_copies(self, names: Collection[str]) -> Iterator[DoctorFinding]:
        """Yield a finding for each of these packages in whose place Python imports one from outside the environment."""
        for imported in (each for future in self._running for each in future.result()):
            package = imported.module.package
            if imported.file and package.name in names and self._context.contains(package.record):
                yield from filter(None, [outside_copy(self._context, imported.file)])

    def _failures(self) -> Iterator[list[FailedImport]]:
        """Yield the failures in groups, each of which ended in one and the same error."""
        groups: dict[object, list[FailedImport]] = {}
        for imported in (each for future in self._running for each in future.result() if each.errors):
            if not (failure := FailedImport(self._context, imported)).is_about_machine:
                groups.setdefault(imported.module if imported.is_fatal else imported.errors[-1], []).append(failure)
        yield from groups.values()

    def _confirmed(self, failure: FailedImport) -> FailedImport | None:
        """Return the failure as it is in a process of its own, or None if it does not come again."""
        module = failure.imported.module
        again = (
            failure.imported
            if failure.imported.is_fatal
            else self._importer.alone(module, self._frameworks[module.package])
        )
        confirmed = FailedImport(self._context, again)
        return confirmed if again.errors and not confirmed.is_about_machine else None

    def cause_for(self, framework: str, files: Sequence[FileFault]) -> DoctorFinding | None:
        """Return why a framework does not import, if the cause is in its files or in a package that it needs."""
        if not (package := self._context.dependencies.installed.get(framework)):
            return None
        failure = FailedImport(self._context, self._importer.alone(Module(framework, package, is_main=True)))
        return (_cause_in_files(failure, files) or failure.cause()) if failure.imported.errors else None

    def findings(
        self, files: Sequence[FileFault], known: Mapping[str, DoctorFinding]
    ) -> Iterator[tuple[DoctorFinding, list[DoctorFinding]]]:
        """Yield each cause with the imports that it makes fail. `known` has the faults found so far, by package."""
        failed: set[InstalledPackage] = set()
        for group in self._failures():
            suspects = [
                each for each in group if each.package not in failed and (each.counts_without_cause or each.cause())
            ]
            if not (failure := next(filter(None, map(self._confirmed, suspects[:_MOST_CONSEQUENCES])), None)):
                continue
            by_package = {failure.package: failure}
            for other in suspects:
                by_package.setdefault(other.package, other)
            failed.update(by_package)
            effects = [each.finding() for each in by_package.values()][:_MOST_CONSEQUENCES]
            if cause := _cause_in_files(failure, files) or _cause_in_packages(failure, known) or failure.cause():
                yield cause, effects
            elif failure.counts_without_cause:
                yield replace(effects[0], remedies=Remedies(unpinned=(failure.chain[-1].name,))), effects[1:]


def _cause_in_files(failure: FailedImport, files: Sequence[FileFault]) -> DoctorFinding | None:
    """Return the fault in the files of the package at which an import failed, or in a file that it came by."""
    last, named = failure.provider or failure.chain[-1], libraries_in(*failure.imported.errors)
    for fault in files:
        is_last = last.name in fault.names and (fault.is_fault or last == failure.provider)
        if is_last or fault.concerns(named) or set(failure.imported.through[-1:]).intersection(fault.files):
            return fault.finding
    return None


def _cause_in_packages(failure: FailedImport, known: Mapping[str, DoctorFinding]) -> DoctorFinding | None:
    """Return the fault of a package that an import went through. A missing library explains only an error about one."""
    is_about_library = any(".so" in without_file(error) for error in failure.imported.errors)
    found = (known[package.name] for package in reversed(failure.chain) if package.name in known)
    return next((each for each in found if is_about_library or each.id != "missing-cuda-library"), None)
