"""Running all of doctor's checks, and putting their findings in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuenv.diagnose.environment.checks import gpu_code, related_packages, toolchain
from gpuenv.diagnose.environment.checks.extensions import find_extensions
from gpuenv.diagnose.environment.checks.framework import FrameworkCheck, FrameworkFiles, check_framework
from gpuenv.diagnose.environment.checks.lock_drift import FoundLock, differences, find_lock
from gpuenv.diagnose.environment.checks.machine import Machine
from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.fixes import Fixes
from gpuenv.diagnose.environment.frameworks import installed_framework
from gpuenv.diagnose.environment.overview import overview
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.diagnose.environment.probes import Probe
from gpuenv.diagnose.environment.report import Diagnosis
from gpuenv.diagnose.finding import Finding
from gpuenv.errors import InputError
from gpuenv.export.rendering import not_judged
from gpuenv.host.fleet import DriverNames, fleet_of, host_targets, is_auto, one_driver, pair_drivers, select_fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.environment import Environment
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.target import PORTABLE_GLIBC, Target
from gpuenv.model.request import Policy
from gpuenv.tables import settings


@dataclass(frozen=True)
class Options:
    """The arguments of `doctor`."""

    prefix: Path
    gpus: tuple[str, ...]
    driver: DriverNames
    wsl: bool
    hosts: tuple[Path, ...]
    lock: Path | None
    for_build: bool
    timeout: float
    root: Path

    @property
    def names_gpus(self) -> bool:
        return bool(self.hosts) or not all(map(is_auto, self.gpus))


def _targets(options: Options, machine: Machine, locked: FoundLock | None) -> tuple[list[Target], list[str] | None]:
    """Return the GPUs to check the environment against, and the flags that name them to `gpuenv solve`."""
    if options.names_gpus:
        fleet = select_fleet(options.gpus, driver=options.driver, hosts=options.hosts, wsl=options.wsl)
        return list(fleet.actual_targets), fleet.args()
    driver, host = one_driver(options.driver), machine.host
    known = tuple(gpu for gpu in host.gpus if gpu.capability and str(gpu.capability) not in machine.display_cards)
    if known:
        local = host_targets(replace(host, status=Status.OK, gpus=known), None)
        targets = [replace(target, driver=driver or machine.driver, wsl=options.wsl or target.wsl) for target in local]
        # Without flags, `gpuenv solve` is for every card of this machine, or beside a lock for that lock's.
        if host.status == Status.OK and tuple(targets) == local and not machine.display_cards:
            return targets, ["--gpu", "auto"] if locked else []
        # As in any solve for this machine, a newer glibc than the portable one is not asked for.
        return targets, fleet_of([replace(t, glibc=min(t.glibc, PORTABLE_GLIBC)) for t in targets]).args()
    earlier = locked.lock.targets if locked else ()
    targets = [replace(t, driver=driver or t.driver, wsl=options.wsl or t.wsl) for t in earlier]
    return targets, fleet_of(targets).args() if targets else None


def _find_lock(options: Options, prefix: Path, notes: list[str]) -> FoundLock | None:
    """Find the environment's lock. A damaged one gets only a note, unless the user named it."""
    try:
        return find_lock(options.prefix, prefix, options.lock)
    except InputError as error:
        if options.lock:
            raise
        notes.append(f"The lock was left out. {error}")
        return None


def _package_faults(context: Context) -> Iterator[Finding]:
    locked = context.fixes.locked
    if not context.frameworks and (not locked or locked.lock.builds):
        yield Finding(
            id="framework-missing",
            summary="This Python has none of torch, TensorFlow and JAX.",
            evidence=(f"It looks in {', '.join(map(str, context.path))}",),
            fix=f"If you meant another environment, name it with -p. Or {context.fixes.recreate('with torch')}",
        )
    yield from related_packages.wrong_apex(context)
    if locked and (changes := differences(locked.lock, context.prefix, context.packages)):
        more = [f"and {len(changes) - 8} more"] * (len(changes) > 8)
        summary = f"The environment no longer matches {locked.path}."
        fix = context.fixes.reinstall_lock()
        yield Finding(id="lock-drift", summary=summary, evidence=(*changes[:8], *more), fix=fix)


