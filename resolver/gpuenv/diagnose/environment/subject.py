"""The environment under examination, with all that several checks need to know of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.diagnose.environment.builds import InstalledFramework
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.diagnose.environment.remedies import Remedies
from gpuenv.diagnose.finding import Finding
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy


@dataclass(frozen=True, kw_only=True)
class Subject:
    prefix: Path
    variables: Mapping[str, str]
    """As they are when it is active."""
    path: tuple[Path, ...]
    modules: Mapping[str, Path]
    """The file that Python would import for each name that doctor asks about."""
    packages: Packages
    frameworks: tuple[InstalledFramework, ...]
    targets: tuple[Target, ...]
    driver: Driver | None
    """For when a driver is known and no GPU is."""
    policy: Policy
    remedies: Remedies

    def holds(self, path: Path | str) -> bool:
        return Path(path).resolve().is_relative_to(self.prefix.resolve())

    def library_path(self) -> list[Path]:
        return [Path(folder) for folder in self.variables.get("LD_LIBRARY_PATH", "").split(":") if folder]

    def variable_behind(self, library: Path | str) -> str | None:
        """The variable that brings a library in, if one does."""
        library = Path(library)
        preloads = self.variables.get("LD_PRELOAD", "").replace(":", " ").split()
        if library.resolve() in (Path(path).resolve() for path in preloads):
            return "LD_PRELOAD"
        return "LD_LIBRARY_PATH" if library.parent.resolve() in map(Path.resolve, self.library_path()) else None

    def way_round(self, library: Path | str) -> str | None:
        """The fix for a library that a variable of the user's brings in."""
        variable, library = self.variable_behind(library), Path(library)
        if not variable or library.parent.is_relative_to(self.prefix / "share/gpuenv"):
            return None
        return f"Take {library if variable == 'LD_PRELOAD' else library.parent} out of {variable}."


def folded(root: Finding, *others: Finding) -> Finding:
    """The root, with the others and their own consequences under it."""
    flat = (replace(one, consequences=()) for other in others for one in (other, *other.consequences))
    return replace(root, consequences=(*root.consequences, *flat))
