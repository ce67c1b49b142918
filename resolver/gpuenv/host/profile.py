"""A machine as `gpuenv detect` sees it, and the JSON in which it travels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from gpuenv.errors import InputError
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.driver import Driver
from gpuenv.model.release import Release

PROFILE_VERSION = 1


class Status(str, Enum):
    OK = "ok"
    NO_DRIVER = "no-driver"
    NO_GPU = "no-gpu"
    HIDDEN = "gpus-hidden"
    MISMATCH = "driver-library-mismatch"
    HUNG = "driver-hung"
    BROKEN = "driver-error"

    @property
    def is_fault(self) -> bool:
        return self in (Status.MISMATCH, Status.HUNG, Status.BROKEN)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Capability | None
    """The capability is None if the driver is too old to report it and the name is not in the table."""
    memory_mib: int | None = None
    uuid: str | None = None


@dataclass(frozen=True, kw_only=True)
class Host:
    status: Status
    detail: str = ""
    """What is wrong, or worth knowing, as a sentence."""
    source: str | None = None
    """The tool that answered: `nvml`, `nvidia-smi` or `kernel`."""
    driver: Driver | None = None
    gpus: tuple[Gpu, ...] = ()
    lost: int = 0
    """The number of further GPUs that the driver cannot reach. A profile mentions them only in `detail`."""
    platform: str
    glibc: Release | None = None
    wsl: bool = False
    container: bool = False
    idle_card: bool = False
    """Whether the machine has one of NVIDIA's cards, though no driver answers for it."""

    @property
    def lacks_gpu(self) -> bool:
        """Whether nothing suggests that it has an NVIDIA GPU. One that is hidden or out of order still counts."""
        return self.status in (Status.NO_DRIVER, Status.NO_GPU) and not self.idle_card

    def to_json(self) -> dict[str, Any]:
        return {
            "version": PROFILE_VERSION,
            "status": self.status.value,
            "detail": self.detail,
            "source": self.source,
            "driver": self.driver and str(self.driver),
            "gpus": [
                {
                    "name": gpu.name,
                    "capability": gpu.capability and str(gpu.capability),
                    "memory_mib": gpu.memory_mib,
                }
                for gpu in self.gpus
            ],
            "platform": self.platform,
            "glibc": self.glibc and str(self.glibc),
            "wsl": self.wsl,
            "container": self.container,
        } | ({"idle_card": True} if self.idle_card else {})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Host:
        return cls(
            status=Status(data["status"]),
            detail=str(data.get("detail", "")),
            source=data.get("source"),
            driver=Driver.parse(str(data["driver"])) if data["driver"] else None,
            gpus=tuple(
                Gpu(
                    str(gpu["name"]),
                    Capability.parse(str(gpu["capability"])) if gpu["capability"] else None,
                    gpu.get("memory_mib"),
                )
                for gpu in data["gpus"]
            ),
            platform=str(data["platform"]),
            glibc=Release.parse(data["glibc"]) if data.get("glibc") else None,
            wsl=bool(data.get("wsl")),
            container=bool(data.get("container")),
            idle_card=bool(data.get("idle_card")),
        )


def parse_profile(data: Any, path: str) -> Host:
    """Return the host that the JSON of a file describes."""
    not_a_profile = f"{path} is not the output of `gpuenv detect --json`"
    try:
        if data["version"] > PROFILE_VERSION:
            raise InputError(f"{path} was written by a newer gpuenv (format {data['version']}). Upgrade gpuenv.")
        return Host.from_json(data)
    except KeyError as error:
        raise InputError(f"{not_a_profile}: it has no {error}.") from error
    except ValueError as error:
        raise InputError(f"{not_a_profile}: {error}.") from error
    except (TypeError, AttributeError) as error:
        raise InputError(f"{not_a_profile}: a value has the wrong type.") from error
