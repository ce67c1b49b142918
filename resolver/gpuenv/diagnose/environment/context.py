"""What all of doctor's checks know about the environment that is examined."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuenv.diagnose.environment.fixes import Fixes
from gpuenv.diagnose.environment.frameworks import InstalledFramework
from gpuenv.diagnose.environment.packages import Packages
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy


@dataclass(frozen=True, kw_only=True)
class Context:
    prefix: Path
    variables: Mapping[str, str]
    """The environment variables, as they are when the environment is active."""
    path: tuple[Path, ...]
    modules: Mapping[str, Path]
    """The file that Python would import for each name that doctor asks about."""
    packages: Packages
    frameworks: tuple[InstalledFramework, ...]
    targets: tuple[Target, ...]
    driver: Driver | None
    """The driver to check against when no GPU is known."""
    policy: Policy
    fixes: Fixes

    def contains(self, path: Path | str) -> bool:
        return Path(path).resolve().is_relative_to(self.prefix.resolve())

    def library_path(self) -> list[Path]:
        return [Path(folder) for folder in self.variables.get("LD_LIBRARY_PATH", "").split(":") if folder]

    def variable_loading(self, library: Path | str) -> str | None:
        """Return the name of the environment variable that makes the loader take a library, if one does."""
        library = Path(library)
        preloads = self.variables.get("LD_PRELOAD", "").replace(":", " ").split()
        if library.resolve() in (Path(path).resolve() for path in preloads):
            return "LD_PRELOAD"
        return "LD_LIBRARY_PATH" if library.parent.resolve() in map(Path.resolve, self.library_path()) else None

    def variable_fix(self, library: Path | str) -> str | None:
        """Return the fix for a library that one of the user's variables brings in, or None if none does."""
        variable, library = self.variable_loading(library), Path(library)
        if not variable or library.parent.is_relative_to(self.prefix / "share/gpuenv"):
            return None
        return f"Take {library if variable == 'LD_PRELOAD' else library.parent} out of {variable}."
