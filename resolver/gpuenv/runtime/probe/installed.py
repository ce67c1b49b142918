"""Print which of the modules named as arguments are installed, without importing them."""

import importlib.util
import sys


def main() -> None:
    print(*filter(importlib.util.find_spec, sys.argv[1:]))


if __name__ == "__main__":
    main()
