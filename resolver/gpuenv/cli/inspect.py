"""gpuenv inspect"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from gpuenv.cli.common.options import Json
from gpuenv.cli.common.output import print_json, print_rows, transient_progress

if TYPE_CHECKING:
    from gpuenv.binaries.package import Contents

_LIBRARIES_SHOWN = 8


def command(
    location: Annotated[str, Argument(metavar="WHEEL|CONDA_PACKAGE|LIBRARY|URL")], as_json: Json = False
) -> None:
    """Show the GPU code in a package or library, and which cards can run it."""
    from gpuenv.binaries.package import inspect_package
    from gpuenv.rules.toolkit import toolkit

    with transient_progress(False) as progress:
        progress.step("Reading the libraries")
        contents = inspect_package(location)
    driver = contents.cuda and str(toolkit(contents.cuda).linux.floor)
    if as_json:
        print_json(_as_json(contents, driver))
    else:
        _print(contents, driver)


def _as_json(contents: Contents, driver: str | None) -> dict[str, object]:
    from gpuenv.rules.gpus import names_by_capability

    return {
        "file": contents.filename,
        "package": contents.name and {"name": contents.name, "version": contents.version},
        "python": contents.python,
        "cuda": contents.cuda and str(contents.cuda),
        "cudnn": contents.cudnn,
        "opens": contents.opens,
        "driver": driver,
        "machine_code": [f"sm_{arch}" for arch in contents.code.machine],
        "ptx": [f"compute_{arch}" for arch in contents.code.ptx],
        "libraries": [
            {"name": library.name, "code": library.code.names, "needs": library.needs} for library in contents.libraries
        ],
        "gpus": [
            {"capability": str(gpu), "runs_by": contents.code.runs_by(gpu), "cards": names}
            for gpu, names in names_by_capability().items()
        ],
    }


def _print(contents: Contents, driver: str | None) -> None:
    from gpuenv.model.machine.driver import generation
    from gpuenv.rules.gpus import names_by_capability

    code = contents.code
    facts = [
        ("File", contents.filename),
        ("Package", contents.name and f"{contents.name} {contents.version}"),
        ("Python", contents.python),
        ("CUDA", contents.cuda and f"{contents.cuda} (driver {driver} or newer)"),
        ("cuDNN", contents.cudnn),
        ("Opens", " ".join(contents.opens)),
        ("Machine code", " ".join(f"sm_{arch}" for arch in code.machine) or "none"),
        ("PTX", " ".join(f"compute_{arch}" for arch in code.ptx) or "none"),
    ]
    print_rows((label, value) for label, value in facts if value)
    if not code:
        uses_libtorch = contents.cuda and any(line.startswith("libtorch ") for line in contents.requires)
        print("\nThis file holds no GPU code." + (" Its kernels are in the libtorch package." if uses_libtorch else ""))
        return
    print()
    names = names_by_capability()
    for by, label in (("machine-code", "Runs on"), ("ptx", "Only through PTX"), ("none", "Does not run on")):
        gpus = [gpu for gpu in names if code.runs_by(gpu) == by and (by != "none" or not gpu.is_jetson)]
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
