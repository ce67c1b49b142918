"""The nvcc and g++ that a build against torch would use, and the ptxas and libdevice that XLA would."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.host.profile import Status
from gpuenv.install.installed.frameworks import InstalledFramework
from gpuenv.model.build import Build
from gpuenv.model.machine.capability import Arch, Capability
from gpuenv.model.release import Release
from gpuenv.packages.torch.architectures import accepts_name, arch_list
from gpuenv.rules.eligibility import knows_gpu
from gpuenv.rules.recipes import recipe_for
from gpuenv.rules.toolkit import toolkit
from gpuenv.runtime.compilers import nvcc_release
from gpuenv.tables import settings

ARCH_LIST = "TORCH_CUDA_ARCH_LIST"
_ARCH_ENTRY = re.compile(r"([1-9]\d?\.\d[af]?)(\+PTX)?|[A-Z][a-z]+(\+\w+)*")


def _is_meant_to_build(context: Context) -> bool:
    """Return whether extensions are compiled here. A toolkit that merely came with the machine does not show that."""
    nvcc = context.machine.facts["nvcc"]
    chosen = nvcc and (
        nvcc["variable"] or context.contains(nvcc["path"]) or not nvcc["path"].startswith(("/usr/", "/bin/"))
    )
    compile_at_run_time = (name for name in settings("addons") if recipe_for(name).runtime_nvcc)
    return bool(chosen) or any(map(context.packages.get, compile_at_run_time))


def _compiler_fix(context: Context, build: Build, *variables: str) -> str:
    locked, names = context.locked, " and ".join(variables)
    if locked and not locked.lock.nvcc:
        cuda = locked.lock.machine_nvcc or build.cuda
        return f"Install the CUDA {cuda} toolkit and set CUDA_HOME to it. Or {context.fixes.newest_build()}"
    if locked and locked.link and not context.contains(context.variables.get(variables[0]) or "/"):
        return f"Activate the environment again, or use `gpuenv run`: either sets {names} to its own."
    return f"Point {names} at one that fits. Or {context.fixes.recreate('with an nvcc and g++ that fit')}"


def _architectures(context: Context, build: Build, nvcc: Release) -> Iterator[DoctorFinding]:
    has_gpu = context.machine.host.status == Status.OK and not context.named.members
    value = context.variables.get(ARCH_LIST, "")
    gpus = [target.capability for target in context.targets]
    good = arch_list(gpus, build.version, nvcc)
    fix = f"Set {ARCH_LIST} to " + (f"'{good}'." if good else "your GPU's compute capability, such as 8.6.")
    if not value and not has_gpu and context.for_build:
        summary = "A build cannot tell which GPU to compile for, and torch would stop with an IndexError."
        evidence = (f"{ARCH_LIST} is not set, and no GPU is visible",)
        yield DoctorFinding(id="no-cuda-arch-list", summary=summary, evidence=evidence, fix=fix)
    unknown = []
    for entry in value.replace(";", " ").split() if value not in ("native", "All", "Common") else ():
        match = _ARCH_ENTRY.fullmatch(entry)
        name = match and match[1]
        known = not name or (accepts_name(build.version, name) and Capability.parse(name) in toolkit(nvcc).targets)
        if not match or not known:
            unknown.append(entry)
    if unknown:
        summary = (
            f"A build is asked for {', '.join(unknown)}, which torch {build.version} with nvcc {nvcc} cannot name."
        )
        yield DoctorFinding(id="unknown-cuda-arch", summary=summary, evidence=(f"{ARCH_LIST} is {value!r}",), fix=fix)
    elif not value and has_gpu and (new := [t.gpu for t in context.targets if not knows_gpu(nvcc, t)]):
        summary = f"nvcc {nvcc} does not know the {new[0]}, which a build would compile for."
        yield DoctorFinding(id="unknown-cuda-arch", summary=summary, evidence=(f"{ARCH_LIST} is not set",), fix=fix)


def _host_compiler(context: Context, build: Build, nvcc: Release) -> Iterator[DoctorFinding]:
    cc, limit = context.machine.facts["cc"], toolkit(nvcc).max_gcc
    if not cc or not context.machine.facts["cxx"]:
        variable, default = ("CXX", "c++") if cc else ("CC", "gcc")
        value = context.variables.get(variable)
        yield DoctorFinding(
            id="host-compiler-missing",
            summary="A build would find no host compiler.",
            evidence=(f"{variable} is {value!r}, which does not run" if value else f"There is no {default} on PATH",),
            fix=_compiler_fix(context, build, variable),
        )
    elif cc["is_gcc"] and (major := re.match(r"\d+", cc["version"])) and int(major[0]) > limit:
        yield DoctorFinding(
            id="gcc-too-new",
            summary=f"gcc {cc['version']} is too new for nvcc {nvcc}, which accepts up to gcc {limit}.",
            evidence=(f"A build would hand {cc['path']} to nvcc",),
            fix=_compiler_fix(context, build, "CC", "CXX"),
        )


def _build_faults(context: Context, build: Build) -> list[DoctorFinding]:
    """Return what would stop a build against torch."""
    nvcc = context.machine.facts["nvcc"]
    why = f"{nvcc['variable']} leads to {nvcc['path']}" if nvcc and nvcc["variable"] else None
    if not nvcc or not nvcc["release"]:
        nowhere = "CUDA_HOME is not set, and there is no nvcc on PATH or in /usr/local/cuda"
        return [
            DoctorFinding(
                id="nvcc-missing",
                summary="A build would find no nvcc.",
                evidence=(f"{why or 'PATH leads to ' + nvcc['path']}, which does not run" if nvcc else nowhere,),
                fix=_compiler_fix(context, build, "CUDA_HOME"),
            )
        ]
    release = Release.parse(nvcc["release"])
    others = [*_host_compiler(context, build, release), *_architectures(context, build, release)]
    if release.major == build.cuda.major:
        return others
    mismatch = DoctorFinding(
        id="nvcc-torch-mismatch",
        summary=f"A build would use nvcc {release}, and torch {build.version} was compiled with CUDA {build.cuda}.",
        evidence=(why or f"CUDA_HOME is not set, so torch takes {nvcc['path']}",),
        fix=_compiler_fix(context, build, "CUDA_HOME"),
    )
    of_this_nvcc = [finding for finding in others if finding.id in ("gcc-too-new", "unknown-cuda-arch")]
    return [mismatch.causing(*of_this_nvcc), *(finding for finding in others if finding not in of_this_nvcc)]


def _toolkits(context: Context, framework: InstalledFramework) -> list[Path]:
    """Return the folders in which XLA looks for bin/ptxas and nvvm/libdevice."""
    variables, root = context.variables, context.machine.root
    named = re.findall(r"xla_gpu_cuda_data_dir=['\"]?([^\s'\"]+)", variables.get("XLA_FLAGS", ""))
    named += filter(None, map(variables.get, ("CUDA_ROOT", "CUDA_DIR", "CUDA_HOME")))
    ptxas = shutil.which("ptxas", path=variables.get("PATH"))
    return [
        *map(Path, named),
        *sorted(framework.site.glob("nvidia/*")),
        *[context.prefix] * framework.is_conda,
        *([Path(ptxas).resolve().parent.parent] if ptxas else []),
        root / "usr/local/cuda",
        root / f"usr/local/cuda-{framework.cuda}",
    ]


def _xla_faults(context: Context, framework: InstalledFramework, build: Build) -> Iterator[DoctorFinding]:
    """Check XLA's libdevice and ptxas, unless this release uses XLA only on request."""
    if not SpecifierSet(settings("doctor")["needs_libdevice"][framework.name]).contains(build.version):
        return
    folders = _toolkits(context, framework)
    if not any(any(folder.glob("nvvm/libdevice/libdevice*.bc")) for folder in folders):
        yield DoctorFinding(
            id="libdevice-missing",
            summary=f"{framework} cannot compile for the GPU: XLA would find no libdevice.",
            evidence=(
                "There is no nvvm/libdevice under XLA_FLAGS, NVIDIA's wheels, ptxas's toolkit or /usr/local/cuda",
            ),
            fix=context.fixes.recreate("in which XLA finds it"),
        )
    ptxas = shutil.which("ptxas", path=":".join(str(folder / "bin") for folder in folders))
    if ptxas and (release := nvcc_release(ptxas)):
        # XLA compiles for the newest architecture that it knows and the GPU runs.
        known = [Arch(capability) for capability in toolkit(Release.parse(release)).targets]
        for target in (t for t in context.targets if not any(arch.runs_on(t.capability) for arch in known)):
            yield DoctorFinding(
                id="unknown-cuda-arch",
                summary=f"{framework} compiles with ptxas {release}, which does not know the {target.gpu}.",
                evidence=(f"XLA would take {ptxas}",),
                fix=context.fixes.newest_build(),
            )


def compiler_faults(context: Context, framework: InstalledFramework) -> tuple[list[DoctorFinding], list[str]]:
    """Return the faults in a framework's compilers, and notes. Where nothing is built, the first is only a note."""
    if not framework.build or "nvcc" not in context.machine.facts:
        return [], []
    if framework.name != "torch":
        return list(_xla_faults(context, framework, framework.build)), []
    faults = _build_faults(context, framework.build)
    if not faults or context.for_build or _is_meant_to_build(context):
        return faults, []
    return [], [f"{faults[0].summary} That matters only for CUDA extensions; --for-build gives the fix."]
