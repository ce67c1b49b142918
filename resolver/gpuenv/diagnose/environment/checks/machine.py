"""The machine around an environment: its driver, how a container or WSL passes that on, and its shared memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.diagnose.environment.loader_variables import VariableEntry
from gpuenv.host.detect import DMESG_ADVICE
from gpuenv.host.profile import Host, Status
from gpuenv.host.queries import WSL_DRIVER_FOLDER
from gpuenv.model.machine.cuda_compat import CudaCompat
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.runtime.cuda_compat import FOLDER
from gpuenv.tables import settings

_WITH_GPUS = (
    "Start the container with its GPUs: `docker run --gpus all`, `apptainer run --nv`, or a GPU limit for the pod."
)
_DRIVER_PACKAGE = re.compile(r"(libnvidia-compute-\d+[\w-]*|libcuda1[\w-]*|nvidia-driver-\d+[\w-]*)(:\w+)?\.list")


@dataclass(frozen=True)
class Machine:
    host: Host
    facts: Mapping[str, Any]
    """What runtime/probe/doctor/build_tools.py reported."""
    root: Path
    compat: CudaCompat | None = None
    """That of the environment's lock."""

    @property
    def _cards(self) -> list[Target]:
        host = self.host
        known = ((gpu.name, gpu.capability) for gpu in host.gpus if gpu.capability)
        return [Target(capability=gpu, name=name, driver=host.driver, wsl=host.wsl) for name, gpu in known]

    @property
    def wants_compat(self) -> bool:
        """Whether the lock's cuda-compat is to stand in for this machine's driver."""
        return bool(self.compat and any(map(self.compat.serves, self._cards)))

    @property
    def loads_compat(self) -> bool:
        return bool(self.libcuda and self.libcuda.resolve().parent.name == FOLDER)

    @property
    def libcuda(self) -> Path | None:
        """The user-space half of the driver, as the environment's Python finds it."""
        return Path(self.facts["libcuda"]) if self.facts.get("libcuda") else None

    @property
    def libcuda_version(self) -> Driver | None:
        match = self.libcuda and re.search(r"\.so\.([1-9]\d\d+(\.\d+){1,2})$", self.libcuda.resolve().name)
        return Driver(match[1]) if match else None

    @property
    def driver(self) -> Driver | None:
        """The driver as CUDA sees it, which is a forward-compatibility libcuda's if one starts."""
        return (self.libcuda_version if self.facts.get("cuda_status") == 0 else None) or self.host.driver

    @property
    def display_cards(self) -> Mapping[str, str]:
        """The names of the small cards beside a larger one, by capability. They are not examined."""
        return dict(self.facts.get("display_cards", {}))

    def _driver_packages(self) -> list[str]:
        """Return the driver packages that dpkg installed. A container or WSL should only have the host's, mounted."""
        lists = sorted(self.root.glob("var/lib/dpkg/info/[ln]*.list"))
        return [match[1] for path in lists if (match := _DRIVER_PACKAGE.fullmatch(path.name))]

    def _wrong_libcuda(self) -> tuple[str, str] | None:
        """Return the cause id and the words for what is wrong with the libcuda in use, or None if nothing is."""
        status, version, module = self.facts.get("cuda_status"), self.libcuda_version, self.host.driver
        if not self.libcuda or self.host.status == Status.HIDDEN:
            return None
        if self.wants_compat and not self.loads_compat and self.driver == module:
            return "driver-too-old", f"is not that of {self.compat}, which driver {module} needs for this environment"
        if status == 0:
            return None
        if self.compat and self.loads_compat and self._cards and not self.wants_compat:
            reason = self.compat.why_not(self._cards[0]) or f"driver {module} does not need it"
            return "driver-library-mismatch", f"is cuda-compat's, which is not for this machine: {reason}"
        if self.host.wsl and version and not self.libcuda.resolve().is_relative_to(self.root / "usr/lib/wsl"):
            return "driver-library-mismatch", "is a Linux driver's, which cannot reach the GPU under WSL"
        if module and version and version != module and not self.host.wsl and status != 804 and not self.wants_compat:
            return "driver-library-mismatch", f"is of driver {version}, and the kernel module of {module}"
        known = settings("doctor")["cuda_errors"].get(str(status))
        return (known["id"], known["text"]) if known and (module or self.host.status.is_fault) else None

    def _driver_evidence(self) -> list[str]:
        host, status = self.host, self.facts.get("cuda_status")
        evidence = [host.detail] * (host.status != Status.OK)
        evidence += [f"The kernel module is {host.driver}"] * bool(host.driver and not host.wsl)
        evidence += [f"The loader takes {self.libcuda}"] if self.libcuda else ["The loader finds no libcuda.so.1"]
        evidence += [f"cuInit returns error {status}"] * bool(status)
        return [*evidence, *filter(None, [self.facts.get("libcuda_error")])]

    def driver_fault(self, entry: VariableEntry | None) -> DoctorFinding | None:
        """Return what is wrong with the driver. `entry` is that of the user's variable that brings in its libcuda."""
        return self._mismatched_driver(entry) or self._unreachable_driver(entry)

    def _mismatched_driver(self, entry: VariableEntry | None) -> DoctorFinding | None:
        host, wrong, evidence = self.host, self._wrong_libcuda(), self._driver_evidence()
        if not wrong and host.status != Status.MISMATCH:
            return None
        cause, text = wrong or ("driver-library-mismatch", "")
        summary = f"The libcuda in use {text}." if wrong else "The driver's libraries and kernel module differ."
        fix = "Reboot, so that the kernel loads the module of the installed driver."
        if host.container or host.wsl:
            where, packages = "WSL" if host.wsl else "the container", self._driver_packages()
            evidence += [f"A driver is installed inside {where}: {', '.join(packages)}"] * bool(packages)
            purge = f" (`apt-get purge {' '.join(packages)}`)" * bool(packages)
            fix = f"Remove the driver from {where}{purge}: it must use only the host's."
        if wrong and self.wants_compat:
            fix = "Solve again without --forward-compat, or upgrade the driver."
            fix = fix if self.loads_compat else "Run `gpuenv install`, and activate the environment again."
        finding = DoctorFinding(id=cause, summary=summary, evidence=tuple(evidence), fix=fix)
        return finding.blaming(entry if wrong else None)

    def _unreachable_driver(self, entry: VariableEntry | None) -> DoctorFinding | None:
        host, status, evidence = self.host, self.facts.get("cuda_status"), self._driver_evidence()
        blamed = None
        if host.status == Status.HIDDEN:
            summary, fix = "Every GPU is hidden from programs.", "Unset CUDA_VISIBLE_DEVICES, or name a GPU in it."
        elif host.lost:
            summary, fix = "The driver has lost a GPU.", DMESG_ADVICE
            evidence.insert(0, f"{host.lost} of the cards that NVML counts cannot be reached")
        elif host.status.is_fault:
            summary, fix = "The NVIDIA driver does not work.", DMESG_ADVICE
        elif host.status == Status.OK and "libcuda" in self.facts and not self.libcuda and host.container:
            summary, fix = "The host has an NVIDIA driver, but this container was not given it.", _WITH_GPUS
        elif host.status == Status.OK and "libcuda" in self.facts and (not self.libcuda or status != 0):
            summary = "The machine has a GPU, but CUDA cannot reach it from this environment."
            fix = "Check that /dev/nvidia-uvm exists and is readable; `nvidia-modprobe -u -c 0` makes it."
            if not self.libcuda or "libcuda_error" in self.facts:
                fix = f"Put {WSL_DRIVER_FOLDER} on LD_LIBRARY_PATH." if host.wsl else "Install the driver's libraries."
                blamed = entry
        else:
            return None
        return DoctorFinding(id="driver-not-visible", summary=summary, evidence=tuple(evidence), fix=fix).blaming(
            blamed
        )

    def notes(self) -> Iterator[str]:
        """Yield the notes for a machine whose driver works so far."""
        for card in self.display_cards.values():
            yield f"{card} is a small card beside a larger one, and was left out. Name it with --gpu to include it."
        if (self.host.container or self.host.wsl) and (packages := self._driver_packages()):
            yield (
                f"A driver is installed inside {'WSL' if self.host.wsl else 'this container'} ({', '.join(packages)}). "
                "It stops CUDA wherever it is loaded and the host's differs, so remove it."
            )

    def absent_gpu(self) -> DoctorFinding | None:
        """Return a finding if there is no GPU. That is no fault in itself, since a login node has none."""
        host = self.host
        if host.status not in (Status.NO_DRIVER, Status.NO_GPU):
            return None
        fix = "If this machine has an NVIDIA GPU, install its driver" + (" in Windows." if host.wsl else ".")
        fix = _WITH_GPUS if host.container else fix
        return DoctorFinding(
            id="driver-not-visible",
            summary="No GPU can be reached from here.",
            evidence=(host.detail,),
            fix=f"{fix} To examine the environment for another machine, pass --gpu and --driver.",
        )

    def unlinked_libcuda(self, cudnn: Path | None) -> Iterator[DoctorFinding]:
        """Check that cuDNN 8 can open libcuda.so by that bare name, which WSL leaves out of the loader's cache."""
        if self.host.wsl and self.libcuda and not self.facts["libcuda_link"] and cudnn and ".so.8" in cudnn.name:
            yield DoctorFinding(
                id="wsl-libcuda-not-found",
                summary="cuDNN 8 would abort at the first convolution, because it cannot open libcuda.so.",
                evidence=(f"The loader finds {self.libcuda}, but no libcuda.so", f"The cuDNN in use is {cudnn}"),
                fix=f"Put {WSL_DRIVER_FOLDER} on LD_LIBRARY_PATH.",
                libraries=(str(self.libcuda), str(cudnn)),
            )

    def shared_memory(self) -> Iterator[DoctorFinding]:
        folder = self.root / "dev/shm"
        size = os.statvfs(folder) if folder.is_dir() else None
        if size and 0 < (megabytes := size.f_blocks * size.f_frsize >> 20) < settings("doctor")["shm_megabytes"]:
            in_container = "Start the container with `--shm-size 8g`, or mount a memory emptyDir there in a pod."
            yield DoctorFinding(
                id="shm-too-small",
                summary="Shared memory is so small that DataLoader workers and NCCL die of bus errors.",
                evidence=(f"/dev/shm holds {megabytes} MiB",),
                fix=in_container if self.host.container else "Enlarge it: `mount -o remount,size=8g /dev/shm`.",
            )
