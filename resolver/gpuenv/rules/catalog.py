"""The framework builds that gpuenv's tables know."""

from functools import cache

from packaging.version import Version

from gpuenv.model.build import Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.tables import rows


def build_from_row(framework: str, row: dict[str, str], evidence: Evidence) -> Build:
    return Build(
        framework=framework,
        version=Version(row["version"]),
        source=row["source"],
        platform=row["platform"],
        cuda=Release.parse(row["cuda"]),
        code=GpuCode.of(row["code"].split()),
        evidence=evidence,
        cudnn=Version(row["cudnn"].removeprefix(">=")) if row["cudnn"] else None,
        cudnn_is_floor=row["cudnn"].startswith(">="),
        pythons=tuple(map(Release.parse, row.get("pythons", "").split())),
        glibc=Release.parse(row["glibc"]) if row.get("glibc") else None,
    )


@cache
def catalog(framework: str, evidence: Evidence) -> tuple[Build, ...]:
    """Return the CUDA builds in the framework's table of measured builds, or in that of declared ones."""
    table = rows(f"{framework}-{evidence.value}")
    return tuple(build_from_row(framework, row, evidence) for row in table if row["cuda"])
