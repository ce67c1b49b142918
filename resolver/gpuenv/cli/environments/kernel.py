"""gpuenv kernel"""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuenv.cli.common.options import Json
from gpuenv.cli.common.output import print_json
from gpuenv.errors import InputError
from gpuenv.workspace.finding import nearest_prefix


def command(
    prefix: Annotated[
        Path | None, Option("-p", "--prefix", metavar="PREFIX", help="The environment. Default: the nearest.")
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="What notebooks record. Default: gpuenv-FOLDER.")
    ] = None,
    display_name: Annotated[str | None, Option(metavar="TEXT", help="What Jupyter's menus show.")] = None,
    remove: Annotated[bool, Option("--remove", help="Remove the kernel. The environment stays.")] = False,
    force: Annotated[bool, Option("--force", help="Replace another kernel of that name.")] = False,
    as_json: Json = False,
) -> None:
    """Register the activated environment with Jupyter."""
    from gpuenv.workspace.kernels import register_kernel, remove_kernel

    prefix = prefix or nearest_prefix()
    if remove and (display_name or force):
        raise InputError("--remove takes neither --display-name nor --force.")
    if remove:
        kernel = remove_kernel(prefix, name=name)
    else:
        kernel = register_kernel(prefix, name=name, display_name=display_name, force=force)
    if as_json:
        print_json({key: str(value) for key, value in vars(kernel).items()} | {"removed": remove})
    elif remove:
        print(f"Removed the kernel {kernel.name} from {kernel.folder.parent}.")
    else:
        print(f"Registered the kernel {kernel.name} in {kernel.folder.parent}.")
        print(f'In Jupyter, choose "{kernel.display_name}". It starts {kernel.prefix}, activated.')
