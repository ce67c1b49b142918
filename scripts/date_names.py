"""Find the releases of a package that have a name, for data/versioned.toml, by reading its files on the index.

Each argument is a dotted name with a release series that has it, such as `transformers.AdamW@4.40`. An attribute or
an argument follows its module and a colon, as in `httpx._client:Client.__init__.proxies@0.27`. The script looks for
the nearest release on either side that lacks the name, and takes it not to have come back. Nothing is run, so a name
that a compiled module or a `__getattr__` supplies is not seen unless the module imports it for type checkers.
"""

import ast
import re
import sys
import warnings
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

from gpuenv.backends.index.downloads import fetch_archive
from gpuenv.backends.index.files import IndexFile, source_distributions, tagged_wheels
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.backends.source_metadata import archive_files
from gpuenv.backends.threads import side_by_side
from gpuenv.project.code.modules import package_of

HTTP = Http(PipConfig.load())


@cache
def releases_of(package: str) -> list[IndexFile]:
    """Return one file of each final release, oldest first. It is a wheel if the release has any."""
    index = HTTP.config.index_url
    files = (*source_distributions(index, package, HTTP), *tagged_wheels(index, package, HTTP))
    by_version = {file.version: file for file in files if not file.version.is_prerelease}
    return [by_version[version] for version in sorted(by_version)]


@cache
def contents(file: IndexFile) -> Mapping[str, Callable[[], bytes]]:
    """Return a function that reads each path in a release. Only a compiled wheel is too large to fetch whole."""
    if not file.tags:
        sources = archive_files(fetch_archive(file.url, file.sha256, HTTP), lambda path: path.endswith(".py"))
        return {path.partition("/")[2].removeprefix("src/"): partial(bytes, text) for path, text in sources}
    remote = HTTP.remote_zip(file.url) if all(tag.platform != "any" for tag in file.tags) else None
    wheel = remote or zipfile.ZipFile(fetch_archive(file.url, file.sha256, HTTP))
    return {path: cache(partial(wheel.read, path)) for path in wheel.namelist()}


def parsed(source: bytes) -> ast.Module:
    """Return a module's tree, which is empty for one in Python 2."""
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse("")


def outer_statements(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Yield what a module runs when it is imported, under whatever condition."""
    for statement in body:
        yield statement
        if isinstance(statement, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from outer_statements(list(ast.iter_child_nodes(statement)))


def source_of(file: IndexFile, module: str) -> tuple[str, bytes]:
    """Return the path and the text of a module, which are empty if the release lacks it."""
    stem = module.replace(".", "/")
    path = next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in contents(file)), "")
    return path, contents(file)[path]() if path else b""


def binds(file: IndexFile, module: str, name: str, *, by_star: bool = False) -> bool:
    """Return whether a module binds a name. A star imports only what `__all__` lists, if the module has that."""
    path, source = source_of(file, module)
    if name.encode() not in source and b"import *" not in source:
        return False
    if by_star and b"\n__all__ = [" in source:
        return bool(re.search(f"[\"']{name}[\"']".encode(), source))
    names = set()
    for statement in outer_statements(parsed(source).body):
        match statement:
            case ast.FunctionDef(defined) | ast.AsyncFunctionDef(defined) | ast.ClassDef(defined):
                names.add(defined)
            case ast.ImportFrom(origin, [ast.alias("*")], level):
                parents = path.split("/")[:-level] if level else []
                if binds(file, ".".join(filter(None, [*parents, origin])), name, by_star=True):
                    return True
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                names.update(alias.asname or alias.name.partition(".")[0] for alias in aliases)
            case ast.Assign() | ast.AnnAssign():
                bound = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                names.update(node.id for node in bound if isinstance(node.ctx, ast.Store))
    return name in names


def members_of(node: ast.AST) -> dict[str, ast.AST]:
    """Return what a module or class defines, or a function's arguments. A decorator that names one keeps it alive."""
    if isinstance(node, ast.FunctionDef):
        parts = (part for outer in (node.args, *node.decorator_list) for part in ast.walk(outer))
        return {str(getattr(part, "arg", None) or getattr(part, "value", "")): part for part in parts}
    body = outer_statements(getattr(node, "body", []))
    return {getattr(each, "name", None) or ast.unparse(each).split()[0].rstrip(":"): each for each in body}


def has_member(source: bytes, member: str) -> bool:
    node: ast.AST | None = parsed(source)
    for name in member.split("."):
        node = members_of(node).get(name) if node else None
    return node is not None


def has(dotted: str, file: IndexFile) -> bool:
    if ":" in dotted:
        module, _, member = dotted.partition(":")
        return has_member(source_of(file, module)[1], member)
    stem = dotted.replace(".", "/")
    module, _, name = dotted.rpartition(".")
    return any(path.startswith((f"{stem}/", f"{stem}.")) for path in contents(file)) or binds(file, module, name)


def dated(dotted: str, series: str) -> str:
    """Return the range of releases that have a name, around the last release of a series."""
    files, has_it = releases_of(package_of(dotted.partition(":")[0]) or dotted), partial(has, dotted)
    start = max((at for at, file in enumerate(files) if f"{file.version}.".startswith(f"{series}.")), default=None)
    if start is None or not has_it(files[start]):
        return f"not seen in {series}"
    first = bisect_left(files, True, hi=start, key=has_it)
    end = bisect_left(files, True, lo=start, key=lambda file: not has_it(file))
    bounds = [f"{sign}{files[at].version}" for sign, at in ((">=", first), ("<", end)) if 0 < at < len(files)]
    return ",".join(bounds) or "in every release that was read"


def main() -> None:
    warnings.simplefilter("ignore", SyntaxWarning)
    by_package: dict[str, list[str]] = {}
    for argument in sys.argv[1:]:
        by_package.setdefault(re.split(r"\W", argument)[0], []).append(argument)

    def report(arguments: list[str]) -> None:
        for argument in arguments:
            dotted, _, series = argument.partition("@")
            print(f"{dotted} {dated(dotted, series)}\n", end="", flush=True)

    side_by_side(report, by_package.values())


if __name__ == "__main__":
    main()
