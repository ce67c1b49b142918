"""Holding a binary's GPU code against the targets, whose rules come as lists of names."""

from typing import Any, Collection, Dict


def number(name: str) -> int:
    return int(name.split("_")[1].rstrip("af"))


def listed(names: Collection[str]) -> str:
    return " ".join(sorted(names, key=lambda name: (name.startswith("compute"), number(name), name))) or "no GPU code"


def missing_from(code: Collection[str], settings: Dict[str, Any]) -> str:
    """The GPUs that cannot run the code, in words."""
    kinds = ["runs", "compiles"] if settings["allow_ptx_jit"] else ["runs"]
    return ", ".join(
        t["gpu"] for t in settings["targets"] if not any(name in code for kind in kinds for name in t[kind])
    )
