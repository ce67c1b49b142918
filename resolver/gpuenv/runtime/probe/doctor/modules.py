"""Import modules in turn, and tell of each how that went.

Each is given as [name, whether to fetch its public names too]. Packages such as vLLM load those only on demand.
A module that crashes or hangs ends this script, and the caller starts it again with the rest.
"""

import errno
import importlib
import os
import re
import signal
import sys
import traceback
from typing import Any, Dict, List, Optional, Tuple

from ..child_process import tell
from .imports import describe_errors, keep_to_this_folder

_MOST_NAMES = 60
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link", "os.chmod", "os.truncate")


def _guard(folders: Tuple[str, ...]) -> None:
    """Have the packages find no network, and these folders read-only. Python has the hook for that from 3.8."""

    def hook(event: str, arguments: Tuple[Any, ...]) -> None:
        if event in _CHANGES or (event == "open" and arguments[2] & _WRITING):
            paths = [os.fsdecode(each) for each in arguments[:2] if isinstance(each, (str, bytes, os.PathLike))]
            written = paths[-1] if paths and event in ("os.symlink", "os.link", "os.rename") else "".join(paths[:1])
            # Making a folder that is there changes nothing, and has an error of its own.
            if os.path.realpath(written).startswith(folders) and not (event == "os.mkdir" and os.path.isdir(written)):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), written)
        elif event in ("socket.connect", "socket.getaddrinfo"):
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    getattr(sys, "addaudithook", lambda _: None)(hook)
    # Some packages call pip for what they lack.
    os.environ.update(PIP_NO_INDEX="1", UV_OFFLINE="1", UV_NO_CACHE="1")


def _failure(error: BaseException) -> Dict[str, Any]:
    """Return the errors, outermost first, and the files that the import went through on its way to the first cause."""
    files: List[str] = []
    cause: Optional[BaseException] = error
    while cause and len(files) < 1000:
        files += [frame.f_code.co_filename for frame, _ in traceback.walk_tb(cause.__traceback__)]
        files += [cause.filename] if isinstance(cause, SyntaxError) and cause.filename else []
        cause = cause.__cause__
    files = [os.path.realpath(name) for name in files if os.path.isabs(name) and "gpuenv_runtime" not in name]
    return {"errors": describe_errors(error), "through": files}


def _import(name: str, with_names: bool) -> Dict[str, Any]:
    outcome: Dict[str, Any] = {}
    try:
        module = importlib.import_module(name)
        outcome["file"] = os.path.realpath(vars(module).get("__file__") or name)
        names = vars(module).get("__all__", ()) if with_names else ()
        for each in names if len(names) <= _MOST_NAMES else ():
            if re.match("[A-Za-z]", each):
                getattr(module, each, None)
    except BaseException as error:
        outcome.update(_failure(error))
    return outcome


def main(modules: List[Tuple[str, bool]], seconds: int) -> None:
    folder, sys.argv = os.getcwd(), sys.argv[:1]
    keep_to_this_folder()
    places = {os.path.realpath(place) + "/" for place in [sys.prefix, *filter(os.path.isabs, sys.path)]}
    _guard(tuple(place for place in places if not (folder + "/").startswith(place)))
    for name, with_names in modules:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
        outcome = _import(name, with_names)
        os.chdir(folder)
        tell(**{"import " + name: outcome})
    # A thread that a module has started must not keep the process alive.
    os._exit(0)
