"""What the checks of every framework share: its own GPU code, and compiling the test kernel."""

from abc import abstractmethod
from contextlib import suppress
from typing import Collection, List, Tuple

from ..checks import Failed, Skipped
from ..gpu_probe import GpuProbe
from ..package_code import listed, missing_from, number


class FrameworkProbe(GpuProbe):
    _code: Collection[str] = ()

    @property
    def code_check(self) -> str:
        return "gpu-code" if self.name == "torch" else f"{self.name}-code"

    @abstractmethod
    def compile(self, arch: str) -> bytes:
        """Compile the test kernel for a name such as `sm_86` or `compute_86`."""

    def judge_code(self, code: Collection[str]) -> str:
        """Hold the framework's own kernels against the targets. They also decide the test kernel's architectures."""
        self._code, targets = code, self.settings["targets"]
        if not targets:
            raise Skipped(f"no GPU here, and none named with --gpu; {self.name} holds {listed(code)}")
        missing = missing_from(code, self.settings)
        if missing:
            raise Failed(f"this {self.name} has no machine code for the {missing}: it holds {listed(code)}")
        return f"{self.name} has code for the " + ", ".join(target["gpu"] for target in targets)

    def _numbers(self, kind: str) -> List[int]:
        return [number(name) for name in self._code if name.startswith(kind)]

    def built_for(self, capability: str) -> str:
        """Return what the framework itself runs on a GPU, such as `sm_80` or `compute_75`. Its compilers know it."""
        gpu = int(capability.replace(".", ""))
        runs = next((t["runs"] for t in self.settings["targets"] if t["capability"] == capability), None)
        machine = [arch for arch in self._numbers("sm_") if arch // 10 == gpu // 10 and arch <= gpu]
        machine = [arch for arch in machine if runs is None or f"sm_{arch}" in runs]
        ptx = [arch for arch in self._numbers("compute_") if arch <= gpu]
        if not machine and not ptx:
            raise Failed(f"this {self.name} has no code for sm_{gpu}: it holds {listed(self._code)}")
        return f"sm_{max(machine)}" if machine else f"compute_{max(ptx)}"

    def capabilities(self) -> List[str]:
        """Return the targets' capabilities, or without any targets, the newest that the framework was built for."""
        if self.checks.status[self.code_check] == "failed" or not self._code:
            self.checks.require(self.code_check)
        newest = max(self._numbers("sm_") or self._numbers("compute_"))
        wanted = [target["capability"] for target in self.settings["targets"]]
        return sorted(wanted, key=float) or [f"{newest // 10}.{newest % 10}"]

    def kernel_for(self, capability: str) -> Tuple[str, bytes]:
        """Compile the test kernel for a GPU. Returns the architecture's name and the code.

        Where the framework has only PTX, machine code for the card itself is tried first. The compiler may be newer
        than the framework, and then its PTX may be too new for the driver.
        """
        name, own = self.built_for(capability), "sm_" + capability.replace(".", "")
        if name.startswith("compute_"):
            with suppress(Failed):
                return own, self.compile(own)
        return name, self.compile(name)

    def compile_for_targets(self) -> str:
        names = {self.kernel_for(capability)[0] for capability in self.capabilities()}
        return f"compiled the test kernel for {listed(names)}"
