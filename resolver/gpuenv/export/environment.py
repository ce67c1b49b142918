"""environment.yml, for people and for `conda env create`."""

import shlex

from gpuenv.compat.requirements import conda_variant
from gpuenv.frameworks.torch.architectures import arch_list_for
from gpuenv.lock.file import dump_yaml
from gpuenv.lock.lock import Lock, Package
from gpuenv.sources.conda_config import default_alias
from gpuenv.sources.pip_config import is_pypi_file


def _conda_line(package: Package) -> str:
    line = f"{package.name}={package.version}"
    return f"{line}={package.build}" if conda_variant(package.build) else line


def _pip_line(package: Package) -> str:
    if is_pypi_file(package.url):
        return f"{package.name}=={package.version}"
    return f"{package.name} @ {package.url}#sha256={package.sha256}"


def render_environment(lock: Lock) -> str:
    conda, wheels = lock.managed_by("conda"), lock.managed_by("pip")
    dependencies: list[object] = [_conda_line(package) for package in conda if package.name in lock.chosen]
    if pip := [_pip_line(package) for package in wheels if package.name not in lock.no_deps]:
        dependencies.append({"pip": pip})
    variables = {"TORCH_CUDA_ARCH_LIST": archs} if (archs := arch_list_for(lock, lock.targets)) else {}
    if lock.nvcc:
        # Values here are literal. With this one empty, torch takes the environment's nvcc from PATH.
        # CUDA_PATH must stay unset: torch would take an empty one for the toolkit's folder.
        variables["CUDA_HOME"] = ""
    document = {
        "name": "gpuenv",
        # `nodefaults` is left out because conda 26.7 takes it for a channel and fails.
        "channels": [url.removeprefix(f"{default_alias()}/") for url in lock.channels],
        "dependencies": dependencies,
        **({"variables": variables} if variables else {}),
    }
    gpus = ", ".join(dict.fromkeys(target.capability.sm for target in lock.targets))
    comments = [
        f"For {gpus} on {lock.platform}, with driver {lock.driver} or newer. conda-lock.yml has the exact files."
    ]
    if any("__cuda" in package.dependencies for package in conda):
        comments.append(f"On a machine without a GPU, set CONDA_OVERRIDE_CUDA={lock.cuda} before `conda env create`.")
    if left_out := [package for package in wheels if package.name in lock.no_deps]:
        comments.append("pip would replace or double conda's packages for the sake of these, so add them afterwards:")
        comments.append(f"  pip install --no-deps {shlex.join(map(_pip_line, left_out))}")
    if lock.source_builds:
        names = ", ".join(map(str, lock.source_builds))
        comments.append(f"This file cannot build {names}. In the environment made from it, this finishes the job:")
    elif late := [build.framework for build in lock.builds if build.framework != "torch" and build.is_wheel]:
        comments.append(f"This file cannot show {late[0]} where its CUDA libraries and ptxas are. Afterwards, run:")
    if lock.source_builds or late:
        comments.append('  gpuenv install --builds-only -p "$CONDA_PREFIX"')
    return "".join(f"# {line}\n" for line in comments) + dump_yaml(document)
