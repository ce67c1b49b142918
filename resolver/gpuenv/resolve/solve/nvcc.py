"""Where the nvcc for a build's add-ons comes from: a channel if one has it, and otherwise the machine."""

from __future__ import annotations

from functools import cached_property

from gpuenv.host.detect import this_platform
from gpuenv.model.build import Build
from gpuenv.model.release import Release
from gpuenv.model.request import Request
from gpuenv.resolve.context import Context
from gpuenv.runtime.toolkits import machine_nvccs, serving_release, toolkit_folder


def has_nvcc(build: Build, context: Context) -> bool:
    """Whether a channel has the nvcc of the build's own CUDA."""
    return build.cuda in context.releases("cuda-nvcc")


class NvccSources:
    """`exact` asks for the build's own minor release, as apex does. Most extensions take any of its major."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context

    @cached_property
    def _found(self) -> dict[str, str]:
        return machine_nvccs()

    def on_channels(self, build: Build, *, exact: bool) -> bool:
        releases = self._context.releases("cuda-nvcc")
        return build.cuda in releases if exact else any(cuda.major == build.cuda.major for cuda in releases)

    def on_machine(self, build: Build, *, exact: bool) -> Release | None:
        """The toolkit that `--nvcc` names; without that flag, the one of an earlier lock, or one that is here."""
        named, kept = self._request.nvcc, self._context.previous.machine_nvcc
        # A machine of another platform is not the one that will install.
        here = list(map(Release.parse, self._found)) if build.platform == this_platform() else []
        for releases in [[named]] if named else [[kept] if kept else [], here]:
            serving = serving_release(str(build.cuda), list(map(str, releases)))
            if serving and not (exact and serving != str(build.cuda)):
                return Release.parse(serving)
        return None

    def anywhere(self, build: Build, *, exact: bool) -> bool:
        return self.on_channels(build, exact=exact) or bool(self.on_machine(build, exact=exact))

    def lacks_library_headers(self, nvcc: Release) -> bool:
        """Whether this machine's toolkit is the compiler alone, as in a minimal installation."""
        path = self._found.get(str(nvcc))
        return bool(path and not (toolkit_folder(path) / "include" / "cusparse.h").exists())
