"""Import the framework named as the argument, and tell what became of it and of its libraries.

With a second argument, which is for a framework whose import has crashed, only its libraries are loaded.

The parent reads files meanwhile, writes what else to try to the JSON file `plan`, and closes standard input:

    own           the framework's own libraries, in the order to load them
    linked        the CUDA libraries that those name
    opens         the CUDA libraries that it opens once it looks for a GPU
    extensions    the libraries to load beside it
    trials        statements to run after it
    cudnn_parts   for each cuDNN soname, the libraries that it cannot do without
"""

import ctypes
import glob
import importlib
import json
import os
import re
import resource
import sys
import traceback
from functools import partial
from typing import Any, Callable, Dict, List, Optional

from ..child_process import in_child_process, tell
from ..frameworks.xla_frameworks import Jax
from ..library_search import find, mapped, path_of


def describe_errors(last: BaseException) -> List[str]:
    """Return the error with the file that raised it, then the errors that led to it."""
    lines: List[str] = []
    error: Optional[BaseException] = last
    while error and len(lines) < 5:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        files = [name for name in files if os.path.isabs(name) and "gpuenv_runtime" not in name]
        lines.append(f"{type(error).__name__}: {str(error).strip()}" + (f" (in {files[-1]})" if files else ""))
        error = error.__cause__ or error.__context__
    return lines


def failure(work: Callable[[], Any]) -> List[str]:
    """Return the errors that the work ends in. Empty if it succeeds."""
    try:
        work()
    except BaseException as error:
        return describe_errors(error)
    return []


def keep_to_this_folder() -> None:
    """Have what packages write when they are imported, such as Keras's settings, go to the current folder."""
    homes = ("HOME", "KERAS_HOME", "NUMBA_CACHE_DIR", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
    os.environ.update(dict.fromkeys(homes, os.getcwd()))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _import(name: str, opens: List[str]) -> None:
    """JAX's files do not say which libraries it opens, so they are added here."""
    module = importlib.import_module(name)
    if name == "torch":
        compiled = getattr(getattr(getattr(module, "_C", None), "_cudnn", None), "getCompileVersion", None)
        tell(cudnn_compiled=compiled and ".".join(map(str, compiled())))
    if name == "jax":
        jax = Jax()
        opens += jax.sonames() if jax.has_cuda else []
        for plugin in sorted(jax.site.glob("jax_plugins/xla_cuda*/xla_cuda_plugin.so"))[-1:]:
            module = importlib.import_module("jax_plugins." + plugin.parent.name)
            getattr(module, "_load_nvidia_libraries", lambda: None)()
            ctypes.CDLL(str(plugin))


def _cudnn_version(path: str) -> str:
    number = ctypes.CDLL(path).cudnnGetVersion()
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _nccl_version(path: str) -> str:
    number = ctypes.c_int()
    ctypes.CDLL(path).ncclGetVersion(ctypes.byref(number))
    major, rest = divmod(number.value, 10000 if number.value >= 20900 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _open(opens: List[str], plan: Dict[str, Any], errors: List[str]) -> None:
    opener = next(filter(re.compile(r"/(libtensorflow_framework|xla_cuda_plugin)\.so").search, mapped()), None)
    opener = opener or next((path for path in mapped() if path.endswith("/xla_extension.so")), None)
    opened = {soname: find(soname, opener) for soname in opens}
    errors = errors + [line for path in filter(None, opened.values()) for line in failure(partial(ctypes.CDLL, path))]
    for soname, parts in plan["cudnn_parts"].items():
        cudnn = path_of(soname)
        if cudnn:
            beside = glob.glob(os.path.join(glob.escape(os.path.dirname(cudnn)), soname.replace(".", "_*.", 1)))
            opened.update({part: find(part, cudnn) for part in [*parts, *map(os.path.basename, sorted(beside))]})
            tell(cudnn=in_child_process(partial(_cudnn_version, cudnn)))
    nccl = path_of("libnccl.so.2")
    tell(opened=opened, open_errors=errors, nccl=nccl and in_child_process(partial(_nccl_version, nccl)))


def main(framework: str, crashed: str = "") -> None:
    keep_to_this_folder()
    # The loader has read these. A child would write its trace to whichever folder it ran in.
    del os.environ["LD_DEBUG"], os.environ["LD_DEBUG_OUTPUT"]
    tell(pid=os.getpid())
    opens: List[str] = []
    errors = ["not imported"] if crashed else failure(partial(_import, framework, opens))
    tell(errors=errors)
    sys.stdin.read()
    with open("plan") as file:
        plan = json.load(file)
    tell(linked={soname: find(soname) for soname in plan["linked"]})
    # After a sound import they are there already. Extensions of old releases need their symbols to be global.
    mode = ctypes.RTLD_GLOBAL if errors else ctypes.RTLD_LOCAL
    unloaded = failure(lambda: [ctypes.CDLL(path, mode) for path in plan["own"]])
    _open(opens + plan["opens"], plan, unloaded)
    if not unloaded:
        # Two builds of one extension may register the same operators, so each gets a process of its own.
        tell(
            extensions={
                path: in_child_process(partial(failure, partial(ctypes.CDLL, path))) for path in plan["extensions"]
            }
        )
    tell(
        trials={
            code: in_child_process(partial(failure, partial(exec, code, {}))) for code in plan["trials"] if not errors
        }
    )
    # There is no point in waiting for the framework to take itself down.
    os._exit(0)
