"""NVIDIA driver versions, and which of them know a card."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, cached_property

from gpuenv.model.machine.capability import Capability
from gpuenv.model.release import Release
from gpuenv.tables import rows, settings

_BRANCH_STEP = 5
"""How far apart NVIDIA numbers its branches, for those that are later than the table."""


@dataclass(frozen=True)
class Driver:
    """A driver version. A short one, such as `418` or `550.120`, is the newest release with that prefix."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Driver:
        # Windows' Device Manager shows 581.80 as 32.0.15.8180: the last five digits are NVIDIA's version.
        if windows := re.fullmatch(r"\d\d\.\d\d?\.1([1-9])\.(\d{1,4})", text.strip(), re.ASCII):
            digits = windows[1] + windows[2].zfill(4)
            return cls(f"{digits[:3]}.{digits[3:]}")
        match = re.fullmatch(r"[rRvV]?([1-9]\d{2,3}(?:\.\d+){0,2})(?:\.[x*]+)?", text.strip(), re.ASCII)
        if not match:
            mixed_up = re.fullmatch(r"\d{1,2}(\.\d+)*", text.strip())
            hint = " That looks like a CUDA version; nvidia-smi prints the driver's beside it." if mixed_up else ""
            raise ValueError(f"{text!r} is not a driver version such as 550.120 or 535.{hint}")
        return cls(match[1])

    @cached_property
    def parts(self) -> tuple[int, ...]:
        return tuple(map(int, self.text.split(".")))

    @cached_property
    def branch(self) -> int:
        """The release branch. On Windows a branch runs through several numbers: 581.80 and 582.28 are of 580."""
        number = self.parts[0]
        if number >= _branch_numbers()[-1] + _BRANCH_STEP:
            return number
        return max((known for known in _branch_numbers() if known <= number), default=number)

    def meets(self, floor: Driver) -> bool:
        if self.parts == (self.branch,) and len(floor.parts) > 1:
            return self.branch >= floor.branch
        return self.parts >= floor.parts[: len(self.parts)]

    @cached_property
    def cuda(self) -> Release | None:
        """The newest CUDA that the driver supports in full, as far as the table knows."""
        known = [row["cuda"] for row in rows("drivers") if int(row["branch"]) <= self.branch]
        return Release.parse(known[-1]) if known else None

    def __lt__(self, other: Driver) -> bool:
        """Order by number, for finding the oldest. `meets` tells whether a driver is new enough."""
        return self.parts < other.parts

    def __str__(self) -> str:
        return self.text


@cache
def _branch_numbers() -> list[int]:
    return [int(row["branch"]) for row in rows("drivers")]


def next_branch(driver: Driver) -> int:
    """Return the lowest number that belongs to a later branch."""
    return next((number for number in _branch_numbers() if number > driver.branch), driver.branch + _BRANCH_STEP)


def branches() -> list[Driver]:
    return [Driver(row["branch"]) for row in rows("drivers")]


@dataclass(frozen=True)
class Generation:
    name: str
    last_driver: Driver | None


@cache
def generation(gpu: Capability) -> Generation:
    entries = settings("cuda")["generations"]
    entry = next((e for e in reversed(entries) if Capability.parse(e["from"]) <= gpu), entries[0])
    return Generation(entry["name"], Driver(str(entry["last_driver"])) if "last_driver" in entry else None)


def newest_driver(gpu: Capability) -> Driver:
    return generation(gpu).last_driver or branches()[-1]
