"""Find this machine's driver and GPUs."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import replace
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.host.profile import Host, Status
from gpuenv.host.queries import Reading, ask_kernel, ask_nvml, ask_smi
from gpuenv.host.visibility import visible_gpus
from gpuenv.model.release import Release

TIMEOUT_SECONDS = 20.0
"""Without persistence mode, a healthy driver can take ten seconds to wake eight cards."""


def this_platform() -> str:
    machine = platform.machine().lower()
    system = {"darwin": "osx", "win32": "win"}.get(sys.platform, sys.platform)
    return f"{system}-{'64' if machine in ('x86_64', 'amd64') else machine}"


def this_glibc() -> Release | None:
    library, version = platform.libc_ver()
    return Release.parse(version) if library == "glibc" else None


def detect(*, root: Path = Path("/")) -> Host:
    """Describe this machine. `root` is where /proc and the marks of a container are looked for."""
    timeout = _timeout()
    reading = _best_reading(root, timeout)
    gpus, about_visible = visible_gpus(reading, timeout)
    kernel_release = root / "proc/sys/kernel/osrelease"
    host = Host(
        status=reading.status,
        source=reading.source if reading.status != Status.NO_DRIVER else None,
        driver=reading.driver,
        gpus=gpus,
        lost=reading.lost,
        platform=this_platform(),
        glibc=this_glibc(),
        wsl=kernel_release.exists() and "microsoft" in kernel_release.read_text().lower(),
        container=any((root / mark).exists() for mark in (".dockerenv", "run/.containerenv", ".singularity.d"))
        or "KUBERNETES_SERVICE_HOST" in os.environ,
    )
    if host.status == Status.OK and not host.gpus:
        host = replace(host, status=Status.HIDDEN if reading.gpus else Status.NO_GPU)
    return replace(host, detail=_explain(host, reading, timeout, about_visible))


def _timeout() -> float:
    try:
        return float(os.environ.get("GPUENV_DETECT_TIMEOUT") or TIMEOUT_SECONDS)
    except ValueError:
        raise InputError("GPUENV_DETECT_TIMEOUT must be a number of seconds.") from None


def _best_reading(root: Path, timeout: float) -> Reading:
    reading = ask_nvml(timeout)
    if reading.status in (Status.NO_DRIVER, Status.BROKEN):
        second = ask_smi(timeout)
        reading = reading if second.status == Status.NO_DRIVER else second
    if reading.driver:
        return reading
    kernel = ask_kernel(root, list_gpus=reading.status not in (Status.HUNG, Status.OK))
    if reading.status == Status.NO_DRIVER:
        return kernel
    return replace(reading, driver=kernel.driver, gpus=kernel.gpus)


def _explain(host: Host, reading: Reading, timeout: float, about_visible: str) -> str:
    match host.status:
        case Status.NO_DRIVER if host.wsl:
            return "No NVIDIA driver was found. WSL uses the Windows driver: install it there, not in Linux."
        case Status.NO_DRIVER if host.container:
            return "No NVIDIA driver was found. A container sees one only if it is started with its GPUs."
        case Status.NO_DRIVER:
            return "No NVIDIA driver was found."
        case Status.NO_GPU:
            return "The NVIDIA driver answers, but it has no GPU."
        case Status.HIDDEN:
            return about_visible
        case Status.MISMATCH:
            module = f" ({host.driver})" if host.driver else ""
            cure = "Remove the driver packages from the image" if host.container else "Reboot after a driver upgrade"
            return f"Driver/library version mismatch: the libraries differ from the kernel module{module}. {cure}."
        case Status.HUNG:
            return f"The NVIDIA driver hangs: {reading.source} gave no answer in {timeout:g} s."
        case Status.BROKEN:
            return f"The NVIDIA driver is not working: {reading.message.rstrip('.')}."
    lost = (
        f"{host.lost} of the {len(reading.gpus) + host.lost} GPUs cannot be reached, which can stop CUDA on the others "
        "too. Look for NVRM lines in `dmesg`; a reboot often helps."
    )
    return " ".join(text for text in (host.lost and lost, about_visible) if text)
