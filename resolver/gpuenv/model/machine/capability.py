"""Compute capabilities, and which compiled code runs on which."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from gpuenv.tables import settings

_CAPABILITY = re.compile(r"(?:sm|compute|cc)?[_ -]?([1-9]\d?)\.?(\d)[af]?", re.IGNORECASE)


class Capability(NamedTuple):
    major: int
    minor: int

    @classmethod
    @cache
    def parse(cls, text: str) -> Capability:
        """Read `8.6`, `86`, `sm_86` or `sm_90a`."""
        match = _CAPABILITY.fullmatch(text.strip())
        if not match:
            raise ValueError(f"{text!r} is not a compute capability such as 8.6 or sm_86")
        return cls(int(match[1]), int(match[2]))

    @property
    def sm(self) -> str:
        return f"sm_{self.major}{self.minor}"

    @property
    def is_jetson(self) -> bool:
        return self in _jetsons()

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


@cache
def _jetsons() -> frozenset[Capability]:
    return frozenset(map(Capability.parse, settings("cuda")["jetson"]))


class Arch(NamedTuple):
    """What a piece of code was compiled for. Suffix `a` ties it to one chip, `f` to one family."""

    capability: Capability
    suffix: str = ""

    @classmethod
    @cache
    def parse(cls, text: str) -> Arch:
        return cls(Capability.parse(text), text[-1] if text[-1] in "af" else "")

    def runs_on(self, gpu: Capability) -> bool:
        if self.suffix == "a" or gpu.is_jetson or self.capability.is_jetson:
            return self.capability == gpu
        return self.capability.major == gpu.major and self.capability.minor <= gpu.minor

    def compiles_for(self, gpu: Capability) -> bool:
        """Return whether a driver can turn PTX of this architecture into code for the GPU."""
        return self.runs_on(gpu) if self.suffix else self.capability <= gpu

    def __str__(self) -> str:
        return f"{self.capability.major}{self.capability.minor}{self.suffix}"


@dataclass(frozen=True)
class GpuCode:
    """The machine code and PTX in a binary."""

    machine: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()

    @classmethod
    def of(cls, names: Iterable[str]) -> GpuCode:
        """Read nvcc's names: `sm_86` is machine code and `compute_86` is PTX."""
        unique = set(names)
        ptx = {name for name in unique if name.startswith("compute")}
        return cls(tuple(sorted(map(Arch.parse, unique - ptx))), tuple(sorted(map(Arch.parse, ptx))))

    @property
    def names(self) -> list[str]:
        return [f"sm_{arch}" for arch in self.machine] + [f"compute_{arch}" for arch in self.ptx]

    def runs_on(self, gpu: Capability) -> bool:
        return any(arch.runs_on(gpu) for arch in self.machine)

    def compiles_for(self, gpu: Capability) -> bool:
        return any(arch.compiles_for(gpu) for arch in self.ptx)

    def runs_by(self, gpu: Capability) -> Literal["machine-code", "ptx", "none"]:
        return "machine-code" if self.runs_on(gpu) else "ptx" if self.compiles_for(gpu) else "none"

    def __bool__(self) -> bool:
        return bool(self.machine or self.ptx)

    def __str__(self) -> str:
        return " ".join(self.names)


def machine_code_for(gpu: Capability) -> list[str]:
    """Return the name of every kind of machine code that the GPU runs."""
    archs = (Arch(Capability(gpu.major, minor), suffix) for minor in range(gpu.minor + 1) for suffix in ("", "f", "a"))
    return [f"sm_{arch}" for arch in archs if arch.runs_on(gpu)]
