"""A Dockerfile and an Apptainer definition. Both run setup.sh on a plain base image."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.export.formats.requirements import from_git
from gpuenv.export.rendering import Export, headline, local_packages, require_linux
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
IGNORE_NAME = ".dockerignore"
_LEFT_OUT = (".git", ".gpuenv", ".venv", "__pycache__", "*.sif", ".env", ".netrc", ".pypirc")
"""What an image does not take from a project's folder: its history, environments, earlier images and passwords."""
_CACHE = f"{ROOT}/cache"
_CA_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_AS_UNIX_TEXT = r"sed 's/^\xef\xbb\xbf//; s/\r$//'"
# Some Kubernetes services mount the driver under /usr/local/nvidia, and leave it to the image to look there.
_DOCKER_FOLDERS = {
    "PATH": "/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
}


def _system_packages(lock: Lock) -> list[str]:
    names = "bzip2 ca-certificates curl" + " git" * bool(from_git(lock))
    install = f"apt-get install --yes --no-install-recommends {names}"
    return ["apt-get update", install, "apt-get clean", "rm -rf /var/lib/apt/lists"]


def _image(lock: Lock) -> str:
    require_linux(lock, "A container image")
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
    """Return the command that copies a folder below `start`, for any user to read."""
    # printf makes the path, so that it cannot start a section or a {{ variable }}. The dot keeps a last newline.
    folder = f'''{start}/"$(printf './{octal_escaped(path)}/.')"'''
    options = shlex.join([*(f"--exclude={name}" for name in _LEFT_OUT), "--mode=a+rX"])
    return f"mkdir -p {to} && tar -C {folder} {options} -cf - . | tar -C {to} --no-same-owner -xpf -"


def render_dockerignore(lock: Lock) -> Export | None:
    """Return the file that keeps Docker from reading gigabytes that the image does not take, if it takes any folder."""
    takes_folders = any(not is_url(source.location) for source in lock.all_builds)
    return Export("".join(f"**/{name}\n" for name in _LEFT_OUT)) if takes_folders else None


def _driver_variables(lock: Lock) -> dict[str, str]:
    """Return the variables that ask NVIDIA's container runtime for the GPUs and a driver that will do."""
    driver = lowest_driver_of_any_gpu(lock)
    cuda = driver.cuda or lock.cuda
    variables = {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        # A comma is AND. The CUDA is that of the lowest driver, since the lock's own would refuse drivers that run it.
        "NVIDIA_REQUIRE_CUDA": f"cuda>={cuda},driver>={driver}" if cuda else f"driver>={driver}",
    }
    # A space is OR. On these branches cuda-compat stands in for the driver.
    for branch in lock.cuda_compat.older_branches if lock.cuda_compat else ():
        variables["NVIDIA_REQUIRE_CUDA"] += f" driver>={branch},driver<{branch + 1}"
    return variables


def _variables(lock: Lock) -> dict[str, str]:
    """Return the variables for a command that skips the entry point, as in Kubernetes and `apptainer exec`."""
    variables = (_driver_variables(lock) if lock.for_gpu else {}) | {"PATH": f"{PREFIX}/bin"}
    fixed = fixed_variables(PREFIX if lock.find("cuda-nvcc") else None, arch_list_for(lock, lock.targets))
    variables |= {name: value for name, value in fixed.items() if value}
    if lock.find(f"gxx_{lock.platform}"):
        variables |= {"CC": f"{PREFIX}/bin/cc", "CXX": f"{PREFIX}/bin/c++"}
    return variables | link_variables(Path(PREFIX), (build.framework for build in lock.builds))


def _docker_variables(lock: Lock) -> dict[str, str]:
    # torch asks getpass for the user's name, which fails for a uid that /etc/passwd lacks unless a variable has one.
    variables = _variables(lock) | {"USERNAME": "user"}
    for name, folders in _DOCKER_FOLDERS.items():
        variables[name] = ":".join(filter(None, [variables.get(name), folders]))
    return variables


