"""What has to be true of the packages around a torch build, beyond what their metadata says."""

from __future__ import annotations

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.model.request import Request
from gpuenv.model.versions import as_version, pin_of
from gpuenv.tables import rows, settings

COMPANIONS = ("torchvision", "torchaudio")


def is_compiled_dependent(name: str, request: Request) -> bool:
    return name in settings("torch")["compiled_dependents"] and not _is_pure_python(name, request)


def exact_pin(name: str, request: Request) -> Version | None:
    """Return the one version of a package that the request allows, if it allows only one."""
    return as_version(pin_of(request.specifier(name)) or "")


def _is_pure_python(name: str, request: Request) -> bool:
    """Return whether the request allows only releases of the companion that hold no compiled code."""
    pure = settings("torch")["pure_python"].get(name)
    return bool(pure) and request.specifier(name).to_range().is_subset(SpecifierSet(pure).to_range())


@cache
def paired_release(name: str, torch: Version) -> Version | None:
    """Return the companion that was released with this torch, or with the last one before it in the table."""
    earlier = [row[name] for row in rows("torch-companions") if Version(row["torch"]) <= torch]
    return Version(earlier[-1]) if earlier and earlier[-1] else None


def expected_release(name: str, torch: Version, request: Request) -> Version | None:
    """Return the release of a companion that a lock with this torch will have, as far as the table knows."""
    if pin := exact_pin(name, request):
        return pin
    if _is_pure_python(name, request):
        return max(request.specifier(name).filter(Version(row[name]) for row in rows("torch-companions")), default=None)
    return paired_release(name, torch)


def pairing(name: str, torch: Version, request: Request) -> SpecifierSet:
    """Return the releases of a companion that are compiled for this torch."""
    paired = paired_release(name, torch)
    if paired is None or _is_pure_python(name, request):
        return SpecifierSet()
    if torch > Version(rows("torch-companions")[-1]["torch"]):
        return SpecifierSet(f">={paired}")
    return SpecifierSet(f"=={paired.major}.{paired.minor}.*")
