"""The `gpuenv` program."""

import gc


def main() -> None:
    # Looking for cycles among the imports' many lasting objects takes a tenth of a quick command's time.
    gc.set_threshold(200_000)
    from gpuenv import cli
    from gpuenv.cli.common.signals import ending_children_on_signals

    try:
        with ending_children_on_signals():
            cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
