"""A lock may have been edited. What it says of a source build goes to setup.py, so it is checked first."""

import re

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
