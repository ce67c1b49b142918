"""A stand-in for two GPUs, copied as `sitecustomize.py` onto the path of an environment with a real torch.

Tensors stay on the CPU and only the launches are replaced, so all that the probe does around them is real.
STANDIN_FAULT names what goes wrong on the second GPU: kernel, cublas, cudnn or nccl. With "launch", the extension's
real launcher is called, which fails for want of a driver.
"""

import contextlib
import ctypes
import os
import sys

FAULT = os.environ.get("STANDIN_FAULT")
current = [0]


def faulty(name):
    return name == FAULT and current[0] == 1


def fake_launch(x, y, n):
    source, result = ((ctypes.c_float * n).from_address(address) for address in (x, y))
    # The fault is a grid that is one block short.
    for i in range(n // 256 * 256 if faulty("kernel") else n):
        result[i] = 2 * source[i] + i


class Library(ctypes.CDLL):
    def __getattr__(self, name):
        return fake_launch if name == "gpuenv_launch" and FAULT != "launch" else super().__getattr__(name)


@contextlib.contextmanager
def device(index):
    """Like torch, this makes the GPU's context current, if the stand-in driver is there."""
    current[0] = index
    with contextlib.suppress(OSError):
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), index)
        driver.cuCtxSetCurrent(context)
    yield


def all_reduce(inputs, outputs):
    for output in outputs:
        output.copy_(inputs[0] if FAULT == "nccl" else sum(inputs))


def install():
    import torch
    import torch.cuda.nccl
    import torch.utils.cpp_extension

    def spoil(function, name):
        def spoiled(x, *rest, **options):
            return function(x, *rest, **options) * (1.5 if faulty(name) and x.dtype == torch.float32 else 1)

        return spoiled

    ctypes.CDLL = Library
    torch.Tensor.cuda = lambda tensor, index=None: tensor.clone()
    move = torch.Tensor.to

    def to(tensor, *where, **options):
        is_to_gpu = where and isinstance(where[0], str) and where[0].startswith("cuda")
        return tensor.clone() if is_to_gpu else move(tensor, *where, **options)

    torch.Tensor.to = to
    torch.Tensor.mm = spoil(torch.Tensor.mm, "cublas")
    torch.nn.functional.conv2d = spoil(torch.nn.functional.conv2d, "cudnn")
    torch.backends.cudnn.is_acceptable = torch.cuda.nccl.is_available = lambda tensors: True
    torch.cuda.nccl.all_reduce = all_reduce
    torch.cuda.device = device
    torch.cuda.current_device = lambda: current[0]
    if hasattr(torch, "accelerator"):
        # From torch 2.16 the optimizers ask the accelerator for its stream.
        torch.accelerator.current_accelerator = lambda check_available=False: None
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.synchronize = lambda: None
    torch.cuda.get_device_name = lambda index: "stand-in"
    torch.cuda.get_device_capability = lambda index: (7, 5)


# The builds that the probe starts are left alone.
if os.path.exists("arguments.json") and "torch" not in sys.modules and not os.environ.get("STANDIN_ACTIVE"):
    os.environ["STANDIN_ACTIVE"] = "1"
    os.environ["STANDIN_CARDS"] = "stand-in:7.5:40,stand-in:7.5:40"
    install()
