"""The output of `kubectl get nodes -o json`, with the labels of NVIDIA's GPU Feature Discovery."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gpuenv.host.inventory.nodes import Node, card_of
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver

COMMAND = "kubectl get nodes -o json"
DRIVER_ADVICE = "The node lacks the label nvidia.com/cuda.driver-version.full."
_PREFIX = "nvidia.com/"
_PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}


def is_node_list(data: object) -> bool:
    return isinstance(data, dict) and ("items" in data or "kind" in data)


def _dotted(labels: dict[str, str], stem: str, *parts: str) -> str:
    """Join the labels that hold the parts of one version. The last may be empty."""
    return ".".join(filter(None, (labels.get(f"{stem}.{part}") for part in parts)))


def _node(name: str, item: dict[str, Any]) -> Node | None:
    """Return None for a node that shows no sign of an NVIDIA GPU."""
    every_label, status = item["metadata"].get("labels") or {}, item.get("status") or {}
    labels = {key.removeprefix(_PREFIX): value for key, value in every_label.items() if key.startswith(_PREFIX)}
    # With time slicing, the device plugin adds to the product's name.
    product = labels.get("gpu.product", "").removesuffix("-SHARED").replace("-", " ")
    capability = _dotted(labels, "gpu.compute", "major", "minor")
    if not (product or capability):
        counts = (count for key, count in status.get("capacity", {}).items() if key.startswith(_PREFIX))
        if labels.get("gpu.present") != "true" and set(counts) <= {"0"}:
            return None
        raise ValueError(
            f"it has GPUs, but no label {_PREFIX}gpu.product, which NVIDIA's GPU Feature Discovery sets.\n"
            f"Leave such nodes out, with `kubectl get nodes -l {_PREFIX}gpu.product -o json`, "
            "and name their card with --gpu."
        )
    if not (card := card_of(product, Capability.parse(capability) if capability else None)):
        raise ValueError(f"gpuenv does not know the GPU {product!r}, and there is no label {_PREFIX}gpu.compute.major.")
    driver = labels.get("cuda.driver-version.full") or _dotted(labels, "cuda.driver", "major", "minor", "rev")
    processor = every_label.get("kubernetes.io/arch") or status.get("nodeInfo", {}).get("architecture")
    if processor and processor not in _PLATFORMS:
        raise ValueError(f"gpuenv makes no environments for its processor, {processor}.")
    return Node(
        place=f"node {name}",
        name=name,
        card=card,
        driver=Driver.parse(driver) if driver else None,
        platform=_PLATFORMS.get(processor),
    )


def read_nodes(data: dict[str, Any]) -> Iterator[Node]:
    """Yield the GPU nodes of a list, or of one node. Raises ValueError for GPUs that cannot be told."""
    for number, item in enumerate(data["items"] if isinstance(data.get("items"), list) else [data], 1):
        place = f"item {number}"
        try:
            if item.get("kind", "Node") != "Node":
                raise ValueError(f"it is a {item['kind']}, not a Node. This lists the nodes: {COMMAND}")
            name = str(item["metadata"]["name"])
            place = f"node {name}"
            yield from filter(None, [_node(name, item)])
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        except (KeyError, TypeError, AttributeError):
            raise ValueError(f"{place}: it does not have the form that `{COMMAND}` prints.") from None
