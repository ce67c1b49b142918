"""Wheel tags, for a machine that need not be this one."""

from collections.abc import Iterable
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags, mac_platforms

from gpuenv.model.machine.target import MAC, OLDEST_MACOS
from gpuenv.model.release import Release

MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64", MAC: "arm64"}
_LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def marker_environment(python: Release, platform: str) -> dict[str, str]:
    """Return the values of the markers on such a machine. conda supplies a late patch release of CPython."""
    return {
        "python_version": str(python),
        "python_full_version": f"{python}.99",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": MACHINES[platform],
        "platform_system": "Darwin" if platform == MAC else "Linux",
        "sys_platform": "darwin" if platform == MAC else "linux",
        "os_name": "posix",
    }


def platform_of(tag: Tag) -> str | None:
    if tag.platform.startswith(("manylinux", "linux")):
        return next((subdir for subdir, machine in MACHINES.items() if tag.platform.endswith(machine)), None)
    return MAC if tag.platform.startswith("macosx") and tag.platform.endswith(("arm64", "universal2")) else None


def glibc_floor(tags: Iterable[Tag]) -> Release | None:
    """Return the lowest glibc that a wheel with these tags accepts."""
    words = [tag.platform.split("_") for tag in tags if tag.platform.startswith("manylinux")]
    minors = [_LEGACY[parts[0]] if parts[0] in _LEGACY else int(parts[2]) for parts in words]
    return Release(2, min(minors)) if minors else None


@cache
def tag_ranks(python: Release, platform: str, glibc: Release) -> dict[Tag, int]:
    """Return the tags that such a machine accepts, each with its rank. Rank 0 is the most specific."""
    legacy = {minor: name for name, minor in _LEGACY.items()}
    names = [
        name for minor in range(glibc.minor, 4, -1) for name in (f"manylinux_2_{minor}", legacy.get(minor)) if name
    ]
    platforms = [f"{name}_{MACHINES[platform]}" for name in (*names, "linux")]
    platforms = list(mac_platforms(OLDEST_MACOS, MACHINES[MAC])) if platform == MAC else platforms
    interpreter = f"cp{python.tag}"
    abi = interpreter + ("m" if python < (3, 8) else "")
    tags = [*cpython_tags(python, [abi], platforms), *compatible_tags(python, interpreter, platforms)]
    return {tag: rank for rank, tag in reversed(list(enumerate(tags)))}
