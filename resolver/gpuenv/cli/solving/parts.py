"""What `gpuenv solve` says of a lock's parts for machines without a GPU."""

from __future__ import annotations

from collections.abc import Iterator

from gpuenv.lock.lock import Lock
from gpuenv.model.machine.target import MAC, OLDEST_MACOS
from gpuenv.model.names import pypi_name
from gpuenv.model.versions import as_version
from gpuenv.resolve.previous import builds_of
from gpuenv.wording import shortened

_DIFFERENCES_SHOWN = 6


def other_versions(part: Lock, first: Lock) -> dict[str, tuple[str, str]]:
    """Return the Python packages that have another version than in the first part, the named ones first."""

    def public(lock: Lock, name: str) -> object:
        text = lock.platforms[0].versions[name].partition("+")[0]
        return as_version(text) or text

    ours, theirs = (
        {pypi_name(p.name) for p in lock.packages if p.manager == "pip" or "python" in (p.name, *p.dependencies)}
        | lock.platforms[0].frameworks.keys()
        for lock in (part, first)
    )
    named = {"python", *first.names(), *first.platforms[0].frameworks}
    return {
        name: (part.platforms[0].versions[name], first.platforms[0].versions[name])
        for name in sorted(ours & theirs, key=lambda name: (name not in named, name))
        if public(part, name) != public(first, name)
    }


def part_json(part: Lock, first: Lock) -> dict[str, object]:
    differing = other_versions(part, first).items()
    return {
        "label": part.label,
        "platform": part.platform,
        "for_gpu": part.for_gpu,
        "packages": [{"name": p.name, "version": p.version, "manager": p.manager} for p in part.packages],
        "left_out": [{"name": name, "reason": reason} for name, reason in part.platforms[0].left_out.items()],
        "other_versions": [{"name": name, "version": ours, "first": theirs} for name, (ours, theirs) in differing],
        "download_size": part.platforms[0].download_size,
    }


def framework_rows(part: Lock) -> Iterator[tuple[str, str]]:
    for build in builds_of(part):
        yield build.framework, f"{build.version} without CUDA, from {build.source_name}"


def left_out_rows(part: Lock) -> Iterator[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in part.platforms[0].left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return (("Left out", f"{', '.join(names)}: {reason}") for reason, names in by_reason.items())


def difference_rows(part: Lock, first: Lock, *, verbose: bool) -> Iterator[tuple[str, str]]:
    differing = other_versions(part, first)
    texts = [f"{name} {ours}, not {theirs}" for name, (ours, theirs) in differing.items()]
    shown = "; ".join(shortened(texts, _DIFFERENCES_SHOWN, verbose=verbose))
    yield "Versions", f"as above, but for {shown}" if shown else "as above"
    lacks_release = "torch" in differing and not part.platforms[0].frameworks["torch"].filename.endswith(".whl")
    if lacks_release and part.platform != MAC and not part.request.torch_index:
        yield "Same torch", "--torch-index should offer it, as PyTorch's index has a CPU build of every release"


def system_of(part: Lock) -> str:
    needs = f"macOS {OLDEST_MACOS.major}" if part.platform == MAC else f"glibc {part.glibc}"
    return f"{part.platform}, {needs} or newer"
