"""What glibc's dynamic loader says: its trace under LD_DEBUG, and its errors."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import Enum

TRACE = {"LD_DEBUG": "libs,files", "LD_DEBUG_OUTPUT": "trace"}
"""With these variables, each process writes to the file `trace.PID`."""

_EVENT = re.compile(r"^ *(\d+):\s+(?:trying file=(.+)|file=(.+) \[\d+\];  (generating|destroying) link map)$", re.M)


def loaded_files(trace: str, pid: int) -> list[str]:
    """Return the files that a process loaded, in order. Those that a failed dlopen dropped again come last."""
    kept: list[str] = []
    dropped: list[str] = []
    tried = ""
    for process, attempt, name, verb in _EVENT.findall(trace):
        if int(process) != pid:
            continue
        if attempt:
            tried = attempt
        elif verb == "generating":
            kept.append(name if "/" in name else tried)
        elif name in kept:
            kept.remove(name)
            dropped.insert(0, name)
    return list(dict.fromkeys(map(os.path.normpath, [*kept, *dropped])))


class Fault(Enum):
    """The ways in which loading fails. Each value is a pattern that finds the library at fault, and what it lacks."""

    NOT_FOUND = r"(?P<name>[^\s:]+): cannot open shared object file"
    SYMBOL = r"(?P<file>/[^:\n]+): undefined symbol: (?P<name>\w+)"
    SYMBOL_VERSION = r"(?P<file>/[^:\n]+): symbol (?P<name>\w+),? version \S+ not defined"
    VERSION = r"(?P<file>/[^:\n]+): version `(?P<name>[^']+)' not found"
    STACK = r"(?P<file>[^\s:]+): cannot enable executable stack"
    DAMAGED = r"(?P<file>[^\s:]+): (?:file too short|invalid ELF header|wrong ELF class|ELF load command)"


@dataclass(frozen=True)
class LoaderError:
    fault: Fault
    file: str
    name: str
    line: str
    """The loader's own words."""


def loader_error(text: str) -> LoaderError | None:
    """Return the loader's error in a message, whatever a framework wrapped it in."""
    for fault in Fault:
        if match := re.search(rf"{fault.value}(?:(?! \(in /).)*", text):
            parts = match.groupdict()
            file = parts.get("file")
            return LoaderError(fault, os.path.normpath(file) if file else "", parts.get("name", ""), match[0])
    return None
