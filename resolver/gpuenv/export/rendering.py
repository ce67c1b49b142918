"""What a renderer returns, and the words in which every one says what it cannot hold."""

from __future__ import annotations

from dataclasses import dataclass

from gpuenv.errors import InputError
from gpuenv.export.text import comments
from gpuenv.host.machine_nvcc import nvcc_need
from gpuenv.host.parts import left_out
from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import MAC
from gpuenv.model.release import Release
from gpuenv.runtime.url_tokens import MASK, is_masked
from gpuenv.wording import listing


@dataclass(frozen=True)
class Export:
    text: str
    notes: tuple[str, ...] = ()
    """Which parts of the lock the file cannot hold, and what to do about it."""


def drivers_in_words(lock: Lock) -> str:
    """Return the drivers that run the lock, such as "525.60.13 or newer"."""
    compat = lock.cuda_compat
    older = listing(compat.older_branches, len(compat.branches), "or") if compat else ""
    return f"{lock.driver} or newer" + f", or on a data-centre card {older}, through {compat}" * bool(older)


def headline(lock: Lock) -> str:
    if not lock.for_gpu:
        return " ".join([f"For {lock.label}.", *left_out(lock)])
    gpus = ", ".join(dict.fromkeys(target.capability.sm for target in lock.targets))
    return " ".join([f"For {gpus} on {lock.platform}, with driver {drivers_in_words(lock)}.", *left_unjudged(lock)])


def require_linux(lock: Lock, what: str) -> None:
    if lock.platform == MAC:
        raise InputError(f"{what} is only for Linux. On a Mac, use `gpuenv install`, or export pixi or environment.")


def package_list(lock: Lock, usage: str, notes: list[str], body: str) -> Export:
    """Return a file that only lists packages, with comments on how to install it and on what it cannot hold."""
    notes = [*notes, *notes_on_steps(lock)]
    return Export(comments([headline(lock), usage, *notes]) + body, tuple(notes))


def left_unjudged(lock: Lock) -> list[str]:
    """Return sentences on the packages for which a verdict on the lock does not speak."""
    names, cpu_only = lock.platforms[0].not_judged, lock.platforms[0].cpu_only
    frameworks = {build.framework for build in lock.builds}
    if names is None and (others := [name for name in lock.request.names() if name not in frameworks]):
        return [
            f"The lock is from an earlier gpuenv, which judged only the frameworks. Any GPU code of {listing(others)} "
            "was not judged; `gpuenv solve` adds the facts."
        ]
    unjudged = [f"The GPU code of {listing(names, len(names))} was not judged."] if names else []
    return unjudged + [f"The CPU will do for {listing(cpu_only, len(cpu_only))}."] * bool(cpu_only)


def cuda_to_assume(lock: Lock) -> Release | None:
    """Return the CUDA that conda must be told of on a machine without a GPU, if the lock has a use for one."""
    asks = lock.for_gpu and any("__cuda" in package.dependencies for package in lock.packages)
    return lock.cuda or (max(lock.cuda_floors, default=lock.driver.cuda) if asks else None)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def notes_on_conda(lock: Lock) -> list[str]:
    main = [f"Python {lock.python}", *(str(build) for build in lock.builds if not build.is_wheel)]
    main += ["the CUDA libraries"] * bool(lock.find("cudatoolkit")) + ["nvcc"] * bool(lock.nvcc)
    packages = counted(len(lock.managed_by("conda")), "conda package")
    return [f"This file cannot hold the lock's {packages}, with {', '.join(main)}. `gpuenv export explicit` has them."]


def notes_on_wheels(lock: Lock) -> list[str]:
    wheels = lock.managed_by("pip")
    main = "".join(f", with {build}" for build in lock.builds if build.is_wheel)
    note = f"This file cannot hold the lock's {counted(len(wheels), 'wheel')}{main}."
    return [f"{note} `gpuenv export requirements` has them."] if wheels else []


def notes_on_steps(lock: Lock) -> list[str]:
    """Return notes on what every file that only lists packages leaves undone."""
    builds = f"the source build of {', '.join(map(str, lock.all_builds))}, " if lock.all_builds else ""
    return [
        f"This file cannot hold {builds}the activation scripts or the driver check. "
        "Once all packages are in, `gpuenv install --builds-only -p PREFIX` does those.",
        *filter(None, [nvcc_need(lock)]),
        *[f"This file cannot hold a source's token. Put it in place of each {MASK}."] * has_masked_tokens(lock),
        *notes_on_local_files(lock),
    ]


def local_packages(lock: Lock) -> list[str]:
    return [package.name for package in lock.packages if package.url.startswith(("file:", "git+file:"))]


def notes_on_local_files(lock: Lock) -> list[str]:
    names = ", ".join(local_packages(lock))
    return [f"This file cannot hold {names}, only the path on the machine that solved the lock."] if names else []


def has_masked_tokens(lock: Lock) -> bool:
    urls = (*(package.url for package in lock.packages), *(source.location for source in lock.source_builds))
    return any(map(is_masked, urls))
