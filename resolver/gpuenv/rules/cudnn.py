"""Which cuDNN releases support which cards."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from gpuenv.model.machine.capability import Capability
from gpuenv.tables import rows


@dataclass(frozen=True)
class Span:
    """The cuDNN releases from `start` up to, but not including, `end`."""

    start: Version
    end: Version | None


@dataclass(frozen=True)
class _Entry:
    span: Span
    lowest: Capability
    highest: Capability | None

    def supports(self, gpu: Capability) -> bool:
        return self.lowest <= gpu and (self.highest is None or gpu <= self.highest)


@cache
def _entries(cuda_major: int) -> list[_Entry]:
    """Return a CUDA major's table. Its first entry covers earlier cuDNNs, and the newest table later CUDAs."""
    major = min(cuda_major, max(int(row["cuda"]) for row in rows("cudnn")))
    table = [row for row in rows("cudnn") if int(row["cuda"]) == major]
    bounds = [Version("0"), *(Version(row["from"]) for row in table[1:]), None]
    return [
        _Entry(
            Span(start or Version("0"), end),
            Capability.parse(row["lowest"]),
            Capability.parse(row["highest"]) if row["highest"] else None,
        )
        for row, start, end in zip(table, bounds, bounds[1:], strict=False)
    ]


def usable(cuda_major: int, gpus: Collection[Capability], version: Version | None, *, or_later: bool) -> Span | None:
    """Return the cuDNN releases that support every GPU, or None if none does.

    The candidates are `version`, with `or_later` the rest of its major too, or all if there is no version.
    """
    entries = _entries(cuda_major)
    if not entries:
        return Span(version or Version("0"), None)
    if version:
        entries = [entry for entry in entries if entry.span.end is None or version < entry.span.end]
        last = Version(f"{version.major}.9999") if or_later else version
        entries = [entry for entry in entries if entry.span.start <= last]
    good = [entry.span for entry in entries if all(map(entry.supports, gpus))]
    return Span(max(good[0].start, version or good[0].start), good[-1].end) if good else None
