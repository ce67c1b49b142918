"""gpuenv's rules and tables in the terms of the scripts that run inside an environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gpuenv.lock.lock import Lock
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.cuda_compat import CudaCompat
from gpuenv.model.machine.target import Target
from gpuenv.model.package import SourceBuild
from gpuenv.rules.eligibility import has_full_driver
from gpuenv.rules.libraries import code_names, optional_libraries
from gpuenv.rules.recipes import is_addon, recipe_for
from gpuenv.rules.toolkit import toolkits
from gpuenv.tables import settings


def target_settings(target: Target) -> dict[str, Any]:
    """Return the machine code and the PTX that a GPU can use, and the newest CUDA whose PTX its driver reads.

    Where the driver is not known, the last is left to the driver of the machine that runs the check.
    """
    gpu = target.capability
    readable = [toolkit.cuda for toolkit in toolkits() if target.driver and has_full_driver(toolkit.cuda, target)]
    return {
        "gpu": target.gpu,
        "capability": str(gpu),
        **code_names(gpu),
        "newest_ptx": str(max(readable, default="")),
    }


def addon_settings(name: str, distribution: str | None = None) -> dict[str, Any]:
    """Return what the probe checks of an add-on. `distribution` names the wheel, if gpuenv built one for it."""
    recipe = recipe_for(name)
    return {
        "name": name,
        "distribution": distribution or name,
        "imports": recipe.imports,
        "kernels": recipe.kernels and bool(recipe.imports),
        "expected": distribution is not None,
    }


def _cuda_compat_rule(compat: CudaCompat) -> list[str]:
    """Return the arguments of `is_wanted` in runtime/cuda_compat.py."""
    return [str(compat.needed), " ".join(map(str, compat.branches)), compat.cards]


def probe_settings(targets: Iterable[Target], lock: Lock | None, built: Mapping[str, str]) -> dict[str, Any]:
    """Return the probe's settings that do not depend on the machine. `built` names the wheels of source builds."""
    # Each kind of GPU is listed once, under the oldest driver that it has.
    kinds: dict[Capability, Target] = {}
    for target in lock.as_run(targets) if lock else targets:
        other = kinds.get(target.capability, target)
        kinds[target.capability] = min(target, other, key=lambda one: one.cuda_driver)
    return {
        "targets": [target_settings(target) for target in kinds.values()],
        "allow_ptx_jit": bool(lock and lock.request.allow_ptx_jit),
        "optional_libraries": optional_libraries(),
        "addons": [addon_settings(name, built.get(name)) for name in sorted({*settings("addons"), *built})],
        "max_gcc": {str(known.cuda): known.max_gcc for known in toolkits()},
        "locked": lock is not None,
        "cuda_compat": _cuda_compat_rule(lock.cuda_compat) if lock and lock.cuda_compat else [],
        "without_gpu": bool(lock and not lock.for_gpu),
        "without_nvcc": bool(lock and not lock.nvcc and not lock.machine_nvcc),
    }


def build_settings(source: SourceBuild, lock: Lock) -> dict[str, Any]:
    """Return the settings of a source build. Paths come from gpuenv's recipe, never from the lock."""
    own = next((each for each in lock.editables if each.name == source.name), None)
    # Without an nvcc, a project's setup.py may well build the rest of it.
    lacks_nvcc = bool(own and own.kernels and not lock.can_compile_kernels)
    must_build = source in lock.source_builds or bool(own and own.must_build and not lacks_nvcc)
    return {
        "name": source.name,
        "arguments": list(source.arguments),
        "variables": source.variables,
        "links": recipe_for(source.name).links,
        "offline": bool(own) or is_addon(source.name),
        "editable": bool(own),
        "builds": not own or own.builds,
        "kernels": not own or (own.kernels and not lacks_nvcc),
        "may_fail": not must_build,
        "replaces": "",
        "check": addon_settings(source.name, source.name),
        "gigabytes_per_job": source.gigabytes_per_job,
    }
