"""The GPU facts that come with gpuenv, so that the usual solve downloads no wheel.

scripts/refresh_packages.py writes them. Each line of data/packages/NAME.jsonl has one set of facts, with the releases
and the files that it holds for.
"""

from __future__ import annotations

from functools import cache

from gpuenv.model.codec import from_json
from gpuenv.model.gpu_facts import GpuFacts
from gpuenv.tables import records

HASH_DIGITS = 12
"""A file is known by so many digits of its SHA-256. A rebuild under the same name is then never taken for it."""


def is_catalogued(name: str) -> bool:
    return bool(records(f"packages/{name}"))


def catalogued_facts(name: str, sha256: str) -> GpuFacts | None:
    """Return the facts of a wheel, or None if the catalog does not have that file."""
    places = (place for place, line in enumerate(records(f"packages/{name}")) if sha256[:HASH_DIGITS] in line["files"])
    return next((_facts(name, place) for place in places), None)


@cache
def _facts(name: str, place: int) -> GpuFacts:
    return from_json(records(f"packages/{name}")[place]["facts"], GpuFacts)
