"""What the checks have learnt that a new environment must do differently."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

from gpuenv.install.installed.packages import InstalledPackage


@dataclass(frozen=True)
class Mismatch:
    """A package that fails beside the installed release of another, though its metadata allows that."""

    user: InstalledPackage
    provider: str
    bound: str | None = None
    """The provider's releases that will do, such as `numpy<2`, where the error tells."""


@dataclass
class Remedies:
    in_place_of: dict[str, str | None] = field(default_factory=dict)
    """From each package that must go to the one whose files it shares, or to None if that is conda's."""
    any_cuda: set[str] = field(default_factory=set)
    """The packages, such as cupy-cuda13x, that may give way to the same release for another CUDA."""
    unpinned: set[str] = field(default_factory=set)
    """The packages whose installed versions are at fault."""
    added: set[str] = field(default_factory=set)
    """The specs of what is needed and missing, though nothing requires it."""
    mismatches: list[Mismatch] = field(default_factory=list)

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Forget what is learnt meanwhile, because it is about failures that are not yet confirmed."""
        before = {name: copy(value) for name, value in vars(self).items()}
        yield
        vars(self).update(before)
