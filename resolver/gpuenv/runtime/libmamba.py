"""Solve with conda-libmamba-solver, under conda's own Python.

The problem comes as JSON on standard input, and the answer goes to the file that the argument names.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional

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


def _unread_index(problem: Dict[str, Any]) -> Optional[str]:
    """Find and forget an index that is absent, damaged or a login page, which conda takes for an empty one."""
    from conda.base.context import context
    from conda.core.subdir_data import SubdirData
    from conda.models.channel import Channel

    for rank, channel in enumerate(problem["channels"]):
        for subdir in (problem["platform"], "noarch"):
            url = f"{channel}/{subdir}"
            path = Path(SubdirData(Channel(url)).cache_path_json)
            if not path.exists():
                if context.offline and url.startswith("http") and not any(path.parent.glob(path.stem + "*.zst")):
                    return url
                continue
            with path.open("rb") as file:
                head = file.read(64).strip()
                file.seek(max(0, path.stat().st_size - 64))
                whole = head.startswith(b"{") and file.read().strip().endswith(b"}")
            # A subdir that is not there is kept as {}. Only the first channel, conda-forge, has them all.
            if not whole or (rank == 0 and head == b"{}"):
                for cached in path.parent.glob(path.stem + ".*"):
                    cached.unlink()
                return url
    return None


def _failed_transfer(error: BaseException) -> Dict[str, Any]:
    """Describe a failed download briefly. conda's own advice is long, and leaves the cause out."""
    cause = error
    while cause.__context__:
        cause = cause.__context__
    # conda has retried by itself whatever failed before the body began.
    broke_off = str(error).startswith("HTTP 000") and "Max retries" not in str(error.__context__)
    return {"error": f"{str(error).splitlines()[0]} ({cause})", "transient": broke_off}


def solve(problem: Dict[str, Any]) -> Dict[str, Any]:
    from conda.base.context import reset_context
    from conda.exceptions import (
        CondaHTTPError,
        PackagesNotFoundError,
        SpecsConfigurationConflictError,
        UnsatisfiableError,
    )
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
            records = [dict(record.dump(), channel=record.channel.base_url) for record in solver.solve_final_state()]
            answer: Dict[str, Any] = {"records": records}
        except (UnsatisfiableError, PackagesNotFoundError, SpecsConfigurationConflictError) as error:
            answer = {"unsatisfiable": str(error)}
        except CondaHTTPError as error:
            return _failed_transfer(error)
        except Exception as error:
            # libmamba's own errors share no base class with conda's.
            answer = {"error": str(error) or repr(error)}
    unread = _unread_index(problem)
    return {"unread": unread} if unread else answer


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
        json.dump(answer, file, default=str)
    return 0


if __name__ == "__main__":
    sys.exit(main())
