"""Modules from ~/.local or PYTHONPATH that Python imports in place of the environment's own."""

from __future__ import annotations

import os
from pathlib import Path

from gpuenv.diagnose.environment.context import Context
from gpuenv.diagnose.environment.finding import DoctorFinding
from gpuenv.install.installed.frameworks import InstalledFramework


def _own_folder(context: Context, site: Path, module: str) -> Path | None:
    """Return the environment's folder with a module, if `site` is outside and comes before it on Python's path."""
    later = context.path[context.path.index(site) + 1 :] if site in context.path and not context.contains(site) else ()
    files = (f"{module}/__init__.py", f"{module}.py")
    return next((f for f in later if context.contains(f) and any((f / file).exists() for file in files)), None)


def _shadow_finding(context: Context, cause: str, module: str, what: object, site: Path) -> DoctorFinding | None:
    if not (own := _own_folder(context, site, module)):
        return None
    fix = f"Set PYTHONNOUSERSITE=1, or uninstall that copy of {module}."
    entries = map(Path, context.variables.get("PYTHONPATH", "").split(":"))
    if entry := next((each for each in entries if Path(os.path.normpath(each)) == site), None):
        fix = f"Take {entry} out of PYTHONPATH, or remove its {module}."
    return DoctorFinding(
        id=cause,
        summary=f"Python imports another {module} than the environment's.",
        evidence=(f"It takes {what} from {site}", f"The environment's own is in {own}"),
        fix=fix,
    )


def outside_framework(context: Context, framework: InstalledFramework) -> DoctorFinding | None:
    """Return a finding if a framework comes before the environment's own."""
    return _shadow_finding(context, "framework-shadowed", framework.name, framework, framework.site)


def outside_copy(context: Context, file: str) -> DoctorFinding | None:
    """Return a finding if a file is part of a module that comes before the environment's own of that name."""
    path = Path(file).resolve()
    if not (site := next((folder for folder in context.path if path.is_relative_to(folder.resolve())), None)):
        return None
    module = path.relative_to(site.resolve()).parts[0].partition(".")[0]
    return _shadow_finding(context, "module-shadowed", module, module, site)
