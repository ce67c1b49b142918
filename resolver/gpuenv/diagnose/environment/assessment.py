"""Gathering what the probes, the files and the machine say, and putting the findings in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuenv.diagnose.environment.builds import installed_framework
from gpuenv.diagnose.environment.checks import code, machine, neighbours, toolchain
from gpuenv.diagnose.environment.checks.drift import Locked, differences, find_lock
from gpuenv.diagnose.environment.checks.extensions import find_extensions
from gpuenv.diagnose.environment.checks.framework import Examination, Files, examine
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.diagnose.environment.probes import Probe
from gpuenv.diagnose.environment.remedies import Remedies
from gpuenv.diagnose.environment.report import Diagnosis
from gpuenv.diagnose.environment.seen import seen
from gpuenv.diagnose.environment.subject import Subject, folded
from gpuenv.diagnose.finding import Finding
from gpuenv.errors import InputError
from gpuenv.host.fleet import DriverNames, fleet_of, host_targets, is_auto, one_driver, pair_drivers, select_fleet
from gpuenv.host.profile import Host, Status
from gpuenv.install.environment import Environment
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.machine.target import PORTABLE_GLIBC, Target
from gpuenv.model.request import Policy
from gpuenv.tables import settings


@dataclass(frozen=True)
class Question:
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


def _targets(question: Question, here: machine.Machine, locked: Locked | None) -> tuple[list[Target], list[str] | None]:
    """The GPUs to hold the environment against, and the flags that name them to `gpuenv solve`."""
    if question.names_gpus:
        fleet = select_fleet(question.gpus, driver=question.driver, hosts=question.hosts, wsl=question.wsl)
        return list(fleet.actual_targets), fleet.args()
    driver = one_driver(question.driver)
    known = tuple(gpu for gpu in here.host.gpus if gpu.capability and str(gpu.capability) not in here.display_cards)
    if known:
        local = host_targets(replace(here.host, status=Status.OK, gpus=known), None)
        targets = [replace(target, driver=driver or here.driver, wsl=question.wsl or target.wsl) for target in local]
        # Without flags, `gpuenv solve` is for every card of this machine, or beside a lock for that lock's.
        if here.host.status == Status.OK and tuple(targets) == local and not here.display_cards:
            return targets, ["--gpu", "auto"] if locked else []
        # As in any solve for this machine, a newer glibc than the portable one is not asked for.
        return targets, fleet_of([replace(t, glibc=min(t.glibc, PORTABLE_GLIBC)) for t in targets]).args()
    earlier = locked.lock.targets if locked else ()
    targets = [replace(t, driver=driver or t.driver, wsl=question.wsl or t.wsl) for t in earlier]
    return targets, fleet_of(targets).args() if targets else None


def _lock(question: Question, prefix: Path, notes: list[str]) -> Locked | None:
    """A lock that nobody named does not stop the examination by being damaged."""
    try:
        return find_lock(question.prefix, prefix, question.lock)
    except InputError as error:
        if question.lock:
            raise
        notes.append(f"The lock was left out. {error}")
        return None


def _packages_faults(subject: Subject) -> Iterator[Finding]:
    if not subject.frameworks:
        yield Finding(
            id="framework-missing",
            summary="This Python has none of torch, TensorFlow and JAX.",
            evidence=(f"It looks in {', '.join(map(str, subject.path))}",),
            fix=f"If you meant another environment, name it with -p. Or {subject.remedies.fresh('with torch')}",
        )
    yield from neighbours.wrong_apex(subject)
    locked = subject.remedies.locked
    if locked and (changes := differences(locked.lock, subject.prefix, subject.packages)):
        more = [f"and {len(changes) - 8} more"] * (len(changes) > 8)
        summary = f"The environment no longer matches {locked.path}."
        yield Finding(id="lock-drift", summary=summary, evidence=(*changes[:8], *more), fix=subject.remedies.restore())


def _compiler_faults(
    question: Question, subject: Subject, here: machine.Machine, examination: Examination, notes: list[str]
) -> Sequence[Finding]:
    framework, build = examination.libraries.framework, examination.files.build
    if not build or "nvcc" not in here.facts:
        return []
    if framework.name != "torch":
        return list(toolchain.xla_faults(subject, framework, build, here.root))
    has_gpu = here.host.status == Status.OK and not question.names_gpus
    faults = toolchain.build_faults(subject, build, here.facts, has_gpu=has_gpu, asked=question.for_build)
    if question.for_build or toolchain.is_meant_to_build(subject, here.facts):
        return faults
    notes += (
        f"{fault.summary} That matters only for CUDA extensions; --for-build gives the fix." for fault in faults[:1]
    )
    return []


def _depth(finding: Finding) -> float:
    """Of the faults in libraries and packages, the one that stops the import is first."""
    order: list[str] = settings("doctor")["order"]
    stops_import = any(other.id == "import-failed" for other in finding.consequences)
    return min(order.index(finding.id), order.index("library-damaged") - 0.5 if stops_import else len(order))


def _diagnose(
    question: Question, subject: Subject, here: machine.Machine, examinations: list[Examination], notes: list[str]
) -> tuple[list[Finding], Finding | None]:
    is_here = not question.names_gpus
    faults = [*code.driver_findings(subject), *_packages_faults(subject)]
    for examination in examinations:
        framework, cudnn = examination.libraries.framework, examination.taken.get("cuDNN")
        faults += [*examination.findings(), *_compiler_faults(question, subject, here, examination, notes)]
        notes += examination.notes()
        if is_here:
            faults += here.unlinked_libcuda(cudnn.path if cudnn else None)
            faults += here.shared_memory() if framework.name == "torch" else ()
    # The failed imports that only a driver would mend.
    stranded = [finding for e in examinations if e.lacks_driver for finding in e.failed_import()]
    fault, absent = (here.driver_fault(subject), here.absent_gpu()) if is_here else (None, None)
    if fault:
        faults.append(folded(fault, *stranded))
    elif is_here:
        notes += here.notes()
    if not fault and not absent:
        notes += (f"{finding.summary} This machine has no driver, so less was examined." for finding in stranded)
    unique = {(finding.id, finding.summary): finding for finding in faults}.values()
    return sorted(unique, key=_depth), (folded(absent, *stranded) if absent and not fault else None)


def assess(
    question: Question,
    environment: Environment,
    variables: Mapping[str, str],
    survey: Mapping[str, Any],
    imports: Mapping[str, Probe],
    build_tools: Probe,
    host: Future[Host],
) -> Diagnosis:
    prefix, path = Path(survey["prefix"]).resolve(), tuple(map(Path, dict.fromkeys(survey["path"])))
    modules = {name: Path(file) for name, file in survey["modules"].items()}
    notes: list[str] = []
    packages, locked = Packages(prefix, path), _lock(question, prefix, notes)
    frameworks = tuple(installed_framework(name, modules[name], packages) for name in FRAMEWORKS if name in modules)
    extensions = find_extensions(path, packages, imports, survey["python"])
    files = [Files.of(framework, packages, extensions) for framework in frameworks]
    for read in files:
        imports[read.framework.name].send(read.plan())
    here = machine.Machine(host.result(), build_tools.answer().facts, question.root)
    targets, flags = _targets(question, here, locked)
    subject = Subject(
        prefix=prefix,
        variables=variables,
        path=path,
        modules=modules,
        packages=packages,
        frameworks=frameworks,
        targets=tuple(targets),
        driver=pair_drivers(question.gpus, question.driver)[1] if question.driver else here.driver,
        policy=locked.lock.request.policy if locked else Policy(),
        remedies=Remedies(environment, packages, frameworks, locked, flags),
    )
    examinations = [
        examine(subject, environment, read, imports[read.framework.name], question.timeout) for read in files
    ]
    faults, absent = _diagnose(question, subject, here, examinations, notes)
    rows = tuple(seen(subject, survey["python"], here, examinations))
    return Diagnosis(seen=rows, faults=tuple(faults), absent_gpu=absent, notes=tuple(dict.fromkeys(notes)))
