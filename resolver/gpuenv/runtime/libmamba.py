"""Solve with conda-libmamba-solver, under conda's own Python.

The problem comes as JSON on standard input, and the answer goes to the file that the argument names. Its channels are
folders, so conda contacts no server.
"""

import json
import os
import re
import sys
import tempfile
from typing import Any, Dict, Iterator, List

NO_LIBMAMBA = 3
# This script uses more of conda and of its solver than they promise to keep. Both are numbered by year and month.
OLDEST, TOO_NEW = (24, 11), (27, 0)


def _provide_virtual_packages(virtual: List[List[str]]) -> None:
    """Tell conda of the virtual packages: through CONDA_OVERRIDE_*, or directly where it has no plugin for one."""
    from conda import plugins
    from conda.base.context import context

    known = {"__" + package.name for package in context.plugin_manager.get_hook_results("virtual_packages")}

    class Missing:
        @plugins.hookimpl  # type: ignore[untyped-decorator]
        def conda_virtual_packages(self) -> Iterator[Any]:
            for name, version, build in virtual:
                if name not in known:
                    yield plugins.types.CondaVirtualPackage(name[2:], version, build)

    context.plugin_manager.register(Missing())


def solve(problem: Dict[str, Any]) -> Dict[str, Any]:
    from conda.base.context import reset_context
    from conda.exceptions import PackagesNotFoundError, SpecsConfigurationConflictError, UnsatisfiableError
    from conda.models.match_spec import MatchSpec
    from conda_libmamba_solver.solver import LibMambaSolver

    specs = [MatchSpec(spec) for spec in problem["specs"]]
    names = {spec.name for spec in specs}
    try:
        # conda keeps one spec for each name, and has pins where rattler has constraints.
        merged = MatchSpec.merge(specs + [MatchSpec(spec) for spec in problem["constraints"]])
    except ValueError as error:
        return {"unsatisfiable": str(error)}
    os.environ["CONDA_PINNED_PACKAGES"] = "&".join(str(spec) for spec in merged if spec.name not in names)
    reset_context(search_path=())
    _provide_virtual_packages(problem["virtual"])
    with tempfile.TemporaryDirectory() as folder:
        prefix, wanted = os.path.join(folder, "env"), [spec for spec in merged if spec.name in names]
        try:
            solver = LibMambaSolver(
                prefix, problem["channels"], (problem["platform"], "noarch"), wanted, command="create"
            )
            return {"urls": [record.url for record in solver.solve_final_state()]}
        except (UnsatisfiableError, PackagesNotFoundError, SpecsConfigurationConflictError) as error:
            return {"unsatisfiable": str(error)}
        except Exception as error:
            # libmamba's own errors share no base class with conda's.
            return {"error": str(error) or repr(error)}


def main() -> int:
    try:
        import conda
        import conda_libmamba_solver
    except ImportError:
        return NO_LIBMAMBA
    for module in (conda, conda_libmamba_solver):
        if not OLDEST <= tuple(map(int, re.findall(r"\d+", module.__version__)[:2])) < TOO_NEW:
            return NO_LIBMAMBA
    answer = solve(json.load(sys.stdin))
    with open(sys.argv[1], "w") as file:
        json.dump(answer, file)
    return 0


if __name__ == "__main__":
    sys.exit(main())
