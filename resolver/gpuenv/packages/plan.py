"""What a framework asks of the two solvers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuenv.model.addition import Addition
from gpuenv.model.package import Manager, SourceBuild
from gpuenv.model.release import Release


@dataclass(frozen=True)
class Supplier:
    """A wheel or conda package that is added because a GPU package links or opens its library."""

    manager: Manager
    addition: Addition
    need: str
    """The soname that it is added for. For a library that is not NVIDIA's, its own name."""

    @property
    def spec(self) -> str:
        """What to ask its solver for."""
        name, versions = self.addition.requirement.name, self.addition.requirement.specifier
        return f"{name}{' ' * (self.manager == 'conda')}{versions}".strip()


@dataclass
class Plan:
    conda: list[str] = field(default_factory=list)
    conda_constraints: list[str] = field(default_factory=list)
    pip: list[str] = field(default_factory=list)
    pip_constraints: list[str] = field(default_factory=list)
    conda_only: dict[str, str] = field(default_factory=dict)
    """Python packages that no wheel may provide, with the conda spec to use should anything need them."""
    implied: dict[str, str] = field(default_factory=dict)
    """Requirements to add should a package turn up among the wheels."""
    wheels_only: list[str] = field(default_factory=list)
    not_from_pypi: list[str] = field(default_factory=list)
    """The wheels that a project's own sources must supply, since PyPI's will not do."""
    source_builds: list[SourceBuild] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    """The add-ons of which uv chooses the source release. They join `source_builds` once it has."""
    brought: dict[str, SourceBuild] = field(default_factory=dict)
    """The requirements in `pip` that a source build needs. uv takes them for the user's own."""
    needs_nvcc: bool = False
    machine_nvcc: Release | None = None
    """The machine's own toolkit, if it has to serve because no channel has a fitting nvcc."""
    exact_cuda: bool = False
    """The runtime and nvcc must have the major and minor version of the framework's CUDA."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """Names and versions that count as installed, because another project supplies their files."""
    gcc_limit: int | None = None
    suppliers: list[Supplier] = field(default_factory=list)

    def supply(self, suppliers: Iterable[Supplier]) -> None:
        for supplier in suppliers:
            self.suppliers.append(supplier)
            (self.conda if supplier.manager == "conda" else self.pip).append(supplier.spec)
