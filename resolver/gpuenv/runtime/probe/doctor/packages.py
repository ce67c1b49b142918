"""Tell, for each GPU package, which of its libraries do not load and which CUDA libraries the environment lacks."""

import resource
from typing import Any, Dict

from ..child_process import tell
from ..packages.loading import Loading


def main(packages: Dict[str, Dict[str, Any]]) -> None:
    """`packages` gives, by name, the arguments of `Loading`."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name, arguments in packages.items():
        loading = Loading(**arguments)
        tell(**{name: {"errors": loading.errors, "absent": loading.absent, "opened": loading.places}})
