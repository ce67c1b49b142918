"""The source is laid out as docs/development.md says: imports run one way, and no folder is crowded."""

import ast
from pathlib import Path

import gpuenv
from gpuenv.tables import tomllib

ROOT = Path(gpuenv.__file__).parent
ORDER = [
    *("runtime", "credentials", "errors", "progress", "wording", "graphs", "tables", "files"),
    *("settings_table", "user_settings"),
    *("model", "rules", "lock", "backends", "binaries", "host", "packages", "project", "resolve"),
    *("export", "install", "bundle", "verify", "diagnose", "workspace", "listing", "storage", "revive"),
    *("api", "cli", "__main__", "__init__"),
]
MOST_FILES = 13


def imported(path):
    """The packages of gpuenv that a file imports, late imports and those for types included."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((stem + alias.name).split(".") for alias in node.names)
            yield from (parts[1] for parts in names if parts[0] == "gpuenv" and len(parts) > 1)


def test_each_package_imports_only_from_those_before_it():
    edges = {
        (path.relative_to(ROOT).parts[0].removesuffix(".py"), target, path.name)
        for path in ROOT.rglob("*.py")
        for target in imported(path)
    }
    assert ("cli", "resolve", "solve.py") in edges
    assert [edge for edge in sorted(edges) if ORDER.index(edge[1]) > ORDER.index(edge[0])] == []


def test_the_runtime_scripts_need_nothing_else_of_gpuenv():
    assert [path.name for path in (ROOT / "runtime").rglob("*.py") if any(imported(path))] == []


def test_no_folder_holds_much_more_than_a_dozen_files():
    counts = {
        str(marker.parent.relative_to(ROOT)): sum(path.is_file() for path in marker.parent.iterdir()) - 1
        for marker in ROOT.rglob("__init__.py")
    }
    assert counts["resolve"] >= 10
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_the_wheel_gets_every_package():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    packages = {".".join(marker.parent.relative_to(ROOT.parent).parts) for marker in ROOT.rglob("__init__.py")}
    assert packages - set(project["tool"]["setuptools"]["packages"]) == set()
