"""Whether an environment still holds the packages of its lock."""

from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from gpuenv.lock.lock import Lock
from gpuenv.model.build import FRAMEWORKS
from gpuenv.model.package import Package


def site_packages(prefix: Path, lock: Lock) -> Path:
    return prefix / "lib" / f"python{lock.python}" / "site-packages"


def _holds(prefix: Path, lock: Lock, packages: Iterable[Package]) -> bool:
    wheels = {}
    for folder in site_packages(prefix, lock).glob("*.dist-info"):
        name, _, version = folder.stem.partition("-")
        installer = folder / "INSTALLER"
        if installer.exists() and installer.read_bytes().strip() in (b"pip", b"uv"):
            wheels[str(canonicalize_name(name))] = canonicalize_version(version)
    if any(build.framework in wheels for build in lock.builds if not build.is_wheel):
        return False
    return all(
        wheels.get(package.name) == canonicalize_version(package.version)
        if package.manager == "pip"
        else any(prefix.glob(f"conda-meta/{package.name}-{package.version}-*.json"))
        for package in packages
    )


def has_locked_packages(prefix: Path, lock: Lock) -> bool:
    """False once pip or conda has removed or replaced one. Packages that were added do not count."""
    return _holds(prefix, lock, lock.packages)


def has_framework(prefix: Path, lock: Lock) -> bool:
    """Whether it has the packages that an add-on's wheel is tied to."""
    return _holds(prefix, lock, (p for p in lock.packages if p.name in (*FRAMEWORKS, "python", "pytorch", "cuda-nvcc")))
