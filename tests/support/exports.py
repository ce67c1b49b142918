"""Running what `gpuenv export` writes."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from gpuenv.backends.conda.config import default_alias
from gpuenv.backends.index.pip_config import is_pypi_file
from tests.support.servers.world import IN_TREE, SDIST_BACKEND

HOSTILE = "a 'b' \"c\" $(touch PWNED) `touch PWNED` ${HOME} {{ x }} \\\n%post\nRUN touch PWNED\né"
"""If any of it is ever run, a file named PWNED appears."""

# What the script may count on, and what conda's own activation scripts and the stand-in driver call.
_PROGRAMS = """bash curl tar bzip2 getconf cat chmod env ln ls mkdir mktemp mv readlink realpath rm rmdir sha256sum
tail timeout uname basename dirname echo tr cut touch sleep sh"""


def bare_path(folder, *more):
    """A folder to be the whole PATH: no Python, conda, compiler, sed or awk. `more` are further programs."""
    folder.mkdir(exist_ok=True)
    for program in (*_PROGRAMS.split(), *more):
        (folder / Path(program).name).symlink_to(shutil.which(program))
    return folder


def smi(driver, *gpus):
    """A stand-in nvidia-smi, for GPUs given as NAME:CAPABILITY. Like the real one, it has no compute_cap before 510."""
    knows = int(driver.split(".")[0]) >= 510
    rows = [
        f"{driver}, {name}, 10240, GPU-{index}abc" + f", {capability}" * knows
        for index, (name, _, capability) in enumerate(gpu.rpartition(":") for gpu in gpus)
    ]
    refusal = 'case "$*" in *compute_cap*) echo \'Field "compute_cap" is not a valid field to query.\'; exit 2;; esac\n'
    return refusal * (not knows) + "cat <<'END'\n" + "\n".join(rows) + "\nEND"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)


def with_functions(script, commands):
    """Run some commands with the script's functions and facts, but not its main."""
    text = Path(script).read_text().removesuffix('main "$@"\n')
    return run("bash", "-s", input=text + commands)


def from_git(folder):
    """Makes a repository with the package `oldie` in a folder of it, and returns the flags that ask for it."""
    (folder / "below").mkdir(parents=True)
    for name, text in {"pyproject.toml": IN_TREE, "backend.py": SDIST_BACKEND}.items():
        (folder / "below" / name).write_text(text)
    for command in ("init", "add .", "-c user.name=A -c user.email=a@localhost commit -m One"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    Path("wanted.txt").write_text(f"torch\noldie @ git+{folder.as_uri()}#subdirectory=below\n")
    return "--from", "wanted.txt", "--project-sources"


def served(lock, world):
    """The lock with the world's URLs, for tools that take a URL as it stands."""

    def moved(url, project=""):
        if is_pypi_file(url):
            return f"{world.url}/simple/{project}/{url.rpartition('/')[2]}"
        return url.replace(default_alias(), f"{world.url}/conda")

    packages = tuple(replace(package, url=moved(package.url, package.name)) for package in lock.packages)
    return replace(lock.with_changes(packages=packages), channels=tuple(map(moved, lock.channels)))


def apptainer_sections(text):
    """As Apptainer splits a definition: at each line whose first word starts with %."""
    header, *parts = re.split(r"^\s*%(\w+).*\n", text, flags=re.MULTILINE)
    assert len(set(parts[::2])) == len(parts[::2])
    return {"header": header, **dict(zip(parts[::2], parts[1::2], strict=True))}