def _compiler_faults(
    options: Options, context: Context, machine: Machine, check: FrameworkCheck, notes: list[str]
) -> Sequence[Finding]:
    framework, build = check.framework, check.build
    if not build or "nvcc" not in machine.facts:
        return []
    if framework.name != "torch":
        return list(toolchain.xla_faults(context, framework, build, machine.root))
    has_gpu = machine.host.status == Status.OK and not options.names_gpus
    faults = toolchain.build_faults(context, build, machine.facts, has_gpu=has_gpu, for_build=options.for_build)
    if options.for_build or toolchain.is_meant_to_build(context, machine.facts):
        return faults
    if faults:
        notes.append(f"{faults[0].summary} That matters only for CUDA extensions; --for-build gives the fix.")
    return []


def _rank(finding: Finding) -> float:
    """Return a finding's sort key. Of the faults in libraries and packages, the one that stops the import is first."""
    order: list[str] = settings("doctor")["order"]
    stops_import = any(other.id == "import-failed" for other in finding.consequences)
    return min(order.index(finding.id), order.index("library-damaged") - 0.5 if stops_import else len(order))


def _diagnose(
    options: Options, context: Context, machine: Machine, checks: list[FrameworkCheck], notes: list[str]
) -> tuple[list[Finding], Finding | None]:
    """Return the faults in order, and the finding that there is no GPU here, if that is so."""
    is_here = not options.names_gpus
    faults = [*gpu_code.driver_findings(context), *_package_faults(context)]
    for check in checks:
        framework, cudnn = check.framework, check.loaded.get("cuDNN")
        faults += [*check.findings(), *_compiler_faults(options, context, machine, check, notes)]
        notes += check.notes()
        if is_here:
            faults += machine.unlinked_libcuda(cudnn.path if cudnn else None)
            faults += machine.shared_memory() if framework.name == "torch" else ()
    # These imports fail only because there is no driver.
    need_driver = [finding for check in checks if check.lacks_driver for finding in check.failed_import()]
    fault, absent = (machine.driver_fault(context), machine.absent_gpu()) if is_here else (None, None)
    if fault:
        faults.append(fault.causing(*need_driver))
    elif is_here:
        notes += machine.notes()
    if not fault and not absent:
        notes += (f"{finding.summary} This machine has no driver, so less was examined." for finding in need_driver)
    unique = {(finding.id, finding.summary): finding for finding in faults}.values()
    return sorted(unique, key=_rank), (absent.causing(*need_driver) if absent and not fault else None)


def run_checks(
    options: Options,
    environment: Environment,
    variables: Mapping[str, str],
    survey: Mapping[str, Any],
    imports: Mapping[str, Probe],
    build_tools: Probe,
    host: Future[Host],
) -> Diagnosis:
    """Read the environment's files while its probes run, and then check both against the GPUs."""
    prefix, path = Path(survey["prefix"]).resolve(), tuple(map(Path, dict.fromkeys(survey["path"])))
    modules = {name: Path(file) for name, file in survey["modules"].items()}
    notes: list[str] = []
    packages, locked = Packages(prefix, path), _find_lock(options, prefix, notes)
    notes += not_judged(locked.lock) if locked else []
    frameworks = tuple(installed_framework(name, modules[name], packages) for name in FRAMEWORKS if name in modules)
    extensions = find_extensions(path, packages, imports, survey["python"])
    all_files = [FrameworkFiles.of(framework, packages, extensions) for framework in frameworks]
    for files in all_files:
        imports[files.framework.name].send(files.plan())
    machine = Machine(host.result(), build_tools.result().facts, options.root)
    targets, flags = _targets(options, machine, locked)
    context = Context(
        prefix=prefix,
        variables=variables,
        path=path,
        modules=modules,
        packages=packages,
        frameworks=frameworks,
        targets=tuple(targets),
        driver=pair_drivers(options.gpus, options.driver)[1] if options.driver else machine.driver,
        policy=locked.lock.request.policy if locked else Policy(),
        fixes=Fixes(environment, packages, frameworks, locked, flags),
    )
    checks = [
        check_framework(context, environment, files, imports[files.framework.name], options.timeout)
        for files in all_files
    ]
    faults, absent = _diagnose(options, context, machine, checks, notes)
    rows = tuple(overview(context, survey["python"], machine, checks))
    return Diagnosis(seen=rows, faults=tuple(faults), absent_gpu=absent, notes=tuple(dict.fromkeys(notes)))
