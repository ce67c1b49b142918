"""What data/families.toml says of the packages that go by several names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from gpuenv.model.release import Release
from gpuenv.tables import settings

_WITH_CUDA = re.compile(r"(?P<plain>.+)-cu(?:da)?(?P<major>1\d|[89])[\dx]?")


@cache
def families() -> dict[str, dict[Release, str]]:
    """Return the members of each family by their CUDA, under the family's plain name."""
    data = settings("families")
    by_major = {name: {Release(n, 0): f"{name}-cu{n}" for n in majors} for name, majors in data["by_major"].items()}
    listed = {name: {Release.parse(cuda): each[cuda] for cuda in each} for name, each in data["members"].items()}
    return by_major | listed


def members_for(plain: str, cudas: Iterable[Release]) -> list[str]:
    """Return the members of a family that suit any of some CUDA releases, in their order and then newest first."""
    members = sorted(families()[plain].items(), reverse=True)
    return [name for cuda in cudas for since, name in members if since.major == cuda.major and since <= cuda]


def has_other_members(name: str) -> bool:
    """Return whether a package is a member of a family, or a family's plain name that is a GPU build itself."""
    return name in families().get(plain_name(name), {}).values() or name in settings("families")["real"]


def plain_name(name: str) -> str:
    """Return a name without the CUDA that is in it, if any: cupy for cupy-cuda12x."""
    return found["plain"] if (found := _WITH_CUDA.fullmatch(name)) else name


def cuda_major(name: str) -> int | None:
    """Return the CUDA major release that is in a name, if any."""
    return int(found["major"]) if (found := _WITH_CUDA.fullmatch(name)) else None


def is_nvidia_without_family(name: str) -> bool:
    """Return whether a name is NVIDIA's and of no family, so that each CUDA numbers its wheels on its own.

    That holds of more than CUDA's own libraries and tools, which `rules.nvidia.is_part_of_cuda` tells.
    """
    return name.startswith("nvidia-") and plain_name(name) not in families()


def may_have_relatives(name: str) -> bool:
    """Return whether a package can be on either side of `stands_in`, which few are."""
    table = settings("families")["stands_in"]
    is_listed = name in families() or name in table or any(name in others for others in table.values())
    return is_listed or is_nvidia_without_family(name) or plain_name(name) != name


def stands_in(name: str, other: str) -> bool:
    """Return whether a package writes the files of another, and does for it."""
    data, plain = settings("families"), plain_name(name)
    if name == other:
        return False
    if is_nvidia_without_family(name):
        return plain == plain_name(other) and plain.removeprefix("nvidia-") in data["nvidia"]["same_path"]
    # Of a pair such as nixl and nixl-cu12, the first is often a thin wheel that loads the second.
    is_known = plain in families() or plain in data["stands_in"]
    is_sibling = plain != name and plain == plain_name(other) and is_known
    return is_sibling or other in data["stands_in"].get(plain, ())
