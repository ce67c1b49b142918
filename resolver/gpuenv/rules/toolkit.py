"""CUDA releases: the drivers they need, the cards they know and the compilers they accept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver, branches
from gpuenv.model.release import Release
from gpuenv.tables import rows


@dataclass(frozen=True)
class DriverRange:
    full: Driver
    """The driver that came with the release."""
    floor: Driver
    """The lowest driver that runs the release's machine code, by minor-version compatibility."""


@dataclass(frozen=True)
class Toolkit:
    cuda: Release
    linux: DriverRange
    windows: DriverRange
    targets: frozenset[Capability]
    max_gcc: int
    """The newest major release of gcc that nvcc accepts."""
    pick_gcc: int
    """The newest gcc that also compiles the framework headers of that time."""

    def drivers(self, *, wsl: bool) -> DriverRange:
        return self.windows if wsl else self.linux


def _from_row(row: dict[str, str]) -> Toolkit:
    linux = DriverRange(Driver(row["driver"]), Driver(row["floor"] or row["driver"]))
    # From CUDA 13 NVIDIA publishes no Windows figure; the branch numbers are shared with Linux.
    windows = Driver(row["windows_driver"] or str(linux.full.branch))
    return Toolkit(
        Release.parse(row["cuda"]),
        linux,
        DriverRange(windows, Driver(row["windows_floor"]) if row["windows_floor"] else windows),
        frozenset(map(Capability.parse, row["targets"].split())),
        int(row["max_gcc"]),
        int(row["pick_gcc"]),
    )


@cache
def toolkits() -> tuple[Toolkit, ...]:
    return tuple(map(_from_row, rows("toolkits")))


@cache
def toolkit(cuda: Release) -> Toolkit:
    """Return the table's entry for a CUDA release. One that the table lacks is derived from the release before it."""
    before = next((known for known in reversed(toolkits()) if known.cuda <= cuda), toolkits()[0])
    if before.cuda >= cuda:
        return before
    reporting = (branch for branch in branches() if branch.cuda and branch.cuda >= cuda)
    full = next(reporting, Driver(str(branches()[-1].branch + 1)))
    same_major = before.cuda.major == cuda.major
    return replace(
        before,
        cuda=cuda,
        linux=DriverRange(full, before.linux.floor if same_major else full),
        windows=DriverRange(full, before.windows.floor if same_major else full),
    )


@cache
def first_toolkit(gpu: Capability) -> Toolkit | None:
    return next((known for known in toolkits() if gpu in known.targets), None)


@cache
def first_driver(gpu: Capability) -> Driver:
    """Return the first driver branch that knows the card, or the next older card if no toolkit targets this one."""
    first = first_toolkit(gpu)
    if first is None:
        below = [target for known in toolkits() for target in known.targets if target < gpu]
        return first_driver(max(below)) if below else Driver(str(toolkits()[0].linux.full.branch))
    return Driver(str(first.linux.full.branch))
