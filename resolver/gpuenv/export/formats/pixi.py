"""pixi.toml, with every package pinned. pixi writes its own lock from it."""

import tomli_w

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.formats.environment import channel_names, no_deps_command
from gpuenv.export.formats.pylock import git_table
from gpuenv.export.rendering import Export, cuda_to_assume, package_list
from gpuenv.export.setup_script.gpu_rules import lowest_driver_of_any_gpu
from gpuenv.export.text import plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import MAC, OLDEST_MACOS
from gpuenv.model.package import Package
from gpuenv.packages.torch.architectures import arch_list_for


def _wheel(package: Package) -> object:
    if package.is_git:
        return git_table(package, "git", "rev")
    if is_pypi_file(package.url):
        return f"=={package.version}"
    return {"url": f"{plain_url(package.url)}#sha256={package.sha256}"}


def _system_requirements(lock: Lock) -> dict[str, object]:
    """Return pixi's table. It holds `cuda` against the driver, so that is the lowest driver's and not the lock's."""
    if lock.platform == MAC:
        return {"macos": str(OLDEST_MACOS)}
    requirements: dict[str, object] = {}
    if cuda := cuda_to_assume(lock):
        requirements["cuda"] = str(max([lowest_driver_of_any_gpu(lock).cuda or cuda, *lock.cuda_floors]))
    return requirements | {"libc": {"family": "glibc", "version": str(lock.glibc)}}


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
        "system-requirements": _system_requirements(lock),
        "activation": {"env": variables},
        "dependencies": {
            package.name: {"version": f"=={package.version}", "build": package.build, "sha256": package.sha256}
            for package in lock.managed_by("conda")
        },
        "pypi-dependencies": {package.name: _wheel(package) for package in wheels},
    }
    notes = ["This file cannot hold the hashes of PyPI's wheels, only their versions."] * bool(wheels)
    if command := no_deps_command(lock):
        notes.append(f"This file cannot hold wheels that need --no-deps. Add them with: pixi run {command}")
    usage = "Install with `pixi install`."
    if cuda := cuda_to_assume(lock):
        usage += f" On a machine without a GPU, set CONDA_OVERRIDE_CUDA={cuda} first."
    return package_list(lock, usage, notes, tomli_w.dumps(document))
