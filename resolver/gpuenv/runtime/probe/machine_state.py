"""Telling an error that comes from the state of the machine from a fault of the environment."""

import importlib
import os
import re
import signal
from contextlib import contextmanager, suppress
from typing import Iterator, Optional, Tuple

from .cards import Card
from .checks import Blocked, Checks, Skipped, describe

# As CUDA, torch, TensorFlow and JAX word them.
_BUSY = re.compile(
    r"busy or unavailable|DEVICES?_UNAVAILABLE|DevicesUnavailable|exclusive-thread device already in use"
)
_FULL = re.compile(r"out.?of.?memory|RESOURCE.?EXHAUSTED|_ALLOC_FAILED|\bOOM\b", re.IGNORECASE)
# A library that cannot get its memory says these, but so does one that is broken.
_PERHAPS_FULL = re.compile(
    r"_NOT_INITIALIZED|_INTERNAL_ERROR|cuDNN algorithm|convolution algorithm|find an engine|unhandled cuda error"
    r"|DNN library|without BLAS|Blas \w+ launch failed|initialize BLAS",
    re.IGNORECASE,
)
_SYSTEM_ERROR = re.compile(r"system.?error|shared memory|No space left", re.IGNORECASE)
# NCCL takes about 10 MiB there for each channel between two GPUs. Docker's default is 64 MiB in all.
_SHARED_MEMORY_MIB = 256


@contextmanager
def blocked_if_gpu_is_taken(gpu: str, card: Optional[Card]) -> Iterator[None]:
    """Raise Blocked in place of an error that says that the GPU is taken or full."""
    try:
        yield
    except Skipped:
        raise
    except Exception as error:
        words = describe(error)
        if _BUSY.search(words):
            raise Blocked(f"{gpu} is busy, or in exclusive mode and taken: {words}") from None
        if _FULL.search(words):
            raise Blocked(f"{gpu} is full: {words}") from None
        if card and card.is_nearly_full and _PERHAPS_FULL.search(words):
            raise Blocked(f"{card} is nearly full, with {card.free_mib} MiB free: {words}") from None
        raise


def _nccl_release() -> Tuple[int, ...]:
    """Return the major and minor numbers of torch's NCCL, or none for a torch without NCCL."""
    with suppress(AttributeError, RuntimeError):
        version = importlib.import_module("torch.cuda.nccl").version()
        # Before torch 1.10 it is one number, which has a digit more from NCCL 2.9.
        if isinstance(version, int):
            return divmod(version // 100, 100 if version >= 10000 else 10)
        return tuple(version[:2])
    return ()


def _small_shared_memory() -> str:
    with suppress(OSError):
        space = os.statvfs("/dev/shm")
        free = space.f_bavail * space.f_frsize >> 20
        if space.f_blocks and free < _SHARED_MEMORY_MIB:
            return f"/dev/shm has {free} MiB free, too little for NCCL; a container gets more with `--shm-size 8g`"
    return ""


@contextmanager
def blocked_if_nccl_cannot_work(count: int, wsl: bool, checks: Checks) -> Iterator[None]:
    """Raise Blocked where WSL or a small /dev/shm keeps NCCL from working over `count` GPUs."""
    release = _nccl_release() if wsl else ()
    named = "NCCL " + ".".join(map(str, release))
    if release and release < (2, 10):
        raise Blocked(f"{named} does not run under WSL, which it supports from 2.10")
    reason = _small_shared_memory()
    if reason:
        # It touches a page that the full file system cannot give it.
        checks.expect_signal(signal.SIGBUS, reason)
    elif release == (2, 10) and count > 1:
        reason = f"{named} cannot connect several GPUs under WSL"
    try:
        yield
    except RuntimeError as error:
        if "/dev/shm" in str(error):
            reason = reason or "/dev/shm is too small for NCCL"
        if reason and _SYSTEM_ERROR.search(str(error)):
            raise Blocked(f"{reason}: {describe(error)}") from None
        raise
