"""Which build of a framework is installed, read from its files without importing it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from gpuenv.host.detect import this_platform
from gpuenv.install.installed.packages import InstalledPackage, Packages, text_of
from gpuenv.model.build import FRAMEWORKS, PYPI, Build
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from gpuenv.model.versions import as_version
from gpuenv.rules.declared import conda_cuda, conda_cudnn, wheel_cuda, wheel_cudnn
from gpuenv.rules.inference import describe
from gpuenv.rules.verdict import Stack
from gpuenv.runtime.layout import TENSORFLOW_CONFIG, tensorflow_setting, tensorflow_sonames
from gpuenv.runtime.probe.package_code import framework_code
from gpuenv.tables import settings

_TENSORFLOW = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu", "tensorflow-base", "tf-nightly")


@dataclass(frozen=True)
class InstalledFramework:
    name: str
    version: Version | None
    site: Path
    """The folder of Python's path that holds it."""
    package: InstalledPackage | None
    """The package that holds its GPU code, and whose metadata names the libraries that it needs."""
    cuda: Release | None
    cuda_evidence: str
    """The evidence for its CUDA, or for having none. Empty if the file that would tell is gone or blank."""
    opens: tuple[str, ...] = ()
    """The CUDA libraries that it opens at run time, where its files say."""

    @property
    def requires(self) -> list[str]:
        return self.package.requires if self.package else []

    @property
    def is_conda(self) -> bool:
        return bool(self.package and self.package.is_conda)

    @cached_property
    def build(self) -> Build | None:
        """Its Build, with the code that its files really hold, or None if it has no CUDA."""
        if not self.cuda:
            return None
        version = Version(self.version.base_version if self.version else "0")
        source = self.package.channel if self.package and self.is_conda else PYPI
        known = describe(self.name, version, self.cuda, source, this_platform())
        cudnn = as_version(declared.removeprefix(">=")) if (declared := self._cudnn()) else known.cudnn
        return replace(known, code=self._code(), evidence=Evidence.MEASURED, cudnn=cudnn, cudnn_is_floor=False)

    def _code(self) -> GpuCode:
        """Read its GPU code. A library that cannot be read counts as empty, since the loader's error reports it."""
        with suppress(OSError, ValueError):
            return GpuCode.of(framework_code(self.name, str(self.site)))
        return GpuCode()

    def _cudnn(self) -> str | None:
        if self.package and self.is_conda:
            return conda_cudnn(self.package.build, self.requires)
        return wheel_cudnn(self.requires) or settings(self.name).get("cudnn", {}).get(str(self.cuda))

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


def assigned_string(path: Path, name: str) -> str | None:
    """Return the string that a generated version.py assigns to a name."""
    match = re.search(rf"^{name}\b[^=\n]*= *['\"]([^'\"]+)", text_of(path), re.MULTILINE)
    return match[1] if match else None


def _release(text: str | None) -> Release | None:
    with suppress(ValueError):
        return Release.parse(text or "")
    return None


def _torch(site: Path, packages: Packages) -> InstalledFramework:
    file, package = site / "torch/version.py", packages.get("torch")
    version = as_version(assigned_string(file, "__version__") or "") or (package.release if package else None)
    cuda, rocm = assigned_string(file, "cuda"), assigned_string(file, "hip")
    cuda_evidence = f"{file} names " + (f"CUDA {cuda}" if cuda else f"ROCm {rocm} and no CUDA" if rocm else "no CUDA")
    return InstalledFramework(
        "torch", version, site, package, _release(cuda), cuda_evidence * ("cuda" in text_of(file))
    )


def _tensorflow(site: Path, packages: Packages) -> InstalledFramework:
    package = next(iter(packages.matching("tensorflow-base")), None) or packages.get(*_TENSORFLOW)
    config = "".join(text_of(site / folder / TENSORFLOW_CONFIG) for folder in ("tensorflow", "tensorflow_core"))
    cuda = _release(tensorflow_setting(config, "CUDA")) or (conda_cuda(package.build) if package else None)
    cuda_evidence = f"The build settings in {site / 'tensorflow'} name " + (f"CUDA {cuda}" if cuda else "no CUDA")
    version, opens = package.release if package else None, tuple(tensorflow_sonames(config))
    return InstalledFramework("tensorflow", version, site, package, cuda, cuda_evidence * bool(config or cuda), opens)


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
    cuda_evidence = (
        f"{package} is for CUDA {cuda}" if cuda else f"{site} has no CUDA plugin for JAX, nor a jaxlib with CUDA"
    )
    return InstalledFramework("jax", jax.release if jax else None, site, package, cuda, cuda_evidence)


def installed_frameworks(modules: Mapping[str, Path], packages: Packages) -> list[InstalledFramework]:
    """Read the frameworks among some modules, each of which is given with its __init__.py."""
    readers = {"torch": _torch, "tensorflow": _tensorflow, "jax": _jax}
    return [readers[name](modules[name].parent.parent, packages) for name in FRAMEWORKS if name in modules]


def stack_of(frameworks: Iterable[InstalledFramework]) -> Stack | None:
    """Return the CUDA and the torch that other packages are loaded beside. The first framework with CUDA decides."""
    return Stack.of([framework.build for framework in frameworks if framework.build][:1])
