"""Where a project asks for each package. The lock has no line numbers, so the project's files are read for them."""

from __future__ import annotations

from contextlib import suppress

from gpuenv.errors import InputError
from gpuenv.lock.lock import Lock
from gpuenv.model.names import pypi_name
from gpuenv.model.origin import Origin
from gpuenv.model.request import CONDA_PREFIX


def project_origins(lock: Lock) -> dict[str, Origin]:
    """Return the line that asks for each package, by its PyPI name, as far as the files are here and can be read."""
    if not (lock.brief and lock.brief.paths):
        return {}
    from gpuenv.project.interpret.lines import drafts_of
    from gpuenv.project.project import project_of
    from gpuenv.project.scan import Kind

    brief, found = lock.brief, dict[str, Origin]()
    with suppress(InputError, OSError):
        project = project_of(brief)
        # Without the project's sources, nothing is fetched.
        draft = next(drafts_of(project, brief.given, lock.platform, project_sources=False, preferred=lock.python))
        of_conda = (line for line in reversed(project.lines) if line.kind == Kind.CONDA and line.is_active)
        found = {pypi_name(line.conda_parts[0]): line.origin for line in of_conda} | draft.origins
        if brief.revive:
            from gpuenv.project.code.reader import read_code
            from gpuenv.resolve.code.wanted import all_wanted

            wanted = all_wanted(read_code(brief.paths[0], project.files), None)
            found = {pypi_name(each.spec.removeprefix(CONDA_PREFIX)): each.origin for each in wanted} | found
    return found
