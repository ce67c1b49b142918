"""Running all of doctor's checks, and putting their findings in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

from gpuenv.credentials import redact
from gpuenv.diagnose.environment.checks import gpu_code, gpu_packages, package_files, related_packages, toolchain
from gpuenv.diagnose.environment.checks.framework import FrameworkCheck
from gpuenv.diagnose.environment.checks.gpu_packages import InstalledGpuPackage, find_gpu_packages
from gpuenv.diagnose.environment.checks.lock_drift import drift
from gpuenv.diagnose.environment.checks.overlaps import overlaps
from gpuenv.diagnose.environment.checks.package_files import FileFault
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.imports.findings import ImportCheck
from gpuenv.diagnose.environment.overview import overview
from gpuenv.diagnose.environment.report import Diagnosis
from gpuenv.diagnose.environment.way_out.remedies import Remedies
from gpuenv.tables import settings


class Examination(NamedTuple):
    """The diagnosis, and what the way out is worked out from."""

    diagnosis: Diagnosis
    gpu_packages: set[str]
    remedies: Remedies


def _package_faults(context: Context, packages: Sequence[InstalledGpuPackage]) -> Iterator[DoctorFinding]:
    locked = context.locked
    if not context.frameworks and (locked.lock.frameworks if locked else not packages):
        yield DoctorFinding(
            id="framework-missing",
            summary="This Python has none of torch, TensorFlow and JAX.",
            evidence=(f"It looks in {', '.join(map(str, context.path))}",),
            fix=f"If you meant another environment, name it with -p. Or {context.fixes.recreate('with torch')}",
        )
    yield from related_packages.wrong_apex(context)
    yield from drift(context)


def _unloadable(
    context: Context, packages: Sequence[InstalledGpuPackage], checks: Sequence[FrameworkCheck]
) -> dict[str, DoctorFinding]:
    """Return why GPU packages do not load, or do not suit their framework, where its own check has not said so."""
    explained = {name for check in checks for name in check.extension_faults}
    # Whatever keeps a framework from loading keeps its extensions from it too.
    explained |= {each.package for check in checks if check.errors or not check.build for each in check.extensions}
    rest = [each for each in packages if each.package.name not in explained]
    found = dict(gpu_packages.library_findings(context, rest))
    clashes = ((each.package.name, gpu_packages.clash_finding(context, each.package)) for each in rest)
    return found | {name: finding for name, finding in clashes if finding}


def _rank(finding: DoctorFinding) -> float:
    """Return a finding's sort key. Of the faults in libraries and packages, the one that stops the import is first."""
    order: list[str] = settings("doctor")["order"]
    stops_import = any(other.id == "import-failed" for other in finding.consequences)
    return min(order.index(finding.id), order.index("library-damaged") - 0.5 if stops_import else len(order))


def _with_file_faults(faults: list[DoctorFinding], files: Sequence[FileFault]) -> list[DoctorFinding]:
    """Add the faults in the packages' files. If two share a library, that is the cause of what is wrong with it."""
    for fault in files:
        about = [each for each in faults if fault.concerns(each.libraries)]
        if fault.finding.id == "packages-overlap":
            about += (each for each in faults if each.package in fault.names and each not in about)
            about = [each for each in about if each.id in settings("doctor")["from_overlap"]]
            faults = [fault.finding.causing(*about), *(each for each in faults if each not in about)]
        elif fault.is_fault and not about:
            faults = [*faults, fault.finding]
    return faults


def _with_effects(
    faults: list[DoctorFinding], cause: DoctorFinding, effects: Sequence[DoctorFinding]
) -> list[DoctorFinding]:
    """Put failed imports under their cause, which may be among the faults already, or among their consequences."""
    for index, fault in enumerate(faults):
        if any((each.id, each.summary) == (cause.id, cause.summary) for each in (fault, *fault.consequences)):
            return [*faults[:index], fault.causing(*effects), *faults[index + 1 :]]
    evidence = cause.evidence if cause.id == "import-failed" else (*cause.evidence, *effects[0].evidence[:1])
    return [*faults, replace(cause, evidence=evidence).causing(*effects)]


def _unexplained_imports(
    faults: Sequence[DoctorFinding], checks: Sequence[FrameworkCheck], imports: ImportCheck, files: Sequence[FileFault]
) -> Iterator[tuple[DoctorFinding, DoctorFinding]]:
    """Yield a cause and the failure, for each framework that does not import and whose own check found no cause."""
    for check in (check for check in checks if not check.result.is_fatal):
        for failure in check.failed_import():
            if failure in faults and (cause := imports.cause_for(check.framework.name, files)):
                yield cause, failure


