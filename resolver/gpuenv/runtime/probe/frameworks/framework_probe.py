"""What the checks of every framework share: its own GPU code, compiling the test kernel, and work on each GPU."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Callable, Collection, Dict, List, Sequence, Tuple

from ..cards import Cards
from ..checks import Blocked, Checks, Failed, Skipped, describe
from ..machine_state import blocked_if_gpu_is_taken
from ..package_code import listed, missing_from, number


class FrameworkProbe(ABC):
    gpus: Sequence[Any] = ()
    """The GPUs, as the framework names them."""
    _code: Collection[str] = ()

    def __init__(self, settings: Dict[str, Any], checks: Checks) -> None:
        self.settings, self.checks, self.name = settings, checks, settings["framework"]
        self.code_check = "gpu-code" if self.name == "torch" else f"{self.name}-code"
        self.cards = Cards.of_this_machine(settings)
        settings["targets"] = self.cards.targets
        if self.cards.used and not settings["gpu_expected"]:
            settings.update(gpu_expected=True, why_no_gpu=f"{self.name} does not find {self.cards.used[0]}:")

    @abstractmethod
    def compile(self, arch: str) -> bytes:
        """Compile the test kernel for a name such as `sm_86` or `compute_86`."""

    @abstractmethod
    def find_gpus(self) -> Sequence[Any]:
        """Return the framework's GPUs. Raise Failed or Skipped if it has none."""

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

    def check_gpu(self) -> str:
        if self.settings["compile_only"]:
            raise Skipped("--compile-only")
        self.cards.require_one()
        with blocked_if_gpu_is_taken("the GPU", self.cards.at(0)):
            self.gpus = self.find_gpus()
        return ", ".join(map(str, self.gpus))

    def on_each_gpu(self, work: Callable[[int], None]) -> str:
        """Do work that compares a GPU with the CPU on each of the framework's GPUs, and say on how many it matched.

        A card that is taken does not keep the others from being checked.
        """
        matched, blocked, passed_over = 0, [], []
        for index, name in enumerate(self.gpus):
            # The framework numbers the cards anew when some are hidden from it.
            card = self.cards.at(index)
            gpu = str(card or f"GPU {index} ({name})")
            try:
                with blocked_if_gpu_is_taken(gpu, card):
                    work(index)
                matched += 1
            except Blocked as reason:
                blocked.append(str(reason))
            except Skipped as reason:
                passed_over.append(f"not run on {gpu}: {reason}")
            except Exception as error:
                raise Failed(f"on {gpu}, {describe(error)}") from None
        result = [f"matches the CPU on {matched} GPU{'s' if matched > 1 else ''}"] if matched else []
        if blocked:
            raise Blocked("; ".join(blocked + [f"it {words}" for words in result]))
        if not matched:
            raise Failed("; ".join(["it ran on no GPU", *passed_over]))
        return "; ".join(result + passed_over)
