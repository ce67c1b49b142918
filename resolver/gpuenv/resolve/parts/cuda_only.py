"""Which packages exist only for CUDA, and which give way to another on a machine without a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from gpuenv.backends.archives import published_requirements
from gpuenv.backends.index.files import IndexFile, tagged_wheels
from gpuenv.backends.uv.families import families, plain_name
from gpuenv.binaries.examiner import CONDA_SIGNS
from gpuenv.model.machine.tags import marker_environment, platform_of
from gpuenv.model.machine.target import MAC, PLATFORMS
from gpuenv.model.names import spec_name
from gpuenv.model.package import Package
from gpuenv.model.release import Release
from gpuenv.model.request import name_of
from gpuenv.project.specs.parsing import is_framework_part
from gpuenv.resolve.context import Context
from gpuenv.rules.libraries import traits_of
from gpuenv.rules.nvidia import library_in_wheel
from gpuenv.rules.verdict import GpuPackage
from gpuenv.tables import settings

ONLY_FOR_CUDA = "it is only for CUDA"


def _is_listed(name: str, key: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in settings("cpu")[key])


def replacement(name: str) -> str | None:
    """Return the package that takes this one's place on a machine without a GPU, if one does."""
    return next((other for pattern, other in settings("cpu")["instead"].items() if fnmatchcase(name, pattern)), None)


def _is_cuda(name: str) -> bool:
    return _is_listed(name, "cuda") or bool(library_in_wheel(name))


def is_known_as_cuda_only(name: str) -> bool:
    """Return whether a package's name is enough to tell."""
    is_listed = _is_cuda(name) or _is_listed(name, "only_for_cuda") or plain_name(name) in families()
    return is_listed and not replacement(name)


def known_names() -> list[str]:
    """Return the names for which that is so, as far as the tables spell them out."""
    names = [*settings("cpu")["cuda"], *settings("cpu")["only_for_cuda"], *families()]
    names += [member for members in families().values() for member in members.values()]
    return [name for name in names if spec_name(name) == name and is_known_as_cuda_only(name)]


def needs(url: str, python: Release, platform: str, context: Context, extras: Iterable[str] = ()) -> list[str]:
    """Return the packages that a wheel requires on a platform."""
    machines = [marker_environment(python, platform) | {"extra": extra} for extra in ("", *extras)]
    found = []
    for line in published_requirements(url, context.http):
        with suppress(InvalidRequirement):
            marker = (requirement := Requirement(line)).marker
            found += [name_of(requirement)] * (not marker or any(map(marker.evaluate, machines)))
    return found


def why_cuda_only(name: str, version: str, context: Context) -> str | None:
    """Return a clause on why a release on the index is only for CUDA, or None if it is not.

    No Mac has CUDA, so a release that its makers publish for one works without it.
    """
    if is_known_as_cuda_only(name):
        return ONLY_FOR_CUDA
    release = context.histories.of(name).get(version)
    has_cpu_code = _is_listed(name, "also_for_cpu") or traits_of(name).mostly_cpu
    if not release or release.mac_tags or is_framework_part(name) or (has_cpu_code and context.platform != MAC):
        return None
    http, python = context.http, context.previous.python or Release.parse(settings("python")["ceiling"])
    wheels = [wheel for wheel in tagged_wheels(http.config.index_url, name, http) if wheel.version == Version(version)]
    pure = [wheel for wheel in wheels if any(tag.platform == "any" for tag in wheel.tags)]
    compiled = [wheel for wheel in wheels if PLATFORMS[0] in map(platform_of, wheel.tags)]
    for wheel in (pure or compiled)[-1:]:
        if libraries := list(filter(_is_cuda, needs(wheel.url, python, MAC if pure else PLATFORMS[0], context))):
            return f"it needs {libraries[0]}"
        if not pure and _has_cuda_code(name, wheel, context):
            return "its libraries are built for CUDA"
    return None


def _has_cuda_code(name: str, wheel: IndexFile, context: Context) -> bool:
    """Go by the facts in the part for the GPUs, if that has the release, and otherwise examine the wheel."""
    first, version = context.previous.other_part, str(wheel.version)
    package = first.find(name) if first and first.for_gpu else None
    if not (package and package.version == version):
        package = Package(name=name, version=version, manager="pip", url=wheel.url, sha256=wheel.sha256 or "")
        package = context.examiner.with_facts([package], [name])[0] if wheel.sha256 else package
    libraries = GpuPackage(name, version, package.gpu, None).libraries if package.gpu else ()
    return any(library.code or library.needs for library in libraries)


def is_cuda_only_on_conda(name: str, context: Context) -> bool:
    """Return whether every build that the channels have of a conda package needs CUDA."""
    records = context.channels.records(name, context.platform) or context.channels.records(name, PLATFORMS[0])
    return bool(records) and all(not set(CONDA_SIGNS).isdisjoint(map(spec_name, each.depends)) for each in records)
