"""A lock may have been edited. What it says of a source build goes to setup.py, so it is checked first."""

import re
import tarfile
from pathlib import Path, PurePosixPath

from gpuenv.errors import InputError
from gpuenv.model.package import SourceBuild
from gpuenv.model.urls import is_url
from gpuenv.rules.recipes import recipe_for

_WORD = re.compile(r"[\w{},;+=-]*")
"""A flag, a number or a field such as {prefix}, but no path and no command line."""


def check_recipe(source: SourceBuild) -> None:
    recipe = recipe_for(source.name)
    # A commit of the add-on's own repository needs no hash, since its name is one.
    archives = {revision.url.partition("/archive/")[0] for revision in recipe.revisions}
    is_commit = re.sub(r"/archive/[0-9a-f]{40}\.tar\.gz$", "", source.location) in archives - {source.location}
    names = {name for variables in (recipe.variables, *recipe.variables_for.values()) for name in variables}
    strange = [argument for argument in source.arguments if argument not in recipe.arguments]
    strange += [
        f"{name}={value}"
        for name, value in source.variables.items()
        if name not in names or not _WORD.fullmatch(str(value))
    ]
    if is_url(source.location) and not source.sha256 and not is_commit:
        fault = "gives no hash for the source"
    elif strange:
        fault = f"adds {strange[0]!r} to the build"
    else:
        return
    raise InputError(f"The lock {fault} of {source.name}. Solve again with --force to replace it.")


def check_archive(path: Path) -> None:
    """The environment's Python unpacks it, and before 3.14 follows a tar member's name wherever it leads."""
    if not path.is_file() or not tarfile.is_tarfile(path):
        return
    try:
        with tarfile.open(path) as tar:
            members = tar.getmembers()
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{path} is a damaged archive: {error}.") from error
    links = {PurePosixPath(member.name) for member in members if member.issym()}
    for member in members:
        for name in map(PurePosixPath, [member.name, member.linkname][: 1 + member.islnk()]):
            through_link = links & {*name.parents, *([] if member.issym() else [name])}
            if name.is_absolute() or ".." in name.parts or through_link:
                raise InputError(f"{path.name} would unpack {member.name} outside its own folder, so it was not built.")
