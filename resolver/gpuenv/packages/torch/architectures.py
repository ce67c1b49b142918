"""The value of TORCH_CUDA_ARCH_LIST."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.lock.lock import Lock
from gpuenv.model.machine.capability import Arch, Capability
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.rules.toolkit import toolkit
from gpuenv.tables import settings


def arch_list_for(lock: Lock, targets: Iterable[Target]) -> str:
    """Return the value for a lock on some targets. It is empty for a lock without torch."""
    torch = lock.build_of("torch")
    return arch_list((t.capability for t in targets), torch.version, lock.nvcc or torch.cuda) if torch else ""


def accepts_name(torch: Version, name: str) -> bool:
    """Return whether this torch takes a name such as `8.6` or `9.0a` in TORCH_CUDA_ARCH_LIST."""
    releases = settings("torch")["arch_names"].items()
    return any(name in names and SpecifierSet(spec).contains(torch, prereleases=True) for spec, names in releases)


def arch_list(gpus: Iterable[Capability], torch: Version, nvcc: Release) -> str:
    """Name for each GPU the closest architecture that runs on it and that both torch and nvcc know.

    Where there is none, it is the newest earlier one with PTX, which the driver compiles for the GPU.
    """
    known = sorted(capability for capability in toolkit(nvcc).targets if accepts_name(torch, str(capability)))
    chosen: dict[Capability, str] = {}
    for gpu in gpus:
        if native := [capability for capability in known if Arch(capability).runs_on(gpu)]:
            chosen.setdefault(native[-1], "")
        elif earlier := [capability for capability in known if capability < gpu and not capability.is_jetson]:
            chosen[earlier[-1]] = "+PTX"
    return ";".join(f"{capability}{suffix}" for capability, suffix in sorted(chosen.items()))