def _apptainer_exports(lock: Lock) -> list[str]:
    """Return the commands that set the variables. A list keeps what the host and `--nv` have put in it."""
    rest = {name: earlier_value(name) for name in LIST_SEPARATORS}
    return [f'export {name}="{value}{rest.get(name, "")}"' for name, value in _variables(lock).items()]


def _with_mirrors(secrets: str) -> str:
    return f'if [ -f {secrets}/mirrors ]; then set -a; eval "$({_AS_UNIX_TEXT} {secrets}/mirrors)"; set +a; fi'


def _setup(secrets: str, arguments: str) -> list[str]:
    """Return the commands that run setup.sh, and leave nothing but the environment.

    The folder `secrets` is there only during the build. It may have the files `mirrors` and `ca`.
    """
    trusted = f"{_CACHE}/ca.pem"
    trusting = " ".join(f"{name}={trusted}" for name in _CA_VARIABLES)
    both = f"{_AS_UNIX_TEXT} /etc/ssl/certs/ca-certificates.crt {secrets}/ca"
    not_pem = "The file given as ca has no certificate in PEM form. Convert it with: openssl x509 -inform der -in FILE"
    return [
        f"if [ -f {secrets}/ca ] && ! grep -q 'BEGIN CERT' {secrets}/ca; then echo '{not_pem}' >&2; exit 2; fi",
        f"mkdir {_CACHE}",
        # A failed build takes its files with it, so the logs are shown. After a success there are none.
        f"trap 'tail -v -n 40 {_CACHE}/built/*/build.log 2>/dev/null || true' EXIT",
        f"export HOME={_CACHE} TMPDIR={_CACHE} GPUENV_CACHE_DIR={_CACHE} PIP_NO_CACHE_DIR=1",
        f"if [ -f {secrets}/ca ]; then {both} >{trusted}; export {trusting}; fi",
        _with_mirrors(secrets),
        f"bash {ROOT}/{SCRIPT_NAME} -p {PREFIX} --ignore-gpu --frozen{arguments}",
        f"rm -rf {_CACHE}",
        # A change of mode copies a file into this layer, so only those are touched that some user could not use.
        rf"find {ROOT} ! -type l \( ! -perm -o=r -o -perm -u=x ! -perm -o=x \) -exec chmod a+rX {{}} +",
    ]


def _check_script(lock: Lock, folder: Path) -> list[str]:
    script, stale = f"{ROOT}/{SCRIPT_NAME}", f"{SCRIPT_NAME} is from another lock. Export this file again."
    check = f"if ! grep -q '{lock_mark(lock, folder)}' {script}; then echo '{stale}' >&2; exit 2; fi"
    return [check, f"chmod a+rx {script}"]


def _without_secrets(secrets: str) -> str:
    """Return the command that deletes copies of the build's secrets, which people often keep beside their code."""
    delete = rf'find {SOURCES} -type f -size "$(wc -c <$file)c" -exec cmp -s $file {{}} \; -delete'
    return f"for file in {secrets}/mirrors {secrets}/ca; do if [ -s $file ]; then {delete}; fi; done"


def _build_from(folders: dict[str, str]) -> str:
    return "".join(f" --build-from {name}={SOURCES}/{name}" for name in folders)


def _container_file(lock: Lock, folders: dict[str, str], build: str, verify: str, body: str) -> Export:
    """Put the comments before the body. `build` and `verify` are the commands to show in them."""
    notes = [f"This file installs the lock through {SCRIPT_NAME}, which must be beside it."]
    notes += [f"The source of {name} is taken from `{path}`." for name, path in folders.items()]
    origin = headline(lock) + " The image has no driver: the host lends its own." * lock.for_gpu
    return Export(comments([origin, *notes, f"Build:  {build}", f"Verify: {verify} {VERIFY}"]) + body, tuple(notes))


def _run(commands: list[str], *flags: str) -> str:
    return "RUN " + "".join(f"{flag} \\\n    " for flag in flags) + " \\\n    && ".join(commands)


