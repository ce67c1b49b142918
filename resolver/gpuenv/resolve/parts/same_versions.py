"""Giving conda's packages the versions that another part of the lock has, wherever that solves."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.problems import CondaProblem, Unsatisfiable
from gpuenv.model.names import pypi_name, spec_name
from gpuenv.model.package import Package


def with_same_versions(
    problem: CondaProblem,
    versions: Mapping[str, str],
    solve: Callable[[CondaProblem], list[Package]],
    channels: Channels,
) -> list[Package]:
    """Solve, and move what is asked for and the Python packages to these versions, which are by PyPI name.

    A conda solver can be told to prefer files, but not versions, and the other part has other files.
    """
    packages, asked = solve(problem), set(map(spec_name, problem.specs))
    pins = [
        f"{package.name} =={version}"
        for package in sorted(packages, key=lambda package: (package.name not in asked, package.name))
        if package.name in asked or "python" in package.dependencies
        if (version := versions.get(pypi_name(package.name), package.version)) != package.version
        if any(str(record.version) == version for record in channels.records(package.name, problem.platform))
    ]
    if not pins:
        return packages
    with suppress(Unsatisfiable):
        return solve(replace(problem, constraints=(*problem.constraints, *pins)))
    for pin in pins:
        with suppress(Unsatisfiable):
            narrower = replace(problem, constraints=(*problem.constraints, pin))
            packages, problem = solve(narrower), narrower
    return packages
