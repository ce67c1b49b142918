"""Choosing the part of a lock to tell of."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuenv.cli.common import completions
from gpuenv.errors import InputError
from gpuenv.wording import listing

if TYPE_CHECKING:
    from gpuenv.lock.lock import Lock

LockOption = Annotated[
    Path | None, Option("--lock", metavar="LOCK", help="A lock, or its folder. Default: the nearest.")
]
NoGpu = Annotated[
    str | None,
    Option(
        "--gpu",
        metavar="none",
        autocompletion=completions.one_of("none"),
        help="Take the lock's part for machines without a GPU.",
    ),
]
PartPlatform = Annotated[
    str | None,
    Option(
        "--platform", metavar="SUBDIR", autocompletion=completions.platforms, help="Take the part for this platform."
    ),
]


def chosen_part(lock: Lock, gpu: str | None, platform: str | None, names: Sequence[str] = ()) -> Lock:
    """Return the first part that fits the flags and has the packages, and name the others on standard error."""
    from gpuenv.host.fleet import is_none

    if gpu is not None and not is_none(gpu):
        raise InputError(f"Here --gpu takes only `none`, not {gpu!r}: all of a lock's GPUs get the same packages.")
    fitting = [part for part in lock.parts if platform in (None, part.platform) and not (gpu and part.for_gpu)]
    if not fitting:
        raise InputError(f"The lock has no such part. It is for {listing([part.label for part in lock.parts])}.")
    fitting = [part for part in fitting if _has_all(part, names)] or fitting
    if others := [f"{part.label} ({_flags(part)})" for part in lock.parts if part.label != fitting[0].label]:
        print(f"This is the lock's part for {fitting[0].label}. It also has {listing(others)}.", file=sys.stderr)
    return fitting[0]


def part_json(part: Lock, lock: Lock) -> dict[str, object]:
    def keys(each: Lock) -> dict[str, object]:
        return {"platform": each.platform, "for_gpu": each.for_gpu}

    return {"part": keys(part), "parts": list(map(keys, lock.parts))}


def _has_all(part: Lock, names: Sequence[str]) -> bool:
    from gpuenv.lock.graph import Graph

    with suppress(InputError):
        return all(map(Graph(part).meant_by, names))
    return False


def _flags(part: Lock) -> str:
    return (
        "the default"
        if part.for_gpu
        else "--gpu none " * part.platform.startswith("linux") + f"--platform {part.platform}"
    )
