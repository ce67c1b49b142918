"""The rules, by the names that signatures use."""

from __future__ import annotations

from collections.abc import Callable

from gpuenv.diagnose.log.owners import Scene
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.diagnose.log.rules import binaries, interfaces, modules, requirements
from gpuenv.diagnose.log.rules.reading import Reading

RULES: dict[str, Callable[[Hit, Scene], Reading | None]] = {
    "symbol": binaries.by_symbol,
    "number": binaries.by_number,
    "soname": binaries.by_soname,
    "dll": binaries.by_dll,
    "own_library": binaries.by_own_library,
    "module": modules.by_module,
    "checkout": modules.by_checkout,
    "bound": requirements.by_bound,
    "requirement": requirements.by_requirement,
    "channel": requirements.by_channel,
    "removal": interfaces.by_removal,
    "attribute": interfaces.by_attribute,
    "call": interfaces.by_call,
    "identifier": interfaces.by_identifier,
    "name": interfaces.by_name,
    "syntax": interfaces.by_syntax,
    "import": interfaces.by_import,
}
