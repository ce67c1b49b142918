"""Which build of a framework is installed, read from its files without importing it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from gpuenv.binaries.library import read_own_code
from gpuenv.diagnose.environment.packages import Installed, Packages, version_of
from gpuenv.errors import InputError
from gpuenv.host.detect import this_platform
from gpuenv.model.build import PYPI, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.rules.declared import conda_cuda, conda_cudnn, wheel_cuda, wheel_cudnn
from gpuenv.rules.inference import lookup
from gpuenv.runtime.layout import (
    TENSORFLOW_CONFIG,
    installed_code,
    kernel_libraries,
    tensorflow_setting,
    tensorflow_sonames,
)
from gpuenv.tables import settings

_TENSORFLOW = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu", "tensorflow-base", "tf-nightly")


@dataclass(frozen=True)
class InstalledFramework:
    name: str
    version: Version | None
    site: Path
    """The folder of Python's path that holds it."""
    package: Installed | None
    """The one with its GPU code, whose metadata names the libraries that it needs."""
    cuda: Release | None
    origin: str
    """What shows its CUDA, or that it has none. Empty if the file that would tell is gone or blank."""
    opens: tuple[str, ...] = ()
    """The CUDA libraries that it opens at run time, where its files say."""

    @property
    def requires(self) -> list[str]:
        return self.package.requires if self.package else []

    @property
    def is_conda(self) -> bool:
        return bool(self.package and self.package.is_conda)

    def build(self) -> Build | None:
        """In the solver's terms, with the code that the files really hold. None for a build without CUDA."""
        if not self.cuda:
            return None
        version = Version(self.version.base_version if self.version else "0")
        source = self.package.channel if self.package and self.is_conda else PYPI
        known = lookup(self.name, version, self.cuda, source, this_platform())
        cudnn = self._cudnn() or (str(known.cudnn) if known and known.cudnn else None)
        return Build(
            framework=self.name,
            version=version,
            source=source,
            platform=this_platform(),
            cuda=self.cuda,
            code=self._code(),
            evidence=Evidence.MEASURED,
            cudnn=version_of(cudnn and cudnn.removeprefix(">=")),
        )

    def _code(self) -> GpuCode:
        """A library that cannot be read is for the loader to report."""
        with suppress(OSError, ValueError, InputError):
            if self.name != "torch":
                return GpuCode.of(installed_code(self.name, str(self.site)))
            found = (read_own_code(Path(path)) for path in kernel_libraries(self.name, str(self.site)))
            return next(filter(None, found), GpuCode())
        return GpuCode()

    def _cudnn(self) -> str | None:
        if self.package and self.is_conda:
            return conda_cudnn(self.package.build, self.requires)
        return wheel_cudnn(self.requires) or settings(self.name).get("cudnn", {}).get(str(self.cuda))

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def assigned(path: Path, name: str) -> str | None:
    """The text that a generated version.py assigns to a name."""
    match = re.search(rf"^{name}\b[^=\n]*= *['\"]([^'\"]+)", _text(path), re.MULTILINE)
    return match[1] if match else None


def _release(text: str | None) -> Release | None:
    with suppress(ValueError):
        return Release.parse(text or "")
    return None


def _torch(site: Path, packages: Packages) -> InstalledFramework:
    file, package = site / "torch/version.py", packages.get("torch")
    version = version_of(assigned(file, "__version__")) or (package.release if package else None)
    cuda, rocm = assigned(file, "cuda"), assigned(file, "hip")
    origin = f"{file} names " + (f"CUDA {cuda}" if cuda else f"ROCm {rocm} and no CUDA" if rocm else "no CUDA")
    return InstalledFramework("torch", version, site, package, _release(cuda), origin * ("cuda" in _text(file)))


def _tensorflow(site: Path, packages: Packages) -> InstalledFramework:
    package = next(iter(packages.matching("tensorflow-base")), None) or packages.get(*_TENSORFLOW)
    config = "".join(_text(site / folder / TENSORFLOW_CONFIG) for folder in ("tensorflow", "tensorflow_core"))
    cuda = _release(tensorflow_setting(config, "CUDA")) or (conda_cuda(package.build) if package else None)
    origin = f"The build settings in {site / 'tensorflow'} name " + (f"CUDA {cuda}" if cuda else "no CUDA")
    version, opens = package.release if package else None, tuple(tensorflow_sonames(config))
    return InstalledFramework("tensorflow", version, site, package, cuda, origin * bool(config or cuda), opens)


def _jax(site: Path, packages: Packages) -> InstalledFramework:
    jax, cuda = packages.get("jax"), None
    plugins = sorted(
        int(path.name[-2:]) for path in site.glob("jax_plugins/xla_cuda[0-9][0-9]") if any(path.glob("*.so"))
    )
    package = packages.get("jaxlib")
    if package and package.is_conda:
        cuda = conda_cuda(package.build)
    if plugins and not cuda:
        package = packages.get(f"jax-cuda{plugins[-1]}-plugin")
        cuda = wheel_cuda(package.requires if package else ()) or Release(plugins[-1], 0)
    elif package and (local := re.search(r"\+cuda(\d\d)", package.version)):
        cuda = Release(int(local[1]), 0)
    origin = f"{package} is for CUDA {cuda}" if cuda else f"{site} has no CUDA plugin for JAX, nor a jaxlib with CUDA"
    return InstalledFramework("jax", jax.release if jax else None, site, package, cuda, origin)


def installed_framework(name: str, module: Path, packages: Packages) -> InstalledFramework:
    """`module` is the framework's __init__.py."""
    return {"torch": _torch, "tensorflow": _tensorflow, "jax": _jax}[name](module.parent.parent, packages)
