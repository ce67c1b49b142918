"""The metadata that a source distribution has written down, and whether it holds on any machine.

uv believes only metadata that declares itself static (PEP 643), which a setup.py never gives. But most setup.py files
give the same answer everywhere, and the archive has the answer that its author got.
"""

from __future__ import annotations

import ast
import re
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuenv.backends.source_metadata import archive_files

_READ = re.compile(r"[^/]+/(PKG-INFO|setup\.(py|cfg)|([^/]+/)?[^/]+\.egg-info/(requires|SOURCES)\.txt)")
_LOOKS_AT_THE_PYTHON = re.compile(
    r"\b(version_info|hexversion|sys\.version|(?<!sys\.)platform\.|import platform|ImportError|ModuleNotFoundError"
    r"|find_spec|get_distribution|subprocess|PY[23]|exec)\b"
)
_LOOKS_AT_THE_MACHINE = re.compile(
    rf"{_LOOKS_AT_THE_PYTHON.pattern}|\b(sys\.(platform|argv)|os\.(name|uname)|environ|getenv)\b"
)
_REQUIREMENT_KEYS = ("install_requires", "extras_require")
# What every Python that gpuenv solves for can import in a build. The rest have left the standard library.
_IMPORTABLE = {*sys.stdlib_module_names, "setuptools", "distutils"} - {"imp", "pipes", "lib2to3", "cgi"}


@dataclass(frozen=True)
class ReleaseMetadata:
    """What a resolver needs to know of a release."""

    name: str
    version: str
    requires: list[str]
    requires_python: str
    extras: list[str]


def read_metadata(folder: Path) -> ReleaseMetadata:
    """Read the METADATA or PKG-INFO in a folder, with any requires.txt. Raises ValueError if it is malformed."""
    from importlib.metadata import PathDistribution

    distribution = PathDistribution(folder)

    def values(field: str) -> list[str]:
        return [str(value) for value in distribution.metadata.get_all(field) or ()]

    requires = [str(Requirement(line)) for line in distribution.requires or ()]
    # distutils had a field that names modules, which installers never read. Of those, NumPy is sure to be a package.
    requires += ["numpy"] * any(re.match(r"numpy\b", module) for module in values("Requires"))
    extras = {*values("Provides-Extra"), *extras_in(requires)}
    try:
        python = str(SpecifierSet(",".join(values("Requires-Python"))))
    except InvalidSpecifier:
        # pip passes over a range that it cannot read.
        python = ""
    return ReleaseMetadata(
        canonicalize_name("".join(values("Name")[:1]), validate=True),
        str(Version("".join(values("Version")[:1]))),
        requires,
        python,
        sorted(extra for extra in extras if re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", extra)),
    )


def extras_in(requires: Iterable[str]) -> list[str]:
    """Return the extras that the markers of some requirements name."""
    return sorted(set(re.findall(r"""extra == ["']([^"']+)""", "\n".join(requires))))


def written_metadata(archive: Path) -> ReleaseMetadata | None:
    """Return the archive's metadata, or None if only running its build code can tell."""
    names: set[str] = set()

    def wanted(name: str) -> bool:
        names.add(PurePosixPath(name).name)
        return bool(_READ.fullmatch(name))

    files = {PurePosixPath(name).name: content for name, content in archive_files(archive, wanted)}
    info, setup = files.get("PKG-INFO", b"").lower(), files.get("setup.py")
    if not files.keys() & {"SOURCES.txt", "requires.txt"}:
        # Without setuptools' .egg-info folder, a PKG-INFO that lists no requirements may just have left them out.
        configured = b"_require" in (setup or b"") + files.get("setup.cfg", b"")
        if (configured and b"\nrequires-dist:" not in info) or b"\ndynamic: requires-dist" in info:
            return None
    if not info or (setup is not None and not _is_predictable(setup, names)):
        return None
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder, suppress(ValueError):
        for name, content in files.items():
            Path(folder, name).write_text(content.decode(errors="replace"), encoding="utf-8")
        return read_metadata(Path(folder))
    return None


def is_portable(setup: bytes) -> bool:
    """Return whether what a setup.py did under one Python is what it would do under any other."""
    return _simple_nodes(setup) is not None and not _LOOKS_AT_THE_PYTHON.search(setup.decode(errors="replace"))


def syntax_of(script: bytes) -> ast.Module:
    """Return a script's syntax tree, which is empty if the script is not Python 3."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError):
        warnings.simplefilter("ignore")
        return ast.parse(script)
    return ast.parse("")


def _simple_nodes(setup: bytes) -> list[ast.AST] | None:
    """Return the syntax of a setup.py, unless it is for Python 2 or imports something that may be missing."""
    nodes = list(ast.walk(script := syntax_of(setup)))
    return nodes if script.body and set(imported_modules(nodes)) <= _IMPORTABLE else None


def _is_predictable(setup: bytes, filenames: Collection[str]) -> bool:
    """Return whether a setup.py can be expected to run, and to name the requirements that it did for its author."""
    nodes, text = _simple_nodes(setup), setup.decode(errors="replace")
    opened = re.findall(r"""([\w.-]+\.(?:txt|md|rst))["']""", text)
    if nodes is None or set(opened) - set(filenames) or "use_2to3" in text:
        return False
    literal = [node for node in nodes if isinstance(node, ast.keyword) and _is_literal_requirement_list(node)]
    computes_requirements = sum(map(text.count, _REQUIREMENT_KEYS)) > len(literal)
    may_stop = re.search(r"\b(raise|assert|exit)\b", text)
    return not (_LOOKS_AT_THE_MACHINE.search(text) and (computes_requirements or may_stop))


def imported_modules(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def _is_literal_requirement_list(argument: ast.keyword) -> bool:
    literals = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Load)
    return argument.arg in _REQUIREMENT_KEYS and all(isinstance(node, literals) for node in ast.walk(argument.value))
