"""Which cards can run a piece of GPU code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from gpuenv.model.machine.capability import Capability, GpuCode
from gpuenv.model.machine.driver import generation
from gpuenv.tables import rows


@dataclass(frozen=True)
class Support:
    capability: Capability
    generation: str
    cards: tuple[str, ...]
    by: Literal["machine-code", "ptx", "none"]


def card_support(code: GpuCode) -> list[Support]:
    """Return how the code runs on each capability in the table of cards, oldest first."""
    cards: dict[Capability, list[str]] = {}
    for row in rows("gpus"):
        cards.setdefault(Capability.parse(row["capability"]), []).append(row["name"])
    return [
        Support(
            gpu,
            generation(gpu).name,
            tuple(names),
            "machine-code" if code.runs_on(gpu) else "ptx" if code.compiles_for(gpu) else "none",
        )
        for gpu, names in sorted(cards.items())
    ]