def _driver_findings(
    context: Context, checks: Sequence[FrameworkCheck]
) -> tuple[DoctorFinding | None, DoctorFinding | None, list[str]]:
    """Return the fault of this machine's driver, or else the finding that it has no GPU; and notes."""
    machine, is_here = context.machine, not context.named.members
    # These imports fail only because there is no driver.
    need_driver = [finding for check in checks if check.lacks_driver for finding in check.failed_import()]
    notes = list(machine.notes()) if is_here else []
    if is_here and not context.needs_no_gpu:
        if fault := machine.driver_fault(context.users_entry(machine.libcuda) if machine.libcuda else None):
            return fault.causing(*need_driver), None, []
        if absent := machine.absent_gpu():
            return None, absent.causing(*need_driver), notes
    notes += (f"{finding.summary} This machine has no driver, so less was examined." for finding in need_driver)
    return None, None, notes


def _framework_findings(
    context: Context, check: FrameworkCheck, kernels: Sequence[DoctorFinding]
) -> tuple[list[DoctorFinding], list[str]]:
    """Return the faults and the notes of one framework, with those of its compilers and of what it needs here."""
    of_compilers, notes = toolchain.compiler_faults(context, check.framework)
    faults, cudnn = [*check.findings(kernels), *of_compilers], check.loaded.get("cuDNN")
    if not context.named.members:
        faults += context.machine.unlinked_libcuda(cudnn.path if cudnn else None)
        faults += context.machine.shared_memory() if check.framework.name == "torch" else ()
    return faults, [*notes, *check.notes()]


def run_checks(context: Context, threads: Executor, timeout: float) -> Examination:
    """Examine an environment. `timeout` is for each import."""
    imports = ImportCheck(context, threads, timeout)
    checks = [FrameworkCheck(context, framework, timeout) for framework in context.frameworks]
    imports.go_on_with([check.framework.name for check in checks if not check.errors])
    packages = find_gpu_packages(context)
    names = {each.package.name for each in packages}
    notes = [f"The lock was left out. {context.lock_error}"] if context.lock_error else []
    notes += (note for each in packages for note in gpu_packages.notes(context, each.package))

    faults = [*gpu_code.driver_findings(context), *_package_faults(context, packages)]
    verdicts = {e.package.name: finding for e in packages if (finding := gpu_packages.verdict_finding(context, e))}
    # A framework's check leaves out some verdicts as going without saying, but the way out must heed them too.
    remedies = [finding.remedies for finding in verdicts.values()]
    # The libraries of a release that cannot run are not worth fetching.
    known = _unloadable(context, [each for each in packages if each.package.name not in verdicts], checks)
    faults += known.values()
    known |= {name: finding for check in checks for name, finding in check.extension_faults.items()}
    known.update(("apex", finding) for finding in faults if finding.id == "wrong-apex-package")
    for check in checks:
        kernels = [verdicts.pop(each.package) for each in check.extensions if each.package in verdicts]
        of_framework, framework_notes = _framework_findings(context, check, kernels)
        faults += of_framework
        notes += framework_notes
    faults += verdicts.values()

    files, overlap_notes = overlaps(context, names | {check.framework.name for check in checks})
    files += package_files.damage(context, {name for fault in files for name in fault.names})
    remedies += (fault.finding.remedies for fault in files)
    faults = [*_with_file_faults(faults, files), *imports.outside_copies(names)]

    for cause, failure in list(_unexplained_imports(faults, checks, imports, files)):
        faults = _with_effects([each for each in faults if each != failure], cause, [failure])
        remedies.append(cause.remedies)
    for cause, effects in imports.findings(files, known):
        faults = _with_effects(faults, cause, effects)
        remedies.append(cause.remedies)

    of_driver, absent_gpu, driver_notes = _driver_findings(context, checks)
    unique = {(finding.id, finding.summary): finding for finding in filter(None, [*faults, of_driver])}.values()
    diagnosis = Diagnosis(
        seen=tuple((label, redact(text)) for label, text in overview(context, checks, packages)),
        faults=tuple(sorted(unique, key=_rank)),
        absent_gpu=absent_gpu,
        notes=tuple(dict.fromkeys(map(redact, [*notes, *overlap_notes, *driver_notes]))),
    )
    return Examination(diagnosis, names, Remedies.joined(remedies))
