"""GPU code against the card, and CUDA against the driver, by the rules that the solver chooses by."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpuenv.diagnose.environment.builds import InstalledFramework
from gpuenv.diagnose.environment.subject import Subject, folded
from gpuenv.diagnose.finding import Finding
from gpuenv.model.build import Build
from gpuenv.model.machine.target import Target
from gpuenv.rules.eligibility import Cause, driver_obstacle, knows_gpu, obstacles, runs_by_jit
from gpuenv.rules.toolkit import toolkit


def cpu_build(subject: Subject, framework: InstalledFramework) -> Finding:
    package = framework.package
    installed = [f"It is {package} {package.build}".strip()] if package else []
    installed += [f"conda's {p.name} package asks for such a build" for p in subject.packages.matching("cpuonly")]
    return Finding(
        id="cpu-build-installed",
        summary=f"{framework} is a build without CUDA, so it cannot use an NVIDIA GPU.",
        evidence=(framework.origin, *installed),
        fix=subject.remedies.fresh("with a CUDA build"),
    )


def driver_findings(subject: Subject) -> Iterator[Finding]:
    """Where the driver cannot drive the card, whatever is installed."""
    for target in subject.targets:
        if obstacle := driver_obstacle(target):
            fix = "Install a driver that supports the card. No package can stand in for it."
            yield Finding(
                id=obstacle.cause.value, summary=obstacle.text, evidence=(f"The GPU is the {target}",), fix=fix
            )


def _faults(subject: Subject, framework: InstalledFramework, build: Build, target: Target) -> Iterator[Finding]:
    by_jit = runs_by_jit(build, target)
    for obstacle in obstacles(replace(build, platform=target.platform), target, subject.policy):
        cause, fix = obstacle.cause.value, subject.remedies.other_build()
        evidence = [f"The GPU is the {target}"]
        if obstacle.cause == Cause.DRIVER_TOO_OLD:
            cause = "ptx-newer-than-driver" if by_jit and subject.policy.allow_ptx_jit else cause
            evidence, fix = [framework.origin, *evidence], f"Upgrade the driver. Or {fix}"
        elif obstacle.cause != Cause.CUDNN:
            if not build.code:
                # Its kernels are somewhere that gpuenv does not know, as in a source tree.
                continue
            evidence.insert(0, f"Its libraries hold {build.code}")
            evidence += ["The driver can only compile its PTX, which is slow and may fail in CUDA's libraries"] * by_jit
        summary = f"{framework} (CUDA {build.cuda}) {obstacle.text}."
        yield Finding(id=cause, summary=summary, evidence=tuple(evidence), fix=fix)


def build_finding(
    subject: Subject, framework: InstalledFramework, build: Build, cudnn: Version | None
) -> Finding | None:
    """The deepest obstacle, with the rest under it: another build ends them all. `cudnn` is the one that is loaded."""
    build = replace(build, cudnn=cudnn or build.cudnn)
    faults = {f.summary: f for target in subject.targets for f in _faults(subject, framework, build, target)}
    if faults:
        return folded(*faults.values())
    floor = toolkit(build.cuda).linux.floor
    if not subject.targets and subject.driver and not subject.driver.meets(floor):
        return Finding(
            id="driver-too-old",
            summary=f"{framework} (CUDA {build.cuda}) needs driver {floor} or newer, not {subject.driver}.",
            evidence=(framework.origin,),
            fix=f"Upgrade the driver. Or {subject.remedies.other_build()}",
        )
    return None


def build_notes(subject: Subject, framework: InstalledFramework, build: Build) -> Iterator[str]:
    if not build.code:
        yield f"No GPU code was found in the usual files of {framework}, so it was not held against a GPU."
    for target in subject.targets:
        if framework.name == "torch" and build.code.runs_on(target.capability) and not knows_gpu(build.cuda, target):
            yield (
                f"The kernels of {framework} run on the {target.gpu}, but CUDA {build.cuda} does not know that card, "
                "so code that is compiled at run time may fail."
            )
