"""Each package of a lock, with its owner and its GPU facts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpuenv.lock.graph import Graph, Node, Owner
from gpuenv.lock.lock import Lock
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.names import pypi_name
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.rules.libraries import counted
from gpuenv.rules.verdict import GpuPackage


@dataclass(frozen=True)
class ListedFacts:
    cuda: Release | None
    torch: str | None
    """The releases of torch that it was built for, as a range."""
    code: GpuCode
    """What is in the libraries that it uses on the lock's GPUs."""
    needs: tuple[str, ...]
    """The sonames of NVIDIA's that it links or opens."""
    cpu_only: bool
    evidence: Evidence


@dataclass(frozen=True)
class ListedPackage:
    name: str
    version: str
    manager: Owner
    build: str | None
    """A conda package's build string."""
    requested: bool
    gpu: ListedFacts | None
    judged: bool
    """False if it may have GPU code that was not examined."""


def list_packages(lock: Lock, names: Iterable[str] = ()) -> list[ListedPackage]:
    """Return the packages of a lock in the order of their names: all, or those that are named in any spelling."""
    graph = Graph(lock)
    nodes = sorted({node for name in names for node in graph.meant_by(name)}) or graph.nodes
    return [_listed(node, graph) for node in nodes]


def _listed(node: Node, graph: Graph) -> ListedPackage:
    package, not_judged = graph.packages.get(node), graph.lock.platforms[0].not_judged
    facts = _facts(package, graph.lock) if package else None
    return ListedPackage(
        *node,
        build=package.build if package and package.manager == "conda" else None,
        requested=node in graph.requested,
        gpu=facts,
        judged=bool(facts) or (not_judged is not None and node.name not in not_judged and node.manager != "source"),
    )


def _facts(package: Package, lock: Lock) -> ListedFacts | None:
    if not package.gpu:
        return None
    name = pypi_name(package.name)
    if build := lock.build_of(name):
        return ListedFacts(build.cuda, None, build.code, (), cpu_only=False, evidence=build.evidence)
    part = lock.platforms[0]
    judged = GpuPackage(name, package.version, package.gpu, part.stack)
    used = [library for target in lock.targets for library in counted(judged.libraries, target.capability)]
    code = GpuCode.of(arch for library in used or judged.libraries for arch in library.code.names)
    torch, cpu_only = package.gpu.torch or None, name in part.cpu_only
    return ListedFacts(judged.cuda, torch, code, tuple(judged.sonames), cpu_only, judged.evidence)
