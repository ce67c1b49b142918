"""What pyproject.toml has to say of the libraries that gpuenv imports."""

import ast
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gpuenv
from gpuenv.tables import tomllib


def privately_imported():
    """The top-level packages of which gpuenv's own process imports a module or a name that begins with `_`."""
    for path in Path(gpuenv.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and path.parent.name != "inside":
                stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for top, *below in ((stem + alias.name).split(".") for alias in node.names):
                    if top != "gpuenv" and any(part.startswith("_") for part in below):
                        yield top


def test_a_library_whose_private_modules_are_imported_has_an_upper_bound():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    bounded = {r.name for r in map(Requirement, project["dependencies"]) if "9999" not in r.specifier}
    distributions = packages_distributions()
    private = {canonicalize_name(name) for top in privately_imported() for name in distributions.get(top, ())}
    assert "pip" in private
    assert private - bounded == set()
