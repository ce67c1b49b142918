"""What has to be true of the packages around a torch build, beyond what their metadata says."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.compat.tables import rows, settings
from gpuenv.request.request import Request

COMPANIONS = ("torchvision", "torchaudio")


def is_compiled_dependent(name: str, request: Request) -> bool:
    return name in settings("torch")["compiled_dependents"] and not _pure_python_pin(name, request)


def exact_pin(name: str, request: Request) -> Version | None:
    pins = (s.version.removesuffix(".*") for s in request.specifier(name) if s.operator == "==")
    return next(map(Version, pins), None)


def _pure_python_pin(name: str, request: Request) -> bool:
    pure, pin = settings("torch")["pure_python"].get(name), exact_pin(name, request)
    return bool(pure and pin and pin in SpecifierSet(pure))


def paired_release(name: str, torch: Version) -> Version | None:
    """The companion that was released with this torch, or with the last one before it in the table."""
    earlier = [row[name] for row in rows("torch-companions") if Version(row["torch"]) <= torch]
    return Version(earlier[-1]) if earlier and earlier[-1] else None


def pairing(name: str, torch: Version, request: Request) -> SpecifierSet:
    """The releases of a companion that are compiled for this torch."""
    paired = paired_release(name, torch)
    if paired is None or _pure_python_pin(name, request):
        return SpecifierSet()
    if torch > Version(rows("torch-companions")[-1]["torch"]):
        return SpecifierSet(f">={paired}")
    return SpecifierSet(f"=={paired.major}.{paired.minor}.*")
