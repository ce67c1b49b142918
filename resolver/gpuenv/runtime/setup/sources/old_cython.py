"""An old source often holds the C that its author's Cython wrote, which a later Python cannot compile."""

from pathlib import Path
from typing import Dict, Iterable


def regenerating_variables(build_requires: Iterable[str]) -> Dict[str, str]:
    """Return the variables under which a build that is given Cython writes its C anew, whatever the files' dates."""
    if not any(line.startswith("cython") for line in build_requires):
        return {}
    # cythonize reads the first, and Cython's build_ext command the file that the second names.
    return {"CYTHON_FORCE_REGEN": "1", "DIST_EXTRA_CONFIG": str(Path(__file__).resolve().with_name("regenerate.cfg"))}
