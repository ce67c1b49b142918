"""Time and peak memory of `gpuenv explain`, on a small log and on large ones of two sizes, against grep."""

import argparse
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import GPUENV, HEADER, Run, compare

from gpuenv.diagnose.log.signatures import signatures

ERROR = b"\nRuntimeError: cudaErrorNoKernelImageForDevice: no kernel image is available for execution\n"
FLAGS = ["--gpu", "RTX 3080", "--driver", "550.120"]


def training(dice: random.Random) -> bytes:
    """Lines that differ in their numbers, as a long run prints them."""
    step, loss = dice.randrange(10**6), dice.random()
    return dice.choice(
        [
            f"2026-01-05 10:{step % 60:02}:07,123 [rank{step % 8}] INFO step {step} loss {loss:.4f} lr 3e-4 cuda:0\n",
            f"\rEpoch {step % 90}: {step % 100:3}%|{'█' * (step % 20):20}| {step}/999999 [01:02<03:04, {loss:.2f}it/s]",
            f"Saving checkpoint to /data/runs/{dice.getrandbits(64):x}/step-{step}.pt, error rate {loss:.3f}\n",
        ]
    ).encode()


def prose() -> Callable[[random.Random], bytes]:
    """Lines of which no two are alike, as when a language model's output is logged. None can be skipped."""
    docs = Path(__file__).parents[2] / "docs"
    words = [word for word in (docs / "concepts/environments.md").read_bytes().split() if word.isalpha()]
    return lambda dice: b" ".join(dice.choices(words, k=16)) + b"\n"


def write(path: Path, line: Callable[[random.Random], bytes], size: int) -> None:
    dice = random.Random(0)
    with path.open("wb") as log:
        while log.tell() < size:
            log.write(line(dice))
        log.write(ERROR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the larger training log")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    largest = options.megabytes
    logs = [
        ("training", training, largest // 10),
        ("training", training, largest),
        ("prose", prose(), largest // 100),
        ("prose", prose(), largest // 10),
    ]
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        log, phrases = Path(folder, "log"), Path(folder, "phrases")
        # grep gets only the signatures that are plain text, and has no colours, prefixes or wrapping to undo.
        plain = (source for entry in signatures() for source in entry.says if source.replace(" ", "").isalnum())
        phrases.write_text("\n".join(plain))
        # An installed package has its bytecode, which a checkout may lack.
        cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        ours = Run("gpuenv explain", [[GPUENV, "explain", log, *FLAGS]], cached, code=1)
        grep = Run("grep -ciF", [["grep", "-ciFf", phrases, log]], {"LC_ALL": "C"})
        write(log, training, 2000)
        asking = Run("the same, asking this machine", [[GPUENV, "explain", log]], cached, code=1)
        parsing = Run(
            "the command line alone, given no such file", [[GPUENV, "explain", f"{log}.absent"]], cached, code=2
        )
        compare("2 kB", [ours, parsing, asking], times=7 * options.runs)
        for kind, line, megabytes in logs:
            write(log, line, megabytes * 10**6)
            compare(f"{megabytes} MB of {kind}", [ours, grep], times=options.runs, warm_up=False)


if __name__ == "__main__":
    main()
