"""A lock as plain data for runtime/setup, which finishes an environment for `gpuenv install` and setup.sh alike."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from gpuenv.lock.file import content_hash
from gpuenv.lock.lock import Lock
from gpuenv.lock.script_settings import build_settings, probe_settings
from gpuenv.model.machine.target import Target
from gpuenv.packages.torch.architectures import arch_list_for


def setup_plan(lock: Lock, targets: Sequence[Target]) -> dict[str, Any]:
    """Return what runtime/setup/finish.py needs to finish the lock's environment for these GPUs."""
    tools = ("torch", "pytorch", "cuda-nvcc", f"gxx_{lock.platform}", "numpy")
    toolchain = [package.sha256 for package in lock.packages if package.name in tools]
    ordinary = {
        # A source that is to be built with another NumPy is another package, though its file is the same.
        package.name: [package.version, " ".join((package.sha256[:16], *package.build_requires))]
        for package in lock.managed_by("pip")
        if not (package.gpu or package.is_git)
    }
    return {
        "python": str(lock.python),
        "cuda": str(lock.toolkit_release or ""),
        "arch_list": arch_list_for(lock, targets),
        "packages": expected_packages(lock),
        "packages_digest": content_hash(lock.packages),
        # The wheels that may be exchanged in a finished environment, and a digest of the packages that may not.
        "ordinary_wheels": ordinary,
        "fixed_digest": content_hash(p for p in lock.packages if p.manager == "conda" or p.name not in ordinary),
        "builds": [
            {
                "label": str(build),
                "framework": build.framework,
                "version": str(build.version),
                "cuda": str(build.cuda),
                "evidence": build.evidence.value,
            }
            for build in lock.builds
        ],
        "source_builds": [build_settings(source, lock) for source in lock.all_builds],
        # A change to any of these makes the add-ons' cached wheels useless.
        "toolchain": [*toolchain, str(lock.machine_nvcc)] if lock.machine_nvcc else toolchain,
        # The names of the built wheels are not known yet.
        "probe": probe_settings(targets, lock, {recipe.name: recipe.name for recipe in lock.source_builds}),
    }


def expected_packages(lock: Lock, only: Collection[str] | None = None) -> dict[str, Any]:
    """Return the lock's packages, or `only` those of some names, as runtime/setup/integrity.py takes them."""
    packages = [package for package in lock.packages if only is None or package.name in only]
    return {
        "conda": {package.name: package.version for package in packages if package.manager == "conda"},
        "pip": {package.name: package.version for package in packages if package.manager == "pip"},
        "not_from_pip": [name for name, package in lock.frameworks.items() if package.manager == "conda"],
    }
