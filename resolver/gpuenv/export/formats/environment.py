"""environment.yml, for people and for `conda env create`."""

import shlex

from gpuenv.backends.conda.config import default_alias
from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.export.formats.requirements import git_requirement
from gpuenv.export.rendering import Export, cuda_to_assume, headline, notes_on_steps
from gpuenv.export.text import comments, plain_url
from gpuenv.host.machine_nvcc import nvcc_need
from gpuenv.lock.file import dump_yaml
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package
from gpuenv.packages.torch.architectures import arch_list_for
from gpuenv.rules.declared import conda_variant, lacks_cuda


def _conda_line(package: Package) -> str:
    line = f"{package.name}={package.version}"
    return f"{line}={package.build}" if conda_variant(package.build) or lacks_cuda(package.build) else line


def _pip_line(package: Package) -> str:
    if package.is_git:
        return git_requirement(package)
    if is_pypi_file(package.url):
        return f"{package.name}=={package.version}"
    return f"{package.name} @ {plain_url(package.url)}#sha256={package.sha256}"


def channel_names(lock: Lock) -> list[str]:
    """Return the channels, by name where they have one, so that the reader's mirrors apply."""
    return [plain_url(url.removeprefix(f"{default_alias()}/")) for url in lock.channels]


def no_deps_command(lock: Lock) -> str:
    """Return the command for the wheels that no file can list, since a solver would fetch too much for them."""
    lines = [_pip_line(package) for package in lock.managed_by("pip") if package.name in lock.platforms[0].no_deps]
    return f"pip install --no-deps {shlex.join(lines)}" if lines else ""


def _left_undone(lock: Lock) -> str | None:
    """Return what another installer leaves undone, as words that follow "cannot"."""
    if lock.all_builds:
        return f"build {', '.join(map(str, lock.all_builds))}"
    if lock.cuda_compat:
        return f"put {lock.cuda_compat} on the loader's path where the driver is too old"
    if late := [build.framework for build in lock.builds if build.framework != "torch" and build.is_wheel]:
        return f"show {late[0]} where its CUDA libraries and ptxas are"
    in_wheels = any(package.name.startswith("nvidia-cusparse") for package in lock.managed_by("pip"))
    if (lock.nvcc or lock.machine_nvcc) and in_wheels:
        return "show compilers the headers of cuSPARSE and cuSOLVER, which most torch extensions include"
    return None


def render_environment(lock: Lock) -> str:
    conda, wheels = lock.managed_by("conda"), lock.managed_by("pip")
    dependencies: list[object] = [_conda_line(package) for package in conda if package.name in lock.platforms[0].chosen]
    if pip := [_pip_line(package) for package in wheels if package.name not in lock.platforms[0].no_deps]:
        dependencies.append({"pip": pip})
    variables = {"TORCH_CUDA_ARCH_LIST": archs} if (archs := arch_list_for(lock, lock.targets)) else {}
    if lock.nvcc:
        # Values here are literal. With this one empty, torch takes the environment's nvcc from PATH.
        # CUDA_PATH must stay unset: torch would take an empty one for the toolkit's folder.
        variables["CUDA_HOME"] = ""
    document = {
        "name": "gpuenv",
        # `nodefaults` is left out because conda 26.7 takes it for a channel and fails.
        "channels": channel_names(lock),
        "dependencies": dependencies,
        **({"variables": variables} if variables else {}),
    }
    head = [f"{headline(lock)} conda-lock.yml has the exact files."]
    for part in lock.parts[1:]:
        head.append(f"For {part.label}, use: gpuenv export environment {' '.join(part.cpu_targets[0].flag)}")
    if (cuda := cuda_to_assume(lock)) and any("__cuda" in package.dependencies for package in conda):
        head.append(f"On a machine without a GPU, set CONDA_OVERRIDE_CUDA={cuda} before `conda env create`.")
    if command := no_deps_command(lock):
        head.append("pip would replace or double conda's packages for the sake of these, so add them afterwards:")
        head.append(f"  {command}")
    if unfinished := _left_undone(lock):
        head.append(f"This file cannot {unfinished}. In the environment made from it, this finishes the job:")
        head.append('  gpuenv install --builds-only -p "$CONDA_PREFIX"')
    head += filter(None, [nvcc_need(lock)])
    return comments(head) + dump_yaml(document)


def export_environment(lock: Lock) -> Export:
    notes = [
        "This file cannot hold hashes, and leaves the conda packages that gpuenv did not choose to conda's solver."
    ]
    if command := no_deps_command(lock):
        notes.append(f"This file cannot hold wheels that need --no-deps. Add them with: {command}")
    return Export(render_environment(lock), (*notes, *notes_on_steps(lock)))
