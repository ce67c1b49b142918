"""What `gpuenv solve` prints for a yes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from pathlib import Path

from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.cli.common.output import print_rows
from gpuenv.cli.solving.gpu_packages import gpu_package_rows, gpu_packages_json
from gpuenv.cli.solving.parts import difference_rows, framework_rows, left_out_rows, part_json, system_of
from gpuenv.cli.solving.project_report import account_json, print_changes, print_files, print_remarks
from gpuenv.export.rendering import drivers_in_words
from gpuenv.host.machine_nvcc import nvcc_of_machine
from gpuenv.lock.lock import Lock
from gpuenv.lock.metadata import platform_to_json
from gpuenv.model.codec import to_json
from gpuenv.model.names import conda_name, spec_name
from gpuenv.model.origin import shown
from gpuenv.model.package import SourceBuild
from gpuenv.resolve.held_back import HeldBack
from gpuenv.resolve.parts.solution import Solution
from gpuenv.rules.eligibility import has_full_driver
from gpuenv.wording import listing, shortened

_BUILD_KEYS = ("framework", "version", "source", "platform", "cuda", "cudnn", "code", "evidence")
_TARGETS_SHOWN = 4
_REQUESTED_SHOWN = 8
_HELD_BACK_SHOWN = 3


def _version(lock: Lock, *names: str) -> str | None:
    package = lock.find(*names)
    return package.version if package else None


def _stack(lock: Lock) -> dict[str, str | None]:
    return {
        "python": _version(lock, "python"),
        "cuda": str(lock.cuda) if lock.cuda else None,
        "cudnn": next((str(build.cudnn) for build in lock.builds if build.cudnn), None),
        "nccl": _version(lock, f"nvidia-nccl-cu{lock.cuda and lock.cuda.major}", "nvidia-nccl", "nccl"),
        "nvcc": _version(lock, "cuda-nvcc"),
        "gxx": _version(lock, f"gxx_{lock.platform}"),
    }


def solution_json(solution: Solution) -> dict[str, object]:
    lock = solution.lock
    platform = platform_to_json(lock.platforms[0], Path())
    needs = {"driver": str(lock.driver) if lock.for_gpu else None, "cuda": platform["cuda"], "glibc": platform["glibc"]}
    project = lock.brief and to_json(lock.brief) | {"folders": sorted(lock.brief.given.folders)}
    return {
        "solved": True,
        "request": to_json(lock.request),
        "additions": platform["additions"],
        "targets": list(map(to_json, lock.targets)),
        "builds": [{key: to_json(build)[key] for key in _BUILD_KEYS} for build in lock.builds],
        "needs": needs | ({"nvcc": str(lock.machine_nvcc)} if lock.machine_nvcc else {}),
        "source_builds": platform["source_builds"],
        "editables": platform["editables"],
        **({"project": project} if project else {}),
        "stack": _stack(lock),
        "packages": [{"name": p.name, "version": p.version, "manager": p.manager} for p in lock.packages],
        "download_size": platform["download_size"],
        "parts": [part_json(part, lock) for part in lock.parts],
        "why_not_newer": solution.why_not_newer,
        "gpu_packages": gpu_packages_json(solution),
        "not_judged": platform["not_judged"],
        "held_back": list(map(asdict, solution.held_back)),
        "warnings": solution.warnings,
        "exclude_newer": solution.cutoff and str(solution.cutoff),
        **(account_json(solution.account) if solution.account else {}),
    }


def _requested(lock: Lock) -> str:
    names = [name for name in (*lock.names(), *map(spec_name, lock.request.conda)) if not lock.build_of(name)]
    names = [name for name in names if all(package.name != name for package in lock.gpu_packages)]
    found = [f"{name} {version}" for name in names if (version := _version(lock, name, conda_name(name)))]
    return ", ".join(found) if len(found) <= _REQUESTED_SHOWN else listing(found, _REQUESTED_SHOWN)


def _added(lock: Lock) -> str:
    added = [addition for addition in lock.additions if addition.kind not in ("bound", "library", "stand-in")]
    # "From source" tells of a named package that turned out to need compiling.
    added = [addition for addition in added if addition.name not in lock.request.names()]
    text = "; ".join(f"{addition.name}, as {addition.reason}" for addition in added)
    return text + " (--no-torch leaves it out)" * any(addition.kind in ("default", "presumed") for addition in added)


def _added_libraries(lock: Lock) -> Iterator[str]:
    """Yield a line for each package for whose sake libraries were added."""
    by_user: dict[str, list[str]] = {}
    for addition in lock.additions:
        if addition.kind == "library":
            by_user.setdefault(addition.reason.partition(" ")[0], []).append(addition.name)
    return (f"{listing(names, len(names))}, for {user}" for user, names in by_user.items())


def _libraries(lock: Lock) -> str | None:
    stack = _stack(lock)
    if not lock.builds:
        return stack["cuda"] and f"CUDA {lock.cuda}"
    return f"CUDA {lock.cuda}, cuDNN {stack['cudnn'] or 'built in'}, NCCL {stack['nccl'] or 'built in'}"


def _source(source: SourceBuild) -> str:
    origin = "" if is_pypi_file(source.location) else f" ({source.location})"
    return f"{source}{origin}"


def _editables(lock: Lock) -> str:
    return "; ".join(
        f"{each.name} ({shown(each.folder)}), "
        + ("whose kernels are compiled" if each.kernels and lock.can_compile_kernels else "built")
        + " at install"
        for each in lock.editables
        if each.builds
    )


def _sources(lock: Lock) -> str:
    own = {each.name for each in lock.editables}
    sources = ", ".join(_source(source) for source in lock.source_builds if source.name not in own)
    return sources and f"{sources}, compiled at install"


def _compilers(lock: Lock) -> str:
    stack, of_machine = _stack(lock), nvcc_of_machine(lock)
    versions = {"nvcc": stack["nvcc"] or (of_machine and f"{of_machine} from the machine"), "g++": stack["gxx"]}
    return ", ".join(f"{name} {version}" if version else f"no {name}" for name, version in versions.items())


def _driver(lock: Lock) -> str | None:
    if lock.cuda_compat:
        return drivers_in_words(lock)
    if not lock.cuda:
        return f"{lock.driver} or newer" if lock.held_to_gpu else None
    if all(has_full_driver(lock.cuda, target) for target in lock.targets):
        return f"{lock.driver} or newer"
    return f"{lock.driver} or newer (CUDA {lock.cuda} runs there by minor-version compatibility)"


def print_solution(solution: Solution, *, verbose: bool = False) -> None:
    if solution.account:
        print_files(solution.account)
    first = solution.lock.parts[0]
    if first.for_gpu:
        _print_stack(solution, verbose=verbose)
    for part in (part for part in solution.lock.parts if not part.for_gpu):
        _print_part(part, first, verbose=verbose)
    if solution.account:
        print_changes(solution.account.changes)
        print_remarks(solution.account, verbose=verbose)


def _download(lock: Lock) -> str:
    total = lock.platforms[0].download_size
    size = f"{total / 1e9:.1f} GB" if total >= 1e9 else f"{total / 1e6:.0f} MB"
    unknown = any(package.size is None for package in lock.packages)
    counts = f"{len(lock.managed_by('conda'))} conda packages and {len(lock.managed_by('pip'))} wheels"
    return f"{'over ' * unknown}{size} in {counts}"


def _stand_ins(lock: Lock) -> list[tuple[str, str]]:
    return [("Stand-in", f"{each.name} {each.reason}") for each in lock.additions if each.kind == "stand-in"]


def _print_part(part: Lock, first: Lock, *, verbose: bool) -> None:
    """Print a part for machines without a GPU. Of one that follows the first part, print mainly what differs."""
    is_first = part.label == first.label
    print(f"Solved for {part.label}\n" if is_first else f"\nAnd for {part.label}\n")
    named = [name for name in part.names() if name not in part.platforms[0].frameworks]
    named += map(spec_name, part.request.conda)
    versions, known = part.platforms[0].versions, () if is_first else first.platforms[0].versions
    own = [f"{name} {versions[name]}" for name in named if name in versions and name not in known]
    rows = [
        *framework_rows(part),
        *([("Python", _version(part, "python"))] if is_first else difference_rows(part, first, verbose=verbose)),
        ("Packages" if is_first else "Only here", own and listing(own, _REQUESTED_SHOWN)),
        ("Added", is_first and _added(part)),
        *_stand_ins(part),
        *left_out_rows(part),
        ("Editable", is_first and _editables(part)),
        ("Needs system", system_of(part)),
        ("Download", _download(part)),
    ]
    print_rows(((label, value) for label, value in rows if value), "  ")


def held_back_text(held: HeldBack) -> str:
    return f"{held.name} {held.version} ({held.newest} is out): {held.reason}"


def _print_stack(solution: Solution, *, verbose: bool) -> None:
    lock = solution.lock
    stack = _stack(lock)
    targets = shortened([str(target) for target in lock.targets], _TARGETS_SHOWN, verbose=verbose)
    print(f"Solved for the {'; '.join(targets)}\n")
    day = solution.cutoff
    toolkit = f", the CUDA {lock.machine_nvcc} toolkit" if lock.machine_nvcc else ""
    not_judged = lock.platforms[0].not_judged
    of_gpu = {package.name for package in lock.gpu_packages}
    held_back = [held_back_text(each) for each in solution.held_back if each.name not in of_gpu]
    rows = [
        *(
            row
            for build in lock.builds
            for row in (
                (build.framework, f"{build.version} for CUDA {build.cuda}, from {build.source_name}"),
                ("GPU code", f"{build.code} ({build.evidence.value})"),
            )
        ),
        *gpu_package_rows(solution),
        ("Python", stack["python"]),
        ("Libraries", _libraries(lock)),
        ("Compilers", _compilers(lock)),
        ("Also" if lock.builds or of_gpu else "Packages", _requested(lock)),
        ("Added", _added(lock)),
        *(("Added", text) for text in _added_libraries(lock)),
        *_stand_ins(lock),
        ("Not judged", not_judged and f"{listing(not_judged)}, whose code is compiled only at install"),
        ("From source", _sources(lock)),
        ("Editable", _editables(lock)),
        ("Not pinned", day and day < date.today() and f"releases up to {day} are preferred"),
        ("Needs driver", _driver(lock)),
        ("Needs system", system_of(lock) + toolkit),
        ("Why not newer", solution.why_not_newer),
        *(("Held back", text) for text in shortened(held_back, _HELD_BACK_SHOWN, verbose=verbose)),
        ("Download", _download(lock)),
    ]
    print_rows(((label, value) for label, value in rows if value), "  ")
