"""Where the nvcc for a build's add-ons comes from: a channel if one has it, and otherwise the machine."""

from __future__ import annotations

from gpuenv.host.detect import this_platform
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.resolve.context import Context
from gpuenv.runtime.toolkits import serving_release, toolkit_folder


def has_nvcc(build: Build, context: Context, *, exact: bool = True) -> bool:
    """Return whether a channel has an nvcc for the build.

    `exact` asks for the build's own minor release, as apex does. Most extensions take any of its major.
    """
    releases = context.releases("cuda-nvcc")
    return build.cuda in releases if exact else any(cuda.major == build.cuda.major for cuda in releases)


def nvcc_on_machine(build: Build, named: Release | None, context: Context, *, exact: bool) -> Release | None:
    """Return the toolkit that serves a build: the `named` one, or else an earlier lock's or one that is here."""
    kept = context.previous.machine_nvcc
    # A machine of another platform is not the one that will install.
    here = list(context.machine_nvccs) if build.platform == this_platform() else []
    for releases in [[str(named)]] if named else [[str(kept)] if kept else [], here]:
        serving = serving_release(str(build.cuda), releases)
        if serving and not (exact and serving != str(build.cuda)):
            return Release.parse(serving)
    return None


def lacks_library_headers(nvcc: Release, context: Context) -> bool:
    """Return whether this machine's toolkit is the compiler alone, as in a minimal installation."""
    path = context.machine_nvccs.get(str(nvcc))
    return bool(path and not (toolkit_folder(path) / "include" / "cusparse.h").exists())
