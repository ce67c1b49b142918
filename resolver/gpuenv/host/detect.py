"""Find this machine's driver and GPUs."""

from __future__ import annotations

import os
import platform
import sys
from dataclasses import replace
from pathlib import Path

from gpuenv.errors import InputError
from gpuenv.host.profile import Host, Status
from gpuenv.host.queries import DriverReport, ask_kernel, ask_nvml, ask_smi
from gpuenv.host.visibility import visible_gpus
from gpuenv.model.release import Release

TIMEOUT_SECONDS = 20.0
"""Without persistence mode, a healthy driver can take ten seconds to wake eight cards."""
DMESG_ADVICE = "Look for NVRM lines in `dmesg`; a reboot often helps."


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
    report = _best_report(root, timeout)
    gpus, visibility_note = visible_gpus(report, timeout)
    kernel_release = root / "proc/sys/kernel/osrelease"
    host = Host(
        status=report.status,
        source=report.source if report.status != Status.NO_DRIVER else None,
        driver=report.driver,
        gpus=gpus,
        lost=report.lost,
        idle_card=report.on_bus,
        platform=this_platform(),
        glibc=this_glibc(),
        wsl=kernel_release.exists() and "microsoft" in kernel_release.read_text().lower(),
        container=any((root / mark).exists() for mark in (".dockerenv", "run/.containerenv", ".singularity.d"))
        or "KUBERNETES_SERVICE_HOST" in os.environ,
    )
    if host.status == Status.OK and not host.gpus:
        host = replace(host, status=Status.HIDDEN if report.gpus else Status.NO_GPU)
    return replace(host, detail=_status_detail(host, report, timeout, visibility_note))


def _timeout() -> float:
    try:
        return float(os.environ.get("GPUENV_DETECT_TIMEOUT") or TIMEOUT_SECONDS)
    except ValueError:
        raise InputError("GPUENV_DETECT_TIMEOUT must be a number of seconds.") from None


def _best_report(root: Path, timeout: float) -> DriverReport:
    report = ask_nvml(timeout)
    if report.status in (Status.NO_DRIVER, Status.BROKEN):
        second = ask_smi(timeout)
        report = report if second.status == Status.NO_DRIVER else second
    if report.driver:
        return report
    kernel = ask_kernel(root, list_gpus=report.status not in (Status.HUNG, Status.OK))
    if report.status == Status.NO_DRIVER:
        return kernel
    return replace(report, driver=kernel.driver, gpus=kernel.gpus)


def _status_detail(host: Host, report: DriverReport, timeout: float, visibility_note: str) -> str:
    match host.status:
        case Status.NO_DRIVER if host.wsl:
            return "No NVIDIA driver was found. WSL uses the Windows driver: install it there, not in Linux."
        case Status.NO_DRIVER if host.container:
            return "No NVIDIA driver was found. A container sees one only if it is started with its GPUs."
        case Status.NO_DRIVER if host.idle_card:
            return "No NVIDIA driver was found, though the machine has one of NVIDIA's cards."
        case Status.NO_DRIVER:
            return "No NVIDIA driver was found."
        case Status.NO_GPU:
            return "The NVIDIA driver answers, but it has no GPU."
        case Status.HIDDEN:
            return visibility_note
        case Status.MISMATCH:
            module = f" ({host.driver})" if host.driver else ""
            advice = "Remove the driver packages from the image" if host.container else "Reboot after a driver upgrade"
            return f"Driver/library version mismatch: the libraries differ from the kernel module{module}. {advice}."
        case Status.HUNG:
            return f"The NVIDIA driver hangs: {report.source} gave no answer in {timeout:g} s."
        case Status.BROKEN:
            return f"The NVIDIA driver is not working: {report.message.rstrip('.')}."
    lost = (
        f"{host.lost} of the {len(report.gpus) + host.lost} GPUs cannot be reached, which can stop CUDA on the others "
        f"too. {DMESG_ADVICE}"
    )
    return " ".join(text for text in (host.lost and lost, visibility_note) if text)
