"""Make data/tables/import-checks.csv from the version assertions in the packages' own `__init__.py`.

Run it with the project's Python. It reads the packages that the table has, and any that are named as arguments.
"""

import ast
import csv
import re
import sys
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

from packaging.version import Version

from gpuenv.backends.archives import members
from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.files import IndexFile, source_distributions, tagged_wheels
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.source_metadata import archive_files
from gpuenv.backends.threads import side_by_side
from gpuenv.tables import rows

TABLE = Path(__file__).parents[1] / "data/tables/import-checks.csv"
OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
PROJECTS = {"mmseg": "mmsegmentation", "mmaction": "mmaction2"}
WITHOUT_OPERATORS = ("mmcls", "mmpretrain", "mmselfsup")
"""These work with an mmcv that has no compiled operators."""


def asserted_bounds(text: bytes) -> Iterator[tuple[str, str]]:
    """Yield each module whose `__version__` a script asserts a bound on, with that bound."""
    values: dict[str, str] = {}

    def value(node: ast.expr) -> str:
        """Return the version that an expression stands for, or the name of the module whose version it is."""
        match node:
            case ast.Constant(str(version)) | ast.Attribute(ast.Name(version), "__version__"):
                return version
            case ast.Call(args=[argument]):
                return value(argument)
        return values.get(node.id, "") if isinstance(node, ast.Name) else ""

    outer = ast.parse(text).body
    for statement in (each for node in outer for each in (node.body if isinstance(node, ast.If) else [node])):
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            values[statement.targets[0].id] = value(statement.value)
        for node in ast.walk(statement.test) if isinstance(statement, ast.Assert) else ():
            if isinstance(node, ast.Compare):
                pairs = pairwise(map(value, (node.left, *node.comparators)))
                for (left, right), operator in zip(pairs, node.ops, strict=True):
                    sign = OPERATORS.get(type(operator))
                    if sign and left.isidentifier() and right[:1].isdigit():
                        yield left, sign + right
                    elif sign and right.isidentifier() and left[:1].isdigit():
                        yield right, sign.translate(str.maketrans("<>", "><")) + left


def requirements_of(package: str, text: bytes) -> str:
    """Return what a package's `__init__.py` asserts, as requirements with spaces between them."""
    bounds: dict[str, list[str]] = {}
    for module, bound in asserted_bounds(text):
        known = bounds.setdefault(PROJECTS.get(module, module), [])
        # To a solver, <2.0.0 rules out 2.0.0rc1 as well. To these scripts it does not.
        is_of_prereleases = any(other.startswith(f">={bound[1:]}rc") for other in known)
        known.append(f"<={bound[1:]},!={bound[1:]}" if is_of_prereleases else bound)
    if mmcv := bounds.get("mmcv"):
        # mmcv 1 has its operators only under the name mmcv-full, and mmcv 2 lacks them only as mmcv-lite.
        is_first = any(bound.startswith((">=0", ">=1")) for bound in mmcv)
        if is_first and package not in WITHOUT_OPERATORS:
            bounds["mmcv-full"] = mmcv
        elif not is_first and package in WITHOUT_OPERATORS:
            bounds["mmcv-lite"] = bounds.pop("mmcv")
    return " ".join(name + ",".join(each) for name, each in sorted(bounds.items()))


def init_script(file: IndexFile, http: Http) -> bytes:
    if file.tags:
        found = members(file.url, lambda name: bool(re.fullmatch(r"mm\w+/__init__\.py", name)), http)
        return b"".join(path.read_bytes() for _, path in found)
    archive = fetch_archive(file.url, file.sha256, http)
    return b"".join(text for _, text in archive_files(archive, re.compile(r"[^/]+/mm\w+/__init__\.py").fullmatch))


def rows_of(package: str, http: Http) -> Iterator[tuple[str, Version, str]]:
    index = http.config.index_url
    listed = (*source_distributions(index, package, http), *tagged_wheels(index, package, http))
    files = dict(sorted({file.version: file for file in listed}.items()))
    found = side_by_side(lambda file: requirements_of(package, init_script(file, http)), files.values())
    checking = ((version, requires) for version, requires in zip(files, found, strict=True) if requires)
    for requires, releases in groupby(checking, key=lambda pair: pair[1]):
        yield package, max(releases)[0], requires


def main() -> None:
    http = Http(PipConfig.load())
    packages = sorted({*(row["package"] for row in rows("import-checks")), *sys.argv[1:]})
    found = [row for package in packages for row in rows_of(package, http)]
    with TABLE.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("package", "up_to", "requires"), *found])


if __name__ == "__main__":
    main()
