"""The check of which libcuda an environment with cuda-compat gets on this machine, and whether that one starts."""

import os
from typing import Any, Dict, List

from ...cuda_compat import FOLDER, is_wanted
from .. import driver
from ..checks import Failed, Skipped, Steps
from ..child_process import in_child_process
from ..library_search import find

_SECONDS = 120
_REFUSALS = {
    803: "it does not accept this machine's driver",
    804: "it does not support this GPU, which NVIDIA does not count as a data-centre card",
}


def _start_cuda() -> int:
    """Return cuInit's error, or 0."""
    try:
        driver.call("cuInit", 0)
    except driver.CudaError as error:
        return error.code
    return 0


def _check(rule: List[str], compile_only: bool) -> str:
    found = find("libcuda.so.1")
    if not found:
        raise Skipped("this machine has no driver, so cuda-compat is not in use")
    path = os.path.realpath(found)
    is_loaded, wanted = os.path.basename(os.path.dirname(path)) == FOLDER, is_wanted(*rule)
    code = None if compile_only else in_child_process(_start_cuda, _SECONDS)
    if code in _REFUSALS:
        cure = "" if wanted else ". It is not for this machine: take its folder out of LD_LIBRARY_PATH"
        raise Failed(f"{path} gives CUDA error {code}: {_REFUSALS[code]}{cure}")
    if wanted and not is_loaded:
        raise Failed(f"this machine's driver needs cuda-compat, but the loader takes {path}")
    return f"{path} stands in for the driver's own" if is_loaded else f"the driver's own is in use, {path}"


def libcuda_steps(settings: Dict[str, Any]) -> Steps:
    rule = settings.get("with_kernel") and "package" not in settings and settings.get("cuda_compat")
    return [("libcuda", lambda: _check(rule, settings["compile_only"]), [])] if rule else []
