"""What a framework asks of the two solvers."""

from dataclasses import dataclass, field


@dataclass
class Plan:
    conda: list[str] = field(default_factory=list)
    conda_constraints: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    pip_constraints: list[str] = field(default_factory=list)
    conda_only: dict[str, str] = field(default_factory=dict)
    """Python packages that no wheel may provide, with the conda spec to use should anything need them."""
    gcc_limit: int | None = None
