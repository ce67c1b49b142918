"""Import a repository's third-party modules in turn, and tell how each went.

Each is given as {module, names}. An import may leave the process in a state that spoils later ones, so a failure is
believed only of the first. This script ends at any failure, and its caller starts it again from there.
"""

import importlib
import importlib.util
import os
import signal
import sys
import traceback
from typing import Any, Dict, List

from .child_process import tell


def _import(module: str, names: List[str]) -> None:
    imported = __import__(module, fromlist=[name for name in names if name != "*"] or ["__name__"])
    for name in names:
        if name != "*" and not hasattr(imported, name):
            raise ImportError(f"cannot import name {name!r} from {module!r}", name=module)


def _describe(error: BaseException) -> Dict[str, Any]:
    """Return the facts of a failure. Lazy importers wrap the real error, so they are those of its first cause."""
    text = traceback.format_exc()
    for _ in range(10):
        error = error.__cause__ or error
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [str(frame.f_globals.get("__name__", "")).partition(".")[0] for frame in frames]
    return {
        "error": f"{type(error).__name__}: {error}",
        "traceback": text,
        "through": [name for name in modules if name not in ("importlib", "gpuenv_runtime", "")],
    }


def main(imports: List[Dict[str, Any]], seconds: int) -> None:
    sys.argv = sys.argv[:1]
    for number, each in enumerate(imports):
        top = each["module"].partition(".")[0]
        if top not in sys.modules and not importlib.util.find_spec(top):
            tell(error=f"ModuleNotFoundError: No module named {top!r}")
            continue
        signal.alarm(seconds)
        try:
            _import(each["module"], each["names"])
        except BaseException as error:
            if number == 0:
                tell(**_describe(error))
            break
        tell()
    # A thread that a module has started must not keep the process alive.
    os._exit(0)
