"""gpuenv inspect"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from gpuenv.cli.common.options import Drivers, Gpus, Hosts, Json, Wsl
from gpuenv.cli.common.output import print_json, print_rows, transient_progress
from gpuenv.errors import Exit, InputError

if TYPE_CHECKING:
    from gpuenv.binaries.package import Contents

_LIBRARIES_SHOWN = 8


def command(
    location: Annotated[str, Argument(metavar="WHEEL|CONDA_PACKAGE|LIBRARY|URL")],
    gpus: Gpus = None,
    drivers: Drivers = None,
    wsl: Wsl = False,
    hosts: Hosts = None,
    as_json: Json = False,
) -> Exit:
    """Show the GPU code in a package or library, and which cards can run it."""
    from gpuenv.binaries.package import inspect_package
    from gpuenv.host.fleet import select_fleet
    from gpuenv.runtime.probe.report import LABELS
    from gpuenv.verify.inspection import verdict_on

    if (drivers or wsl) and not (gpus or hosts):
        raise InputError("--driver and --wsl describe a machine. Name its card with --gpu.")
    fleet = select_fleet(gpus or (), driver=drivers, hosts=hosts or (), wsl=wsl) if gpus or hosts else None
    with transient_progress(False) as progress:
        progress.step("Reading the libraries")
        contents = inspect_package(location)
    verdicts = [verdict_on(contents, target) for target in fleet.actual_targets] if fleet else []
    if as_json:
        listed = [{"host": each.host, "status": each.status, "reason": each.reason} for each in verdicts]
        print_json(_as_json(contents) | {"verdicts": listed})
    else:
        _print_facts(contents)
        print()
        if verdicts:
            print_rows((f"{LABELS[verdict.status]}  {verdict.host}", verdict.reason) for verdict in verdicts)
        else:
            _print_cards(contents)
    return Exit.NO if any(verdict.status == "failed" for verdict in verdicts) else Exit.YES


def _needs(contents: Contents) -> dict[str, Any]:
    """Return the CUDA, driver, sonames and torch that it needs. With a library for each CUDA, the newest is told of."""
    from gpuenv.rules.toolkit import toolkit
    from gpuenv.verify.inspection import as_packages

    package = next(iter(as_packages(contents)), None)
    cuda = (package and package.cuda) or contents.cuda
    sonames = package.sonames if package else []
    linked = {soname for library in (package.libraries if package else ()) for soname in library.needs}
    return {
        "cuda": cuda and str(cuda),
        "driver": cuda and str(toolkit(cuda).linux.floor),
        "links": [soname for soname in sonames if soname in linked],
        "opens": contents.opens or [soname for soname in sonames if soname not in linked],
        "torch": (package and package.facts.torch) or None,
    }


def _as_json(contents: Contents) -> dict[str, object]:
    from gpuenv.rules.gpus import names_by_capability
    from gpuenv.verify.inspection import runs_by

    return {
        "file": contents.filename,
        "package": contents.name and {"name": contents.name, "version": contents.version},
        "python": contents.python,
        "cudnn": contents.cudnn,
        **_needs(contents),
        "machine_code": [f"sm_{arch}" for arch in contents.code.machine],
        "ptx": [f"compute_{arch}" for arch in contents.code.ptx],
        "libraries": [
            {"name": library.name, "code": library.code.names, "needs": library.needs} for library in contents.libraries
        ],
        "gpus": [
            {"capability": str(gpu), "runs_by": runs_by(contents, gpu), "cards": names}
            for gpu, names in names_by_capability().items()
        ],
    }


def _print_facts(contents: Contents) -> None:
    from gpuenv.rules.verdict import torch_releases
    from gpuenv.verify.inspection import as_packages

    code, needs = contents.code, _needs(contents)
    others = ", ".join(str(package.cuda) for package in as_packages(contents)[1:])
    facts = [
        ("File", contents.filename),
        ("Package", contents.name and f"{contents.name} {contents.version}"),
        ("Python", contents.python),
        ("CUDA", needs["cuda"] and f"{needs['cuda']} (driver {needs['driver']} or newer)"),
        ("Also for CUDA", others),
        ("cuDNN", contents.cudnn),
        ("Loads with", needs["torch"] and torch_releases(needs["torch"])),
        ("Links", " ".join(needs["links"])),
        ("Opens", " ".join(needs["opens"])),
        ("Machine code", " ".join(f"sm_{arch}" for arch in code.machine) or "none"),
        ("PTX", " ".join(f"compute_{arch}" for arch in code.ptx) or "none"),
    ]
    print_rows((label, value) for label, value in facts if value)


def _print_cards(contents: Contents) -> None:
    from gpuenv.model.machine.driver import generation
    from gpuenv.rules.gpus import names_by_capability
    from gpuenv.verify.inspection import runs_by

    if not (code := contents.code):
        uses_libtorch = contents.cuda and any(line.startswith("libtorch ") for line in contents.requires)
        print("This file holds no GPU code." + (" Its kernels are in the libtorch package." if uses_libtorch else ""))
        return
    names = names_by_capability()
    for by, label in (("machine-code", "Runs on"), ("ptx", "Only through PTX"), ("none", "Does not run on")):
        gpus = [gpu for gpu in names if runs_by(contents, gpu) == by and (by != "none" or not gpu.is_jetson)]
        generations = groupby(gpus, key=lambda gpu: generation(gpu).name)
        rows = [(name, ", ".join(f"{gpu.sm} ({names[gpu][0]})" for gpu in group)) for name, group in generations]
        if rows:
            print(label)
            print_rows(rows, "  ")
    if len(contents.libraries) > 1 or contents.libraries[0].code != code:
        print("\nAll the code in each library, with that of linked-in libraries and of kernels for single chips")
        print_rows(((library.name, library.code) for library in contents.libraries[:_LIBRARIES_SHOWN]), "  ")
        if len(contents.libraries) > _LIBRARIES_SHOWN:
            print(f"  and {len(contents.libraries) - _LIBRARIES_SHOWN} more, which --json lists")
