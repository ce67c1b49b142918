"""The requests that take gpuenv the most work: large stacks, true refusals, and a fleet that must be split."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Question:
    """A request as it could be put to uv directly, for wheels only, with no regard for the GPU or for conda."""

    requirement: str
    python: str
    platform: str


@dataclass(frozen=True)
class Case:
    name: str
    arguments: str
    """What follows `gpuenv solve`, as a shell would take it."""
    code: int = 0
    """The exit code, which is 1 for a refusal."""
    variables: dict[str, str] = field(default_factory=dict)
    """What is set for gpuenv and for its peers."""
    question: Question | None = None


_VLLM, _VLLM_ON_ARM = (Question("vllm", "3.13", f"{machine}-manylinux_2_28") for machine in ("x86_64", "aarch64"))
PLAIN = Case("plain", "--gpu 'RTX 3080' --driver 550.120")
CASES = (
    Case("vllm-3080", "vllm --gpu 'RTX 3080' --driver 550.120"),
    Case("vllm-h100", "vllm --gpu H100 --driver 580.159", question=_VLLM),
    Case("training", "transformers xformers bitsandbytes deepspeed --gpu A100 --driver 550.120"),
    Case("two-frameworks", "tensorflow torch --gpu 'RTX 3080' --driver 550.120"),
    Case("axolotl", "axolotl --gpu H100 --driver 570.124"),
    Case("old-torch", "'torch<2' 'transformers>=4.50' --gpu A100 --driver 535.183", code=1),
    Case(
        "vllm-gh200",
        "vllm --gpu GH200 --driver 550.90.07",
        code=1,
        question=_VLLM_ON_ARM,
    ),
    Case("fbgemm-p100", "fbgemm-gpu --gpu P100 --driver 535.183", code=1),
    Case("fleet", "torch --gpu K80 --driver 470.256 --gpu 'RTX 5090' --driver 580.95", code=1),
)