def render_dockerfile(lock: Lock, folder: Path) -> Export:
    folders = _folders(lock, folder)
    if outside := [name for name, path in folders.items() if Path(path).parts[:1] == ("..",)]:
        raise InputError(f"Docker cannot reach the source of {outside[0]}. Put the Dockerfile in a folder above it.")
    base = f"FROM --platform=linux/{'amd64' if lock.platform == 'linux-64' else 'arm64'} {_image(lock)}"
    secrets, flags = "/run/secrets", ("--mount=type=secret,id=mirrors", "--mount=type=secret,id=ca")
    # A stage of its own picks out the folders, so that no path has to survive Docker's quoting. It copies the context,
    # because buildah's cache does not notice a change in one that is mounted.
    copies = [_copy(path, f"{SOURCES}/{name}", "/mnt/context") for name, path in folders.items()]
    picking = [f"{base} AS sources", "COPY . /mnt/context", _run([*copies, _without_secrets(secrets)], *flags)]
    code = [
        f"# A change of code builds only from here on.\nCOPY --from=sources {SOURCES} {SOURCES}",
        _run(_setup(secrets, f" --only-folders{_build_from(folders)}"), *flags),
    ]
    # A user whom the image does not know has no home, and Triton and torch's compiler write their caches there.
    entry = ["bash", "-c", f'[ -w "$HOME" ] || export HOME=/tmp; source {PREFIX}/activate.sh && exec "$@"', "--"]
    instructions = [
        *picking * bool(folders),
        base,
        _run([_with_mirrors(secrets), *_system_packages(lock)], flags[0]),
        f"COPY {SCRIPT_NAME} {ROOT}/{SCRIPT_NAME}",
        _run([*_check_script(lock, folder), *_setup(secrets, " --no-folders" * bool(folders))], *flags),
        *code * bool(folders),
        "ENV " + " \\\n    ".join(f'{name}="{value}"' for name, value in _docker_variables(lock).items()),
        f'ENTRYPOINT {json.dumps(entry)}\nCMD ["python"]',
    ]
    body = "\n\n".join(instructions) + "\n"
    return _container_file(
        lock, folders, "docker build -t IMAGE .", f"docker run --rm{' --gpus all' * lock.for_gpu} IMAGE", body
    )


def render_apptainer(lock: Lock, folder: Path) -> Export:
    folders = _folders(lock, folder)
    own = {each.name for each in lock.editables}
    sections = {
        "setup": [_copy(path, f'"$APPTAINER_ROOTFS{SOURCES}/{name}"') for name, path in folders.items()],
        "files": [f"{SCRIPT_NAME} {ROOT}/{SCRIPT_NAME}"],
        "post": [
            # Apptainer traces each command, which would print the mirrors' passwords.
            "set -e +x",
            _with_mirrors("/mnt"),
            *_system_packages(lock),
            # Without root, Apptainer preloads fakeroot. Only apt needs it, and builds fail with it.
            "unset LD_PRELOAD",
            *[_without_secrets("/mnt")] * bool(folders),
            *_check_script(lock, folder),
            *_setup("/mnt", _build_from(folders)),
            *(f"rm -rf {SOURCES}/{name}" for name in folders if name not in own),
            *[f"rmdir {SOURCES}"] * bool(folders and not own),
        ],
        "environment": _apptainer_exports(lock),
        "runscript": [f'exec bash -c \'source {PREFIX}/activate.sh && exec "${{@:-python}}"\' -- "$@"'],
    }
    body = f"Bootstrap: docker\nFrom: {_image(lock)}\n" + "".join(
        f"\n%{name}\n" + "".join(f"    {line}\n" for line in lines) for name, lines in sections.items() if lines
    )
    return _container_file(
        lock, folders, "apptainer build IMAGE.sif FILE", f"apptainer run{' --nv' * lock.for_gpu} IMAGE.sif", body
    )
