"""NVIDIA's cuda-compat: the libcuda of a newer driver, which works with the kernel modules of some older ones."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver, generation
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.tables import rows, settings
from gpuenv.wording import listing

PACKAGE, LIBRARIES = "cuda-compat", "cuda-compat-impl"
"""The first conda package has the CUDA's version. It needs the second, which has the driver's, and all the files."""


@dataclass(frozen=True)
class CudaCompat:
    cuda: Release
    driver: Driver
    """The driver that its libraries were taken from."""
    needed: Driver | None = None
    """The driver that a lock needs. A machine that has it keeps its own libcuda."""

    def __str__(self) -> str:
        return f"{PACKAGE} {self.cuda}"

    @property
    def branches(self) -> tuple[int, ...]:
        """The older driver branches that it accepts. There are none for a release that the table lacks."""
        return accepted_branches().get(self.cuda, ())

    @property
    def older_branches(self) -> list[int]:
        """Those of the branches that are older than the driver that is needed."""
        return [branch for branch in self.branches if branch < (self.needed or self.driver).branch]

    @property
    def cards(self) -> str:
        """A pattern, for Python and for bash, that is found in the name of each card that it can drive."""
        return _card_pattern(self.driver)

    def why_not(self, target: Target) -> str | None:
        """Return a clause on why it cannot stand in for a target's driver, or None if it can."""
        if reason := why_never(target):
            return reason
        if not _knows(self.driver, target.capability):
            return f"{self} has dropped {generation(target.capability).name} cards"
        if target.effective_driver.parts[0] not in self.branches:
            return f"{self} accepts only the driver branches {listing(self.branches, len(self.branches))}"
        return None

    def serves(self, target: Target) -> bool:
        """Return whether a target gets its libcuda. runtime/cuda_compat.py decides the same on the machine."""
        return bool(target.driver and not target.driver.meets(self.needed or self.driver) and not self.why_not(target))


@cache
def accepted_branches() -> dict[Release, tuple[int, ...]]:
    return {Release.parse(row["cuda"]): tuple(map(int, row["branches"].split())) for row in rows("cuda-compat")}


def _knows(driver: Driver, gpu: Capability) -> bool:
    last = generation(gpu).last_driver
    return not last or driver.branch <= last.branch


@cache
def _card_pattern(driver: Driver | None = None) -> str:
    """Return a pattern for the data-centre cards, or for those of them that a driver knows."""
    cards = settings("cuda")["data_centre_cards"].items()
    names = (name for gpu, names in cards if not driver or _knows(driver, Capability.parse(gpu)) for name in names)
    return f"(^|[^A-Za-z0-9])({'|'.join(names)})([^0-9]|$)"


def why_never(target: Target) -> str | None:
    """Return a clause on why no release can stand in for a target's driver, whichever that is, or None if one may."""
    if target.wsl:
        return "WSL can use only the Windows driver's libcuda"
    gpu = str(target.capability)
    names = [target.name] if target.name else [row["name"] for row in rows("gpus") if row["capability"] == gpu]
    allowed = [name for name in names if re.search(_card_pattern(), name, re.IGNORECASE)]
    if allowed and allowed == names:
        return None
    rule = f"NVIDIA supports {PACKAGE} only on data-centre cards"
    if not allowed:
        return f"{rule}, never on GeForce cards or most workstation cards"
    return f"{rule}, and {target.capability.sm} does not say which card this is. Name it, as in --gpu '{allowed[0]}'"


def with_cuda_compat(targets: Iterable[Target], compat: CudaCompat | None) -> tuple[Target, ...]:
    """Return the targets as they are in an environment that has this cuda-compat, or none."""
    return tuple(
        replace(target, cuda_compat=compat.driver if compat and compat.serves(target) else None) for target in targets
    )
