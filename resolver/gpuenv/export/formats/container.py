"""A Dockerfile and an Apptainer definition. Both run setup.sh on a plain base image."""

from __future__ import annotations

import json
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.export.formats.requirements import from_git
from gpuenv.export.rendering import Export, headline, local_packages
from gpuenv.export.setup_script.gpu_rules import lowest_driver_of_any_gpu
from gpuenv.export.setup_script.script import SCRIPT_NAME, lock_mark, relative_location
from gpuenv.export.text import comments, octal_escaped
from gpuenv.host.machine_nvcc import nvcc_need
from gpuenv.lock.lock import Lock
from gpuenv.model.release import Release
from gpuenv.model.urls import is_url
from gpuenv.packages.torch.architectures import arch_list_for
from gpuenv.runtime.setup.activation import LIST_SEPARATORS, earlier_value, fixed_variables
from gpuenv.runtime.setup.loader import link_variables
from gpuenv.tables import settings

ROOT = "/opt/gpuenv"
PREFIX = f"{ROOT}/env"
SOURCES = f"{ROOT}/sources"
"""Where an image keeps the project's own packages, which are imported from their folders."""
VERIFY = f"{ROOT}/{SCRIPT_NAME} -p {PREFIX} --verify"
# Some Kubernetes services mount the driver under /usr/local/nvidia, and leave it to the image to look there.
_DOCKER_FOLDERS = {
    "PATH": "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
}


def _system_packages(lock: Lock) -> list[str]:
    names = "bzip2 ca-certificates curl" + " git" * bool(from_git(lock))
    return ["apt-get update", f"apt-get install --yes --no-install-recommends {names}", "rm -rf /var/lib/apt/lists"]


def _image(lock: Lock) -> str:
    if need := nvcc_need(lock):
        raise InputError(f"{need} The image would have none.\nSolve again with --channel nvidia, which locks an nvcc.")
    for image in settings("export")["images"]:
        if Release.parse(image["glibc"]) >= lock.glibc:
            return str(image["name"])
    raise InputError(f"gpuenv knows no base image with glibc {lock.glibc}. Solve again with a lower --glibc.")


def _folders(lock: Lock, folder: Path) -> dict[str, str]:
    """Return the source builds that are not downloaded, with their paths from the container file."""
    if local := local_packages(lock):
        raise InputError(f"An image cannot take {local[0]} from a folder of this machine. Serve it over HTTP.")
    sources = (source for source in lock.all_builds if not is_url(source.location))
    return {source.name: relative_location(source, folder) for source in sources}


def _copy(path: str, to: str, start: str = ".") -> str:
    """Return the command that copies a folder below `start`, without its history and environments."""
    # printf makes the path, so that it cannot start a section or a {{ variable }}. The dot keeps a last newline.
    folder = f'''{start}/"$(printf './{octal_escaped(path)}/.')"'''
    return f"mkdir -p {to} && tar -C {folder} --exclude=.git --exclude=.gpuenv -cf - . | tar -C {to} -xf -"


def _variables(lock: Lock) -> dict[str, str]:
    """Return the variables for a command that skips the entry point, as in Kubernetes and `apptainer exec`."""
    driver = lowest_driver_of_any_gpu(lock)
    cuda = driver.cuda or lock.cuda
    variables = {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        # A comma is AND. The CUDA is that of the lowest driver, since the lock's own would refuse drivers that run it.
        "NVIDIA_REQUIRE_CUDA": f"cuda>={cuda},driver>={driver}" if cuda else f"driver>={driver}",
        "PATH": f"{PREFIX}/bin",
    }
    # A space is OR. On these branches cuda-compat stands in for the driver.
    for branch in lock.cuda_compat.older_branches if lock.cuda_compat else ():
        variables["NVIDIA_REQUIRE_CUDA"] += f" driver>={branch},driver<{branch + 1}"
    fixed = fixed_variables(PREFIX if lock.find("cuda-nvcc") else None, arch_list_for(lock, lock.targets))
    variables |= {name: value for name, value in fixed.items() if value}
    if lock.find(f"gxx_{lock.platform}"):
        variables |= {"CC": f"{PREFIX}/bin/cc", "CXX": f"{PREFIX}/bin/c++"}
    return variables | link_variables(Path(PREFIX), (build.framework for build in lock.builds))


def _docker_variables(lock: Lock) -> dict[str, str]:
    variables = _variables(lock)
    for name, folders in _DOCKER_FOLDERS.items():
        variables[name] = ":".join(filter(None, [variables.get(name), folders]))
    return variables


def _apptainer_exports(lock: Lock) -> list[str]:
    """Return the commands that set the variables. A list keeps what the host and `--nv` have put in it."""
    rest = {name: earlier_value(name) for name in LIST_SEPARATORS}
    return [f'export {name}="{value}{rest.get(name, "")}"' for name, value in _variables(lock).items()]


