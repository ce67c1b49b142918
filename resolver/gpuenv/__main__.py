"""The `gpuenv` program."""

import gc
import os
import sys

_M_MMAP_THRESHOLD = -3


def _give_back_large_buffers() -> None:
    """Fix the size from which glibc returns freed memory. Left to itself, it keeps each thread's largest index page."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def main() -> None:
    # Looking for cycles among the imports' many lasting objects takes a tenth of a quick command's time.
    gc.set_threshold(200_000)
    if sys.argv[1:2] in (["solve"], ["revive"]):
        _give_back_large_buffers()
    from gpuenv import cli
    from gpuenv.cli.common.signals import ending_children_on_signals
    from gpuenv.errors import Exit

    try:
        with ending_children_on_signals():
            cli.main()
    except SystemExit as ending:
        if ending.code == Exit.EXTERNAL:
            # After a failed install rattler's threads go on, and may crash a Python that is shutting down.
            sys.stdout.flush()
            os._exit(Exit.EXTERNAL)
        raise
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
