"""What the scripts that setup.sh embeds need to know of a lock."""

from __future__ import annotations

from typing import Any

from gpuenv.export.formats.requirements import hashed_requirements
from gpuenv.export.git import from_git, git_requirement
from gpuenv.export.setup_script.gpu_rules import known_capabilities, rule_for
from gpuenv.lock.build_settings import build_settings
from gpuenv.lock.file import content_hash
from gpuenv.lock.lock import Lock
from gpuenv.lock.probe_settings import coverage_settings, probe_settings
from gpuenv.model.machine.target import Target
from gpuenv.packages.torch.architectures import arch_list_for


def plan_for(lock: Lock) -> dict[str, Any]:
    """The content of plan.json, which runtime/setup/script/main.py reads."""
    runnable = [Target(capability=gpu) for gpu in known_capabilities() if not rule_for(lock, gpu).refusal]
    return {
        "frameworks": [build.framework for build in lock.builds],
        "cuda": str(lock.toolkit_release),
        "glibc": str(lock.glibc),
        "arch_list": arch_list_for(lock, lock.targets),
        "packages_digest": content_hash(lock.packages),
        "wheels": hashed_requirements(lock),
        "from_git": [git_requirement(package) for package in from_git(lock)],
        "source_builds": list(map(build_settings, lock.source_builds)),
        # The names of the built wheels are not known yet.
        "probe": probe_settings(lock.targets, lock, {recipe.name: recipe.name for recipe in lock.source_builds}),
        # For a machine whose GPU runs the lock without being among its targets.
        "capabilities": {
            str(target.capability): {
                **coverage_settings([target], lock)["targets"][0],
                "arch_list": arch_list_for(lock, [target]),
            }
            for target in runnable
        },
    }
