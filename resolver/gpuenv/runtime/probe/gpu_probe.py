"""What the checks of frameworks and of other packages share: finding the GPUs, and doing work on each."""

from abc import ABC, abstractmethod
from typing import Any, Callable, Dict, Sequence

from . import driver
from .cards import Cards
from .checks import Blocked, Checks, Failed, Skipped, Steps, describe
from .frameworks.numerics import compare_values
from .machine_state import blocked_if_gpu_is_taken


class GpuProbe(ABC):
    gpus: Sequence[Any] = ()
    """The GPUs, as the framework or package names them."""

    def __init__(self, settings: Dict[str, Any], checks: Checks) -> None:
        self.settings, self.checks, self.name = settings, checks, settings["name"]
        self.cards = Cards.of_this_machine(settings)
        settings["targets"] = self.cards.targets
        if self.cards.used and not settings["gpu_expected"]:
            settings.update(gpu_expected=True, why_no_gpu=f"{self.name} does not find {self.cards.used[0]}:")

    @abstractmethod
    def steps(self) -> Steps:
        """Return the checks, in the order to run them."""

    @abstractmethod
    def find_gpus(self) -> Sequence[Any]:
        """Return the GPUs to work on. Raise Failed or Skipped if there are none."""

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

    def run_test_kernel(self, image_for: Callable[[str], bytes]) -> str:
        """Launch the test kernel through the driver on each GPU. `image_for` gives its code for a capability."""
        numbers = [float(i % 9 - 4) for i in range(1000)]
        expected = [2 * x + i for i, x in enumerate(numbers)]

        def run(index: int) -> None:
            image = image_for("{}.{}".format(*driver.select(index)))
            compare_values("the kernel", driver.run(image, numbers), expected)

        return "the kernel " + self.on_each_gpu(run)
