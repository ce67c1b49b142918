"""Work done on a GPU, held against the same work on the CPU.

The inputs are small whole numbers, so that TF32 and the order of summation change next to nothing.
"""

from typing import Any, Callable, List

from ..checks import Failed, Skipped
from .extension import Launch


def _numbers(torch: Any, *shape: int) -> Any:
    return torch.randint(-4, 5, shape).float()


def compare_values(what: str, got: List[float], expected: List[float], tolerance: float = 0.0) -> None:
    """Raise Failed if the values differ. The tolerance is relative to the largest expected value."""
    if len(got) != len(expected):
        raise Failed(f"{what} gave a wrong result: {len(got)} values for the CPU's {len(expected)}")
    limit = tolerance * max(map(abs, expected))
    # Written so that NaN counts as wrong.
    wrong = [index for index in range(len(got)) if not abs(got[index] - expected[index]) <= limit]
    if wrong:
        raise Failed(
            f"{what} gave a wrong result: {len(wrong)} of {len(got)} values differ from the CPU's "
            f"(at index {wrong[0]}, {got[wrong[0]]:g} for {expected[wrong[0]]:g})"
        )


def compare(what: str, got: Any, expected: Any, tolerance: float = 0.0) -> None:
    """Raise Failed if two of torch's tensors differ."""
    compare_values(what, got.detach().cpu().flatten().tolist(), expected.detach().flatten().tolist(), tolerance)


def kernel(torch: Any, launch: Launch) -> None:
    # Not a multiple of the block size, so that the last block is a partial one.
    x = _numbers(torch, 1000)
    source, result = x.cuda(), torch.full((1000,), float("nan")).cuda()
    torch.cuda.synchronize()
    launch(source, result)
    compare("the kernel", result, 2 * x + torch.arange(1000).float())


def matmul(torch: Any) -> None:
    a, b = _numbers(torch, 128, 96), _numbers(torch, 96, 64)
    # The doubling is done by one of torch's own kernels, which cuBLAS and cuDNN alone would leave untried.
    compare("the matrix product", (2 * a.cuda()).mm(b.cuda()), (2 * a.double()).mm(b.double()), 1e-4)


def convolution(torch: Any) -> None:
    image, upstream = _numbers(torch, 2, 8, 16, 16), _numbers(torch, 2, 8, 16, 16)
    weight = _numbers(torch, 8, 8, 3, 3)

    def run(place: Callable[[Any], Any]) -> List[Any]:
        x, w = (place(tensor.clone()).requires_grad_() for tensor in (image, weight))
        y = torch.nn.functional.conv2d(x, w, padding=1)
        y.backward(place(upstream))
        return [y, x.grad, w.grad]

    if not torch.backends.cudnn.is_acceptable(image.cuda()):
        raise Failed("torch would not use cuDNN: it was built without it, or cannot load it")
    names = ["the convolution", "the input's gradient", "the weight's gradient"]
    for name, got, expected in zip(names, run(lambda t: t.cuda()), run(lambda t: t.double())):
        # cuDNN may pick a Winograd or FFT algorithm, which rounds.
        compare(name, got, expected, 1e-2)


def all_reduce(torch: Any, count: int) -> str:
    """Sum over the first `count` GPUs."""
    from torch.cuda import nccl

    parts = [_numbers(torch, 256) for _ in range(count)]
    inputs = [part.cuda(index) for index, part in enumerate(parts)]
    # Separate outputs, or one GPU's sum would be right without NCCL doing anything.
    outputs = [torch.full((256,), float("nan")).cuda(index) for index in range(len(parts))]
    if not nccl.is_available(inputs):
        raise Skipped("this torch was built without NCCL")
    nccl.all_reduce(inputs, outputs)
    for index, output in enumerate(outputs):
        compare(f"the all-reduce on GPU {index}", output, sum(parts))
    return f"an all-reduce over {len(parts)} GPU{'s' if len(parts) > 1 else ''} matches the CPU"


def apex(torch: Any) -> None:
    from apex.normalization import FusedLayerNorm
    from apex.optimizers import FusedAdam

    x, start, gradient = _numbers(torch, 16, 64), _numbers(torch, 256), _numbers(torch, 256) + 0.5
    compare("FusedLayerNorm", FusedLayerNorm(64).cuda()(x.cuda()), torch.nn.LayerNorm(64)(x), 1e-3)

    def moved(optimizer_class: Any, place: Callable[[Any], Any]) -> Any:
        weight = place(start.clone()).requires_grad_()
        optimizer = optimizer_class([weight], lr=0.1)
        for step in (1, -2, 3):
            weight.grad = place(gradient * step)
            optimizer.step()
        return weight.detach().cpu() - start

    compare("FusedAdam", moved(FusedAdam, lambda t: t.cuda()), moved(torch.optim.Adam, lambda t: t), 1e-3)
