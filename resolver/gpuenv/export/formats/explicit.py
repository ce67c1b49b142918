"""An explicit spec file (CEP 23)."""

from gpuenv.export.rendering import Export, notes_on_wheels, package_list
from gpuenv.export.text import comments, plain_url
from gpuenv.lock.lock import Lock
from gpuenv.model.package import Package


def in_link_order(lock: Lock) -> list[Package]:
    """Return the conda packages, each after those that it needs. An installer may link them in this order."""
    waiting = {package.name: package for package in lock.managed_by("conda")}
    ordered = []

    def place(name: str) -> None:
        # A package leaves `waiting` first, which breaks cycles.
        if package := waiting.pop(name, None):
            for dependency in sorted(package.dependencies):
                # conda makes Python depend on pip, which cannot be linked before it.
                if (name, dependency) != ("python", "pip"):
                    place(dependency)
            ordered.append(package)

    for name in ("python", *sorted(waiting)):
        place(name)
    return ordered


def explicit_lines(lock: Lock) -> list[str]:
    return [f"{plain_url(package.url)}#{package.sha256}" for package in in_link_order(lock)]


def render_explicit(lock: Lock) -> Export:
    lines = "".join(f"{line}\n" for line in ("@EXPLICIT", *explicit_lines(lock)))
    usage = "Install with: conda create -p PREFIX --file FILE"
    return package_list(lock, usage, notes_on_wheels(lock), comments([f"platform: {lock.platform}"]) + lines)
