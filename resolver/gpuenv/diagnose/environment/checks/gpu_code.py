"""Whether a framework's GPU code runs on the card, and its CUDA on the driver, by the solver's own rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.rules.eligibility import Cause, driver_obstacle, knows_gpu, obstacles, runs_by_jit
from gpuenv.rules.toolkit import toolkit


def cpu_build(context: Context, framework: InstalledFramework) -> DoctorFinding:
    package = framework.package
    installed = [f"It is {package} {package.build}".strip()] if package else []
    installed += [f"conda's {p.name} package asks for such a build" for p in context.packages.matching("cpuonly")]
    return DoctorFinding(
        id="cpu-build-installed",
        summary=f"{framework} is a build without CUDA, so it cannot use an NVIDIA GPU.",
        evidence=(framework.cuda_evidence, *installed),
        fix=context.fixes.with_cuda(),
        package=framework.name,
    )


def driver_findings(context: Context) -> Iterator[DoctorFinding]:
    """Yield a finding for each card that its driver cannot run, whatever is installed."""
    for target in context.targets:
        if obstacle := driver_obstacle(target):
            fix = "Install a driver that supports the card. No package can stand in for it."
            evidence = (f"The GPU is the {target}",)
            yield DoctorFinding(id=obstacle.cause.value, summary=obstacle.text, evidence=evidence, fix=fix)


def _faults(context: Context, framework: InstalledFramework, build: Build, target: Target) -> Iterator[DoctorFinding]:
    by_jit = runs_by_jit(build, target)
    for obstacle in obstacles(replace(build, platform=target.platform), target, context.policy):
        cause, fix = obstacle.cause.value, context.fixes.newest_build()
        evidence = [f"The GPU is the {target}"]
        if obstacle.cause == Cause.DRIVER_TOO_OLD:
            cause = "ptx-newer-than-driver" if by_jit and context.policy.allow_ptx_jit else cause
            evidence, fix = [framework.cuda_evidence, *evidence], f"Upgrade the driver. Or {fix}"
        elif obstacle.cause != Cause.CUDNN:
            if not build.code:
                # Its kernels are somewhere that gpuenv does not know, as in a source tree.
                continue
            evidence.insert(0, f"Its libraries hold {build.code}")
            evidence += ["The driver can only compile its PTX, which is slow and may fail in CUDA's libraries"] * by_jit
        summary = f"{framework} (CUDA {build.cuda}) {obstacle.text}."
        yield DoctorFinding(id=cause, summary=summary, evidence=tuple(evidence), fix=fix, package=framework.name)


def build_finding(
    context: Context, framework: InstalledFramework, build: Build, cudnn: Version | None
) -> DoctorFinding | None:
    """Return the root obstacle, with the others as its consequences. `cudnn` is the version that is loaded."""
    build = replace(build, cudnn=cudnn or build.cudnn)
    faults = {f.summary: f for target in context.targets for f in _faults(context, framework, build, target)}
    if faults:
        root, *others = faults.values()
        return root.causing(*others)
    floor = toolkit(build.cuda).linux.floor
    driver = context.named.driver or context.machine.driver
    if not context.targets and driver and not driver.meets(floor):
        return DoctorFinding(
            id="driver-too-old",
            summary=f"{framework} (CUDA {build.cuda}) needs driver {floor} or newer, not {driver}.",
            evidence=(framework.cuda_evidence,),
            fix=f"Upgrade the driver. Or {context.fixes.newest_build()}",
            package=framework.name,
        )
    return None


def build_notes(context: Context, framework: InstalledFramework, build: Build) -> Iterator[str]:
    if not build.code:
        yield f"No GPU code was found in the usual files of {framework}, so it was not held against a GPU."
    for target in context.targets:
        if framework.name == "torch" and build.code.runs_on(target.capability) and not knows_gpu(build.cuda, target):
            yield (
                f"The kernels of {framework} run on the {target.gpu}, but CUDA {build.cuda} does not know that card, "
                "so code that is compiled at run time may fail."
            )
