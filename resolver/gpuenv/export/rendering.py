"""What a renderer returns, and the words in which every one says what it cannot hold."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.host.machine_nvcc import nvcc_need
from gpuenv.lock.lock import Lock
from gpuenv.runtime.url_tokens import MASK, is_masked

FINISH = "gpuenv install --builds-only -p PREFIX"


@dataclass(frozen=True)
class Export:
    text: str
    notes: tuple[str, ...] = ()
    """Which parts of the lock the file cannot hold, and what to do about it."""


def headline(lock: Lock) -> str:
    gpus = ", ".join(dict.fromkeys(target.capability.sm for target in lock.targets))
    return f"For {gpus} on {lock.platform}, with driver {lock.driver} or newer."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def without_conda(lock: Lock) -> list[str]:
    main = [f"Python {lock.python}", *(str(build) for build in lock.builds if not build.is_wheel)]
    main += ["the CUDA libraries"] * bool(lock.find("cudatoolkit")) + ["nvcc"] * bool(lock.nvcc)
    packages = counted(len(lock.managed_by("conda")), "conda package")
    return [f"This file cannot hold the lock's {packages}, with {', '.join(main)}. `gpuenv export explicit` has them."]


def without_wheels(lock: Lock) -> list[str]:
    wheels = lock.managed_by("pip")
    main = "".join(f", with {build}" for build in lock.builds if build.is_wheel)
    note = f"This file cannot hold the lock's {counted(len(wheels), 'wheel')}{main}."
    return [f"{note} `gpuenv export requirements` has them."] if wheels else []


def without_steps(lock: Lock) -> list[str]:
    """For a file that only lists packages."""
    builds = f"the source build of {', '.join(map(str, lock.source_builds))}, " if lock.source_builds else ""
    return [
        f"This file cannot hold {builds}the activation scripts or the driver check. "
        f"Once all packages are in, `{FINISH}` does those.",
        *filter(None, [nvcc_need(lock)]),
        *[f"This file cannot hold a source's token. Put it in place of each {MASK}."] * has_masked_tokens(lock),
    ]


def local_packages(lock: Lock) -> list[str]:
    return [package.name for package in lock.packages if package.url.startswith(("file:", "git+file:"))]


def local_files(lock: Lock) -> list[str]:
    names = ", ".join(local_packages(lock))
    return [f"This file cannot hold {names}, only the path on the machine that solved the lock."] if names else []


def has_masked_tokens(lock: Lock) -> bool:
    urls = (*(package.url for package in lock.packages), *(source.location for source in lock.source_builds))
    return any(map(is_masked, urls))
