"""A stand-in torch, copied as `torch/__init__.py`, that gets its GPUs from the stand-in driver.

Only the test kernel's numbers are worked out. tests/live runs the other operations on a real torch.
    STANDIN_ERRORS   JSON, from `mul`, `mm`, `conv2d` or `all_reduce` to its error on the last GPU, or "SIGBUS"
    STANDIN_NCCL     what torch.cuda.nccl.version() returns
    STANDIN_SHM      the MiB of /dev/shm
    STANDIN_COUNT    what torch.cuda.device_count() returns, in place of the driver's count
"""

import ast
import contextlib
import ctypes
import json
import os
import random
import signal
import sys
from types import SimpleNamespace

from . import version

__version__, _C = version.__version__, None
driver = ctypes.CDLL("libcuda.so.1")
current = [0]
blocks = int(os.environ.get("STANDIN_SHM", "8192"))
os.statvfs = lambda path: SimpleNamespace(f_blocks=blocks, f_bavail=blocks, f_frsize=1 << 20)


def operation(name, is_on_last_gpu=True):
    error = json.loads(os.environ.get("STANDIN_ERRORS", "{}")).get(name)
    if error == "SIGBUS":
        signal.raise_signal(signal.SIGBUS)
    if error and is_on_last_gpu:
        raise RuntimeError(error)


class Tensor:
    is_on_gpu = False

    def __init__(self, values):
        values = list(values)
        self.values = (ctypes.c_float * len(values))(*values)
        self.grad = self

    def same(self, *arguments):
        return self

    float = double = cpu = detach = flatten = clone = requires_grad_ = backward = numpy = same

    def cuda(self, index=None):
        context = ctypes.c_void_p()
        error = driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), current[0] if index is None else index)
        if error:
            raise RuntimeError("CUDA error: " + ("out of memory" if error == 2 else "invalid device ordinal"))
        driver.cuCtxSetCurrent(context)
        moved = Tensor(self.values)
        moved.is_on_gpu = True
        return moved

    def mm(self, other):
        operation("mm", current[0] == device_count() - 1)
        return self

    def tolist(self):
        return list(self.values)

    def data_ptr(self):
        return ctypes.addressof(self.values)

    def numel(self):
        return len(self.values)

    def __rmul__(self, factor):
        operation("mul", self.is_on_gpu)
        return Tensor(factor * value for value in self.values)

    def __radd__(self, other):
        return Tensor(map(sum, zip(self.values, other.values, strict=True))) if other else self

    __add__ = __radd__


def randint(low, high, shape):
    return Tensor(random.randrange(low, high) for _ in range(shape[0]))


def full(shape, value):
    return Tensor([value] * shape[0])


def arange(count):
    return Tensor(range(count))


def conv2d(x, weight, padding):
    operation("conv2d", current[0] == device_count() - 1)
    return x


def all_reduce(inputs, outputs):
    operation("all_reduce")
    for output in outputs:
        output.values = sum(inputs).values


def device_count():
    count = ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return int(os.environ.get("STANDIN_COUNT", count.value))


def get_device_name(index):
    name = ctypes.create_string_buffer(96)
    driver.cuDeviceGetName(name, 96, index)
    return name.value.decode()


def get_device_capability(index):
    major, minor = ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), index)
    return major.value, minor.value


@contextlib.contextmanager
def device(index):
    current[0] = index
    yield


nccl = SimpleNamespace(
    is_available=bool,
    all_reduce=all_reduce,
    version=lambda: ast.literal_eval(os.environ.get("STANDIN_NCCL", "2, 21, 5")),
)
cuda = SimpleNamespace(
    is_available=lambda: driver.cuInit(0) == 0,
    device_count=device_count,
    get_device_name=get_device_name,
    get_device_capability=get_device_capability,
    device=device,
    current_device=lambda: current[0],
    synchronize=driver.cuCtxSynchronize,
    nccl=nccl,
)
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=conv2d))
backends = SimpleNamespace(cudnn=SimpleNamespace(is_acceptable=bool))
sys.modules.update(
    {"torch.cuda": cuda, "torch.cuda.nccl": nccl, "torch.utils.cpp_extension": SimpleNamespace(CUDA_HOME=None)}
)
