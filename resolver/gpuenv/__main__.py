"""The `gpuenv` program."""

import gc
import os
import sys


def main() -> None:
    # Looking for cycles among the imports' many lasting objects takes a tenth of a quick command's time.
    gc.set_threshold(200_000)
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
