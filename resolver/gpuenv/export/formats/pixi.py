"""pixi.toml, with every package pinned. pixi writes its own lock from it."""

import re

import tomli_w

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.formats.environment import channel_names, left_to_pip
from gpuenv.export.git import git_table
from gpuenv.export.rendering import Export, headline, local_files, without_steps
from gpuenv.export.setup_script.gpu_rules import lowest_of_all
from gpuenv.export.text import comments, plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.packages.torch.architectures import arch_list_for


def _wheel(package: Package) -> object:
    if package.is_git:
        return git_table(package, "git", "rev")
    if is_pypi_file(package.url):
        return f"=={package.version}"
    return {"url": f"{plain_url(package.url)}#sha256={package.sha256}"}


def _driver_cuda(lock: Lock) -> Release:
    """pixi holds this against the driver, so the lock's own CUDA would refuse drivers that run it."""
    asked = (re.match(r">=(\d+\.\d+)", package.dependencies.get("__cuda", "")) for package in lock.packages)
    return max(
        [lowest_of_all(lock).cuda or lock.cuda or Release(0, 0), *(Release.parse(match[1]) for match in asked if match)]
    )


def render_pixi(lock: Lock) -> Export:
    wheels = [package for package in lock.managed_by("pip") if package.name not in lock.platforms[0].no_deps]
    variables = {"TORCH_CUDA_ARCH_LIST": archs} if (archs := arch_list_for(lock, lock.targets)) else {}
    if lock.nvcc:
        variables["CUDA_HOME"] = "$CONDA_PREFIX"
    document = {
        "workspace": {
            "name": "gpuenv",
            "channels": channel_names(lock),
            # The hashes have decided which channel each package is from.
            "channel-priority": "disabled",
            "platforms": [lock.platform],
        },
        # pixi 0.71 prefers these under `platforms`, which earlier releases cannot read. It still reads this table.
        "system-requirements": {
            "cuda": str(_driver_cuda(lock)),
            "libc": {"family": "glibc", "version": str(lock.glibc)},
        },
        "activation": {"env": variables},
        "dependencies": {
            package.name: {"version": f"=={package.version}", "build": package.build, "sha256": package.sha256}
            for package in lock.managed_by("conda")
        },
        "pypi-dependencies": {package.name: _wheel(package) for package in wheels},
    }
    notes = ["This file cannot hold the hashes of PyPI's wheels, only their versions."] * bool(wheels)
    if command := left_to_pip(lock):
        notes.append(f"This file cannot hold wheels that need --no-deps. Add them with: pixi run {command}")
    notes += [*without_steps(lock), *local_files(lock)]
    usage = f"Install with `pixi install`. On a machine without a GPU, set CONDA_OVERRIDE_CUDA={lock.cuda} first."
    return Export(comments([headline(lock), usage, *notes]) + tomli_w.dumps(document), tuple(notes))
