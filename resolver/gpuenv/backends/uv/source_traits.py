"""What a source distribution is, going by its files' names and syntax. None of its code is run."""

from __future__ import annotations

import ast
import re
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpuenv.backends.sdist_metadata import imported_modules, syntax_of
from gpuenv.backends.source_metadata import archive_files
from gpuenv.model.names import spec_name
from gpuenv.model.outcome import Placeholder
from gpuenv.tables import tomllib

MOST_PLACEHOLDER_FILES = 24
_READ = re.compile(r"pyproject\.toml|[^/]+\.py|(src/)?[^/]+/__init__\.py")
_OTHER_MACHINE = re.compile(r"hip|rocm|mps|musa|npu|mlu|xpu|parrots|darwin|win32", re.IGNORECASE)
_INDEX_OPTIONS = {"--index-url", "--extra-index-url"}


@dataclass(frozen=True)
class SourceTraits:
    needs_torch: bool = False
    """Whether it is an extension that is compiled against torch."""
    cxx_standard: int | None = None
    """The newest C++ standard that its setup.py names, such as 17."""
    reads_locals: bool = False
    """Whether its setup.py looks in `locals()` for what `exec` has set, which fails from Python 3.13."""
    imports: tuple[str, ...] = ()
    """The top-level modules that its setup.py always imports."""
    placeholder: Placeholder | None = None
    index: str = ""
    """The index from which its build would download the real package."""


def traits_of(archive: Path) -> SourceTraits:
    """Return the traits of a source archive. One that cannot be read has none, and fails when it is unpacked."""
    names: set[str] = set()

    def wanted(name: str) -> bool:
        names.add(path := name.partition("/")[2])
        return bool(_READ.fullmatch(path))

    try:
        files = {name.partition("/")[2]: content for name, content in archive_files(archive, wanted)}
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        return SourceTraits()
    project, setup = _document(files.get("pyproject.toml", b"")), syntax_of(files.get("setup.py", b""))
    if (index := _index_of_stub(project, setup, names)) is not None:
        return SourceTraits(placeholder=Placeholder.DOWNLOADS, index=index)
    if len(names) <= MOST_PLACEHOLDER_FILES and (raises_on_import(files) or _only_raises(setup, names)):
        return SourceTraits(placeholder=Placeholder.RAISES)
    if not _needs_torch(project, setup, files, names):
        return SourceTraits(imports=_top_level_imports(setup))
    on_linux = list(_texts(_walk(setup, lambda test: bool(_OTHER_MACHINE.search(ast.unparse(test))))))
    standards = [digits for text in on_linux for digits in re.findall(r"-std=(?:c|gnu)\+\+(\w*)", text)]
    lacks_kernels = any(re.search(r"\w\.cu$", text) for text in on_linux) and not _has(names, ".cu")
    return SourceTraits(
        needs_torch=True,
        cxx_standard=max(map(int, standards)) if standards and all(map(str.isdigit, standards)) else None,
        reads_locals=any(map(_reads_locals, ast.walk(setup))),
        imports=_top_level_imports(setup),
        placeholder=Placeholder.LACKS_SOURCES if lacks_kernels else None,
    )


def raises_on_import(files: Mapping[str, bytes]) -> bool:
    """Return whether there are top-level packages among the files, and the import of each ends in a `raise`."""
    scripts = [syntax_of(text) for name, text in files.items() if re.fullmatch(r"(src/)?[^/]+/__init__\.py", name)]
    return bool(scripts) and all(any(isinstance(node, ast.Raise) for node in script.body) for script in scripts)


def _needs_torch(project: dict[str, Any], setup: ast.Module, files: Mapping[str, bytes], names: set[str]) -> bool:
    """An import under an `if` does not count: such a package builds its kernels only on request, and works without."""
    system = _table(project, "build-system")
    backend = syntax_of(files.get(f"{str(system.get('build-backend')).partition(':')[0]}.py", b""))
    lines = system.get("requires")
    requires = {canonicalize_name(spec_name(str(line))) for line in (lines if isinstance(lines, list) else ())}
    if "torch" in _top_level_imports(backend) or ("torch" in requires and _has(names, ".cu")):
        return True
    has_sources = _has(names, ".cu", ".cpp", ".cc") or "torch" in _top_level_imports(setup)
    always = _walk(setup, lambda test: "__main__" not in ast.unparse(test), with_else=False)
    return has_sources and "torch" in imported_modules(always) and "cpp_extension" in ast.unparse(setup)


def _index_of_stub(project: dict[str, Any], setup: ast.Module, names: Collection[str]) -> str | None:
    """Return the index from which a stub downloads the real package, or None if this is no stub."""
    if str(_table(project, "build-system").get("build-backend")).startswith("wheel_stub."):
        return str(_table(_table(project, "tool"), "wheel_stub").get("index_url", ""))
    texts = list(_texts(ast.walk(setup)))
    if len(names) <= MOST_PLACEHOLDER_FILES and _INDEX_OPTIONS.intersection(texts):
        return next((text for text in texts if re.fullmatch(r"https?://[\w.:-]+(/\S*simple)?/?", text)), "")
    return None


def _only_raises(setup: ast.Module, names: Collection[str]) -> bool:
    """Return whether an archive has no package to install, and its setup.py raises when it is asked to."""
    if any("/" in name and name.endswith((".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".rs")) for name in names):
        return False
    commands = [node.body for node in ast.walk(setup) if isinstance(node, ast.FunctionDef) and node.name == "run"]
    unless_packing = [node.orelse for node in setup.body if isinstance(node, ast.If) and "sdist" in ast.dump(node.test)]
    return any(isinstance(node, ast.Raise) for body in (setup.body, *commands, *unless_packing) for node in body)


def _reads_locals(node: ast.AST) -> bool:
    """Return whether a node is a function that calls `exec` with no namespace, and `locals`."""
    calls = ast.walk(node) if isinstance(node, ast.FunctionDef) else ()
    return {("exec", 1), ("locals", 0)} <= {
        (ast.unparse(c.func), len(c.args)) for c in calls if isinstance(c, ast.Call)
    }


def _has(names: Collection[str], *suffixes: str) -> bool:
    return any(name.endswith(suffixes) for name in names)


def _document(text: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(text.decode("utf-8-sig"))
    except ValueError:
        return {}


def _table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := document.get(key), dict) else {}


def _walk(node: ast.AST, skips: Callable[[ast.expr], bool], *, with_else: bool = True) -> Iterator[ast.AST]:
    """Yield the nodes of a tree, less the body of each `if` whose test `skips` holds for."""
    yield node
    is_skipped = isinstance(node, ast.If) and skips(node.test)
    children = (node.orelse * with_else) if isinstance(node, ast.If) and is_skipped else ast.iter_child_nodes(node)
    for child in children:
        yield from _walk(child, skips, with_else=with_else)


def _texts(nodes: Iterator[ast.AST]) -> Iterator[str]:
    return (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def _top_level_imports(script: ast.Module) -> tuple[str, ...]:
    statements = (each for node in script.body for each in (node.body if isinstance(node, ast.Try) else [node]))
    return tuple(sorted(set(imported_modules(statements))))