def _install(lock: Lock, folder: Path, mirrors: str, script: str, arguments: str = "") -> list[str]:
    """Return the commands that install the lock. The file `mirrors` is there only during the build."""
    stale = f"{SCRIPT_NAME} is from another lock. Export this file again."
    return [
        f"if ! grep -q '{lock_mark(lock, folder)}' {script}; then echo '{stale}' >&2; exit 2; fi",
        f"if [ -f {mirrors} ]; then set -a; . {mirrors}; set +a; fi",
        f"GPUENV_CACHE_DIR={ROOT}/cache PIP_NO_CACHE_DIR=1 bash {script} -p {PREFIX} --ignore-gpu --frozen{arguments}",
        f"chmod a+rx {ROOT}/{SCRIPT_NAME}",
        f"rm -rf {ROOT}/cache",
    ]


def _container_file(lock: Lock, folders: dict[str, str], build: str, verify: str, body: str) -> Export:
    """Put the comments before the body. `build` and `verify` are the commands to show in them."""
    notes = [f"This file installs the lock through {SCRIPT_NAME}, which must be beside it."]
    notes += [f"The source of {name} is taken from {path}." for name, path in folders.items()]
    origin = f"{headline(lock)} The image has no driver: the host lends its own."
    return Export(comments([origin, *notes, f"Build:  {build}", f"Verify: {verify} {VERIFY}"]) + body, tuple(notes))


def _run(commands: list[str], *flags: str) -> str:
    return "RUN " + "".join(f"{flag} \\\n    " for flag in flags) + " \\\n    && ".join(commands)


def render_dockerfile(lock: Lock, folder: Path) -> Export:
    folders = _folders(lock, folder)
    if outside := [name for name, path in folders.items() if Path(path).parts[:1] == ("..",)]:
        raise InputError(f"Docker cannot reach the source of {outside[0]}. Put the Dockerfile in a folder above it.")
    # With the context mounted, the script finds the folders itself, and no path has to survive Docker's quoting.
    flags = ["--mount=type=secret,id=mirrors", *["--mount=type=bind,target=/mnt/context"] * bool(folders)]
    script = f"{'/mnt/context' if folders else ROOT}/{SCRIPT_NAME}"
    own = [each.name for each in lock.editables]
    copies = [_copy(folders[name], f"{SOURCES}/{name}", "/mnt/context") for name in own]
    arguments = "".join(f" --build-from {name}={SOURCES}/{name}" for name in own)
    entry = ["bash", "-c", f'source {PREFIX}/activate.sh && exec "$@"', "--"]
    instructions = [
        f"FROM --platform=linux/{'amd64' if lock.platform == 'linux-64' else 'arm64'} {_image(lock)}",
        _run(_system_packages(lock)),
        f"COPY {SCRIPT_NAME} {ROOT}/{SCRIPT_NAME}",
        _run([*copies, *_install(lock, folder, "/run/secrets/mirrors", script, arguments)], *flags),
        "ENV " + " \\\n    ".join(f'{name}="{value}"' for name, value in _docker_variables(lock).items()),
        f'ENTRYPOINT {json.dumps(entry)}\nCMD ["python"]',
    ]
    body = "\n\n".join(instructions) + "\n"
    return _container_file(lock, folders, "docker build -t IMAGE .", "docker run --rm --gpus all IMAGE", body)


def render_apptainer(lock: Lock, folder: Path) -> Export:
    folders = _folders(lock, folder)
    arguments = "".join(f" --build-from {name}={SOURCES}/{name}" for name in folders)
    own = {each.name for each in lock.editables}
    sections = {
        "setup": [_copy(path, f'"$APPTAINER_ROOTFS{SOURCES}/{name}"') for name, path in folders.items()],
        "files": [f"{SCRIPT_NAME} {ROOT}/{SCRIPT_NAME}"],
        "post": [
            "set -e",
            *_system_packages(lock),
            *_install(lock, folder, "/mnt/mirrors", f"{ROOT}/{SCRIPT_NAME}", arguments),
            *(f"rm -rf {SOURCES}/{name}" for name in folders if name not in own),
            *[f"rmdir {SOURCES}"] * bool(folders and not own),
        ],
        "environment": _apptainer_exports(lock),
        "runscript": [f'exec bash -c \'source {PREFIX}/activate.sh && exec "${{@:-python}}"\' -- "$@"'],
    }
    body = f"Bootstrap: docker\nFrom: {_image(lock)}\n" + "".join(
        f"\n%{name}\n" + "".join(f"    {line}\n" for line in lines) for name, lines in sections.items() if lines
    )
    return _container_file(lock, folders, "apptainer build IMAGE.sif FILE", "apptainer run --nv IMAGE.sif", body)
