"""Asking NVML, nvidia-smi, the kernel module and CUDA itself about the driver and its GPUs."""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from gpuenv import runtime
from gpuenv.host.profile import Gpu, Status
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.rules.gpus import known_card

WSL_DRIVER_FOLDER = "/usr/lib/wsl/lib"


@dataclass(frozen=True)
class DriverReport:
    source: str
    status: Status
    message: str = ""
    driver: Driver | None = None
    gpus: tuple[Gpu, ...] = ()
    lost: int = 0
    """The number of further GPUs that do not answer."""
    on_bus: bool = False
    """Without a driver, whether there is a card all the same."""


def _run(command: list[str], timeout: float) -> tuple[int, str] | None:
    """Run a command and return its exit code and output, or None if it hangs."""
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        # A process that is stuck inside the driver may outlive SIGKILL, so it is not waited for.
        process.kill()
        return None
    return process.returncode, output


def _gpu(name: str, capability: str = "", memory: int | None = None, uuid: str | None = None) -> Gpu:
    with suppress(ValueError):
        return Gpu(name, Capability.parse(capability), memory, uuid)
    card = known_card(name)
    return Gpu(name, card.capability if card else None, memory, uuid)


def _run_module(name: str, timeout: float) -> tuple[int, str] | None:
    """Run the `main` of a module of this folder, or of gpuenv.runtime, in a new Python."""
    # Told where the modules are, the child can skip `site`, which is most of a Python's start.
    library = find_spec("pynvml")
    folders = [os.path.dirname(path) for path in (__file__, runtime.__path__[0], library and library.origin) if path]
    start = f"import sys; sys.path += sys.argv[1:]; import {name}; {name}.main()"
    return _run([sys.executable, "-I", "-S", "-c", start, *folders], timeout)


def ask_nvml(timeout: float) -> DriverReport:
    result = _run_module("nvml", timeout)
    if result is None:
        return DriverReport("nvml", Status.HUNG)
    try:
        answer = json.loads(result[1].splitlines()[-1])
        driver = Driver.parse(answer["driver"]) if "driver" in answer else None
    except (ValueError, IndexError):
        return DriverReport("nvml", Status.BROKEN, f"NVML ended with status {result[0]} and no answer")
    gpus = tuple(_gpu(**gpu) for gpu in answer.get("gpus", ()))
    return DriverReport(
        "nvml", Status(answer["status"]), answer.get("message", ""), driver, gpus, answer.get("lost", 0)
    )


def ask_cuda(timeout: float) -> tuple[Gpu, ...]:
    """Return the GPUs that a CUDA program would see, in its order, or none if CUDA does not answer."""
    result = _run_module("runtime.probe.cards", timeout)
    with suppress(ValueError, IndexError):
        if result and result[0] == 0:
            return tuple(_gpu(**gpu) for gpu in json.loads(result[1].splitlines()[-1]))
    return ()


def ask_smi(timeout: float) -> DriverReport:
    source = "nvidia-smi"
    program = shutil.which(source) or shutil.which(source, path=WSL_DRIVER_FOLDER)
    if not program or not os.path.getsize(program):
        return DriverReport(source, Status.NO_DRIVER)
    fields = "driver_version,name,memory.total,uuid"
    # compute_cap is unknown before driver 510, and one unknown field fails the whole query.
    for query in (f"{fields},compute_cap", fields):
        try:
            result = _run([program, f"--query-gpu={query}", "--format=csv,noheader,nounits"], timeout)
        except OSError as error:
            return DriverReport(source, Status.BROKEN, f"{program} cannot be run: {error.strerror}")
        if result is None:
            return DriverReport(source, Status.HUNG)
        code, output = result
        if "not a valid field" not in output:
            break
    table = [row for row in csv.reader(output.splitlines(), skipinitialspace=True) if len(row) >= 4]
    lost = output.count("the device handle for GPU")
    if table and (code == 0 or lost):
        with suppress(ValueError):
            gpus = (_gpu(row[1], "".join(row[4:5]), int(row[2]) if row[2].isdigit() else None, row[3]) for row in table)
            return DriverReport(source, Status.OK, "", Driver.parse(table[0][0]), tuple(gpus), lost)
    if "version mismatch" in output:
        return DriverReport(source, Status.MISMATCH)
    if "No devices were found" in output and not lost:
        return DriverReport(source, Status.OK)
    if re.search(r"couldn't (communicate|find)|Driver Not Loaded", output):
        return DriverReport(source, Status.NO_DRIVER)
    return DriverReport(source, Status.BROKEN, output.strip().partition("\n")[0] or f"exit status {code}")


def ask_kernel(root: Path, *, list_gpus: bool) -> DriverReport:
    """Read the loaded module's version. Listing its GPUs enters the driver, so that is not done after a hang."""
    folder = root / "proc/driver/nvidia"
    gpus = []
    try:
        version = re.search(r"NVRM version:.*?\s(\d{3,4}(?:\.\d+){1,2})\s", (folder / "version").read_text())
        for path in sorted(folder.glob("gpus/*/information")) if list_gpus else ():
            facts = dict(re.findall(r"^(.+?):\s+(.*?)\s*$", path.read_text(), re.MULTILINE))
            gpus.append(_gpu(facts.get("Model", "Unknown"), uuid=facts.get("GPU UUID")))
    except OSError:
        version = None
    if not version:
        return DriverReport("kernel", Status.NO_DRIVER, on_bus=_has_card(root))
    return DriverReport("kernel", Status.OK, "", Driver.parse(version[1]), tuple(gpus))


def _has_card(root: Path) -> bool:
    """Return whether the PCI bus has a display controller of NVIDIA's, which it shows without any driver."""
    with suppress(OSError):
        return any(
            (device / "vendor").read_text().startswith("0x10de") and (device / "class").read_text().startswith("0x03")
            for device in root.glob("sys/bus/pci/devices/*")
        )
    return False
