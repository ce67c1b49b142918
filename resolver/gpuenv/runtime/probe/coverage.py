"""Holding a binary's GPU code against the targets, whose rules come as lists of names."""

from contextlib import suppress
from typing import Any, Callable, Collection, Dict, List, Sequence, Tuple

from .checks import Checks, Failed, Skipped


def number(name: str) -> int:
    return int(name.split("_")[1].rstrip("af"))


def listed(names: Collection[str]) -> str:
    return " ".join(sorted(names, key=lambda name: (name.startswith("compute"), number(name), name))) or "no GPU code"


def missing_from(code: Collection[str], settings: Dict[str, Any]) -> str:
    """Return the GPUs that cannot run a framework's code, in words. Its PTX counts only if the lock allows that."""
    kinds = ["runs", "compiles"] if settings["allow_ptx_jit"] else ["runs"]
    return ", ".join(
        t["gpu"] for t in settings["targets"] if not any(name in code for kind in kinds for name in t[kind])
    )


def compile_first(names: Sequence[str], compile_for: Callable[[str], bytes]) -> Tuple[str, bytes]:
    """Compile for the first of these architectures that the compiler accepts. Returns its name and the code."""
    for name in names[:-1]:
        with suppress(Failed):
            return name, compile_for(name)
    return names[-1], compile_for(names[-1])


class CodeCheck:
    """The check of a framework's own kernels, which also decides what the test kernel is compiled for."""

    def __init__(self, framework: str, name: str, settings: Dict[str, Any], checks: Checks) -> None:
        self._framework, self._name, self._settings, self._checks = framework, name, settings, checks
        self._code: Collection[str] = ()

    def check(self, code: Collection[str]) -> str:
        self._code, framework, targets = code, self._framework, self._settings["targets"]
        if not targets:
            raise Skipped(f"no GPU here, and none named with --gpu; {framework} holds {listed(code)}")
        missing = missing_from(code, self._settings)
        if missing:
            raise Failed(f"this {framework} has no machine code for the {missing}: it holds {listed(code)}")
        return f"{framework} has code for the " + ", ".join(target["gpu"] for target in targets)

    def _numbers(self, kind: str) -> List[int]:
        return [number(name) for name in self._code if name.startswith(kind)]

    def built_for(self, capability: str) -> str:
        """Return what the framework itself runs on a GPU, such as `sm_80` or `compute_75`. Its compilers know it."""
        gpu = int(capability.replace(".", ""))
        runs = next((t["runs"] for t in self._settings["targets"] if t["capability"] == capability), None)
        machine = [arch for arch in self._numbers("sm_") if arch // 10 == gpu // 10 and arch <= gpu]
        machine = [arch for arch in machine if runs is None or f"sm_{arch}" in runs]
        ptx = [arch for arch in self._numbers("compute_") if arch <= gpu]
        if not machine and not ptx:
            raise Failed(f"this {self._framework} has no code for sm_{gpu}: it holds {listed(self._code)}")
        return f"sm_{max(machine)}" if machine else f"compute_{max(ptx)}"

    def choices(self, capability: str) -> List[str]:
        """Return what to compile the test kernel to for a GPU, best first.

        Where the framework has only PTX, machine code for the card itself goes first. The compiler may be newer than
        the framework, and then its PTX may be too new for the driver.
        """
        name = self.built_for(capability)
        return [name] if name.startswith("sm_") else ["sm_" + capability.replace(".", ""), name]

    def capabilities(self) -> List[str]:
        """Return the targets' capabilities, or without any targets, the newest that the framework was built for."""
        if self._checks.status[self._name] == "failed" or not self._code:
            self._checks.require(self._name)
        newest = max(self._numbers("sm_") or self._numbers("compute_"))
        wanted = [target["capability"] for target in self._settings["targets"]]
        return sorted(wanted, key=float) or [f"{newest // 10}.{newest % 10}"]

    def compile_for_targets(self, compile_for: Callable[[str], bytes]) -> str:
        """Compile the test kernel for each target, and list what came out."""
        return listed({compile_first(self.choices(capability), compile_for)[0] for capability in self.capabilities()})
