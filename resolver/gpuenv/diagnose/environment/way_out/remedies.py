"""What a new environment must do differently, in order not to have the same faults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuenv.install.installed.packages import InstalledPackage


@dataclass(frozen=True)
class Mismatch:
    """A package that fails beside the installed release of another, though its metadata allows that."""

    user: InstalledPackage
    provider: str
    bound: str | None = None
    """The provider's releases that will do, such as `numpy<2`, where the error tells."""


@dataclass(frozen=True, kw_only=True)
class Remedies:
    """Each finding has its own, and the way out heeds them all."""

    in_place_of: Mapping[str, str | None] = field(default_factory=dict, hash=False)
    """From each package that must go to the one whose files it shares, or to None if that is conda's."""
    any_cuda: tuple[str, ...] = ()
    """The packages, such as cupy-cuda13x, that may give way to the same release for another CUDA."""
    unpinned: tuple[str, ...] = ()
    """The packages whose installed versions are at fault."""
    added: tuple[str, ...] = ()
    """The specs of what is needed and missing, though nothing requires it."""
    mismatches: tuple[Mismatch, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Remedies]) -> Remedies:
        """Return all of them as one, with the names and specs sorted."""
        return cls(
            in_place_of={name: other for part in parts for name, other in part.in_place_of.items()},
            any_cuda=tuple(sorted({name for part in parts for name in part.any_cuda})),
            unpinned=tuple(sorted({name for part in parts for name in part.unpinned})),
            added=tuple(sorted({spec for part in parts for spec in part.added})),
            mismatches=tuple(mismatch for part in parts for mismatch in part.mismatches),
        )
