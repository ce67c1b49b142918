"""Holding a lock that needs the machine's own nvcc against this machine."""

from __future__ import annotations

from pathlib import Path

from gpuenv.host.detect import this_platform
from gpuenv.lock.lock import Lock
from gpuenv.runtime.toolkits import machine_nvccs, serving_release


def nvcc_need(lock: Lock) -> str | None:
    """A sentence that says which nvcc the lock needs from the machine, or None if it needs none."""
    if not lock.machine_nvcc:
        return None
    purpose = f"to build {', '.join(source.name for source in lock.source_builds)}" if lock.source_builds else ""
    return f"The lock needs nvcc {lock.machine_nvcc} from the machine, {purpose or 'to compile at run time'}."


def nvcc_advice(lock: Lock) -> str:
    """How a machine comes to have that nvcc."""
    return (
        f"Put the CUDA {lock.machine_nvcc} toolkit's bin folder on PATH, name its folder in CUDA_HOME, "
        "or load its module."
    )


def missing_nvcc(lock: Lock, prefix: Path | None = None) -> str | None:
    """Why this machine cannot supply the lock's nvcc, or None. An environment at `prefix` may remember where it is."""
    if not lock.machine_nvcc or str(lock.machine_nvcc) in (found := machine_nvccs(prefix)):
        return None
    others = f"only nvcc {' and '.join(sorted(found))}" if found else "no nvcc"
    return f"{nvcc_need(lock)} This machine has {others}. {nvcc_advice(lock)}"


def nvcc_of_machine(lock: Lock) -> str | None:
    """The release of the machine's nvcc that builds torch extensions in the lock's environment, if one does."""
    if lock.nvcc or not lock.build_of("torch"):
        return None
    here = list(machine_nvccs()) if lock.platform == this_platform() else []
    return str(lock.machine_nvcc or "") or serving_release(str(lock.toolkit_release), here)
