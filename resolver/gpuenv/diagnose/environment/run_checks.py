"""Running all of doctor's checks, and putting their findings in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

from gpuenv.credentials import redact
from gpuenv.diagnose.environment.checks import gpu_code, gpu_packages, package_files, related_packages, toolchain
from gpuenv.diagnose.environment.checks.extensions import find_extensions
from gpuenv.diagnose.environment.checks.framework import FrameworkCheck
from gpuenv.diagnose.environment.checks.gpu_packages import Examined, find_gpu_packages
from gpuenv.diagnose.environment.checks.lock_drift import differences
from gpuenv.diagnose.environment.checks.package_files import FileFault
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.imports.findings import ImportCheck
from gpuenv.diagnose.environment.overview import overview
from gpuenv.diagnose.environment.report import Diagnosis
from gpuenv.diagnose.finding import Finding
from gpuenv.tables import settings
from gpuenv.wording import with_count_of_rest

_CHANGES_SHOWN = 8


def _package_faults(context: Context, packages: Sequence[Examined]) -> Iterator[Finding]:
    locked = context.locked
    if not context.frameworks and (locked.lock.frameworks if locked else not packages):
        yield Finding(
            id="framework-missing",
            summary="This Python has none of torch, TensorFlow and JAX.",
            evidence=(f"It looks in {', '.join(map(str, context.path))}",),
            fix=f"If you meant another environment, name it with -p. Or {context.fixes.recreate('with torch')}",
        )
    yield from related_packages.wrong_apex(context)
    if locked and (changes := differences(locked.lock, context.prefix, context.packages)):
        summary = f"The environment no longer matches {locked.path}."
        fix = context.fixes.reinstall_lock()
        yield Finding(
            id="lock-drift", summary=summary, evidence=tuple(with_count_of_rest(changes, _CHANGES_SHOWN)), fix=fix
        )


def _unloadable(context: Context, packages: Sequence[Examined], checks: Sequence[FrameworkCheck]) -> dict[str, Finding]:
    """Return why GPU packages do not load, or do not suit their framework, where its own check has not said so."""
    explained = {name for check in checks for name in check.extension_faults}
    # Whatever keeps a framework from loading keeps its extensions from it too.
    explained |= {each.package for check in checks if check.errors or not check.build for each in check.extensions}
    rest = [each for each in packages if each.package.name not in explained]
    found = dict(gpu_packages.library_findings(context, rest))
    clashes = ((each.package.name, gpu_packages.clash_finding(context, each.package)) for each in rest)
    return found | {name: finding for name, finding in clashes if finding}


def _rank(finding: Finding) -> float:
    """Return a finding's sort key. Of the faults in libraries and packages, the one that stops the import is first."""
    order: list[str] = settings("doctor")["order"]
    stops_import = any(other.id == "import-failed" for other in finding.consequences)
    return min(order.index(finding.id), order.index("library-damaged") - 0.5 if stops_import else len(order))


def _with_file_faults(faults: list[Finding], files: Sequence[FileFault]) -> list[Finding]:
    """Add the faults in the packages' files. If two share a library, that is the cause of what is wrong with it."""
    for fault in files:
        about = [each for each in faults if fault.is_named_in("\n".join([each.summary, *each.evidence]))]
        if fault.finding.id == "packages-overlap":
            about += (each for each in faults if each.summary.partition(" ")[0] in fault.names and each not in about)
            about = [each for each in about if each.id in settings("doctor")["from_overlap"]]
            faults = [fault.finding.causing(*about), *(each for each in faults if each not in about)]
        elif fault.is_fault and not about:
            faults = [*faults, fault.finding]
    return faults


def _with_effects(faults: list[Finding], cause: Finding, effects: Sequence[Finding]) -> list[Finding]:
    """Put failed imports under their cause, which may be among the faults already, or among their consequences."""
    for index, fault in enumerate(faults):
        if any((each.id, each.summary) == (cause.id, cause.summary) for each in (fault, *fault.consequences)):
            return [*faults[:index], fault.causing(*effects), *faults[index + 1 :]]
    evidence = cause.evidence if cause.id == "import-failed" else (*cause.evidence, *effects[0].evidence[:1])
    return [*faults, replace(cause, evidence=evidence).causing(*effects)]


def run_checks(context: Context, threads: Executor, timeout: float) -> tuple[Diagnosis, set[str]]:
    """Return an environment's diagnosis and the names of its GPU packages. `timeout` is for each import."""
    extensions = find_extensions(context)
    context.extensions.update(extension.package for extension in extensions)
    imports = ImportCheck(context, threads, timeout)
    checks = [FrameworkCheck(context, framework, extensions, timeout) for framework in context.frameworks]
    imports.go_on_with([check.framework.name for check in checks if not check.errors])
    machine, notes, is_here = context.machine, context.notes, not context.named.members
    packages = find_gpu_packages(context, extensions)
    faults = [*gpu_code.driver_findings(context), *_package_faults(context, packages)]
    verdicts = {e.package.name: finding for e in packages if (finding := gpu_packages.verdict_finding(context, e))}
    # The libraries of a release that cannot run are not worth fetching.
    known = _unloadable(context, [each for each in packages if each.package.name not in verdicts], checks)
    faults += known.values()
    known |= {name: finding for check in checks for name, finding in check.extension_faults.items()}
    known.update(("apex", finding) for finding in faults if finding.id == "wrong-apex-package")
    notes += (note for each in packages for note in gpu_packages.notes(context, each.package))
    for check in checks:
        framework, cudnn = check.framework, check.loaded.get("cuDNN")
        kernels = [verdicts.pop(each.package) for each in check.extensions if each.package in verdicts]
        faults += [*check.findings(kernels), *toolchain.compiler_faults(context, framework)]
        notes += check.notes()
        if is_here:
            faults += machine.unlinked_libcuda(cudnn.path if cudnn else None)
            faults += machine.shared_memory() if framework.name == "torch" else ()
    faults += verdicts.values()
    names = {each.package.name for each in packages}
    files = list(package_files.overlaps(context, names | {check.framework.name for check in checks}))
    files += package_files.damage(context, {name for fault in files for name in fault.names})
    faults = [*_with_file_faults(faults, files), *imports.outside_copies(names)]
    for check in checks:
        unexplained = [each for each in check.failed_import() if each in faults and not check.is_fatal]
        if unexplained and (cause := imports.cause_for(check.framework.name, files)):
            faults = _with_effects([each for each in faults if each not in unexplained], cause, unexplained)
    for cause, effects in imports.findings(files, known):
        faults = _with_effects(faults, cause, effects)
    # These imports fail only because there is no driver.
    need_driver = [finding for check in checks if check.lacks_driver for finding in check.failed_import()]
    fault, absent = (machine.driver_fault(context.variable_fix), machine.absent_gpu()) if is_here else (None, None)
    if context.needs_no_gpu:
        fault = absent = None
    if fault:
        faults.append(fault.causing(*need_driver))
    elif is_here:
        notes += machine.notes()
    if not fault and not absent:
        notes += (f"{finding.summary} This machine has no driver, so less was examined." for finding in need_driver)
    unique = {(finding.id, finding.summary): finding for finding in faults}.values()
    diagnosis = Diagnosis(
        seen=tuple((label, redact(text)) for label, text in overview(context, checks, packages)),
        faults=tuple(sorted(unique, key=_rank)),
        absent_gpu=absent.causing(*need_driver) if absent and not fault else None,
        notes=tuple(dict.fromkeys(map(redact, notes))),
    )
    return diagnosis, names
