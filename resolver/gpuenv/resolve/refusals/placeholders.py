"""Saying that PyPI does not really have a package, and where the real one is."""

from __future__ import annotations

from gpuenv.model.outcome import Conflict, Placeholder
from gpuenv.resolve.search import Search
from gpuenv.rules.recipes import elsewhere, series

_WHAT_IT_IS = {
    Placeholder.RAISES: "is a placeholder, which only raises an error",
    Placeholder.DOWNLOADS: "is a stub, whose build would download the package from another host",
    Placeholder.LACKS_SOURCES: "has no wheel, and its source distribution lacks the CUDA files that it compiles",
    Placeholder.UNUSABLE: "will not do for the GPU, and the project's own sources have no later one that fits",
}


def about_placeholder(conflict: Conflict) -> str:
    """Return a clause on a release that is not the real package."""
    assert conflict.placeholder
    return f"PyPI's {conflict.package} {conflict.version or 'archive'} {_WHAT_IT_IS[conflict.placeholder]}"


def where_it_is(name: str, search: Search, conflict: Conflict | None = None) -> str:
    """Return a sentence on where the real package is, and how to name that source. A stub's conflict has its index."""
    home, fields = elsewhere(name), {"torch": "X.Y.Z", "series": "X.Y", "cuda": "NNN"}
    # Makers publish for only some releases of torch, so the address is filled in only for one that was asked for.
    if search.framework == "torch" and search.request.specifier("torch"):
        for build in [build for build in search.builds.runnable if build.is_wheel][:1]:
            fields = {"torch": build.version.public, "series": series(build.version), "cuda": build.cuda.tag}
    if conflict and conflict.index:
        line = f"--extra-index-url {conflict.index}"
    elif "links" in home:
        line = f"--find-links {home['links'].format(**fields)}"
    else:
        url = home.get("archive", "URL").format(version=(conflict and conflict.version) or "VERSION")
        return f"To take it from its makers, give their wheel or source archive: '{name} @ {url}'."
    return f"To take it from its makers, put `{line}` into a file, and add --from FILE --project-sources."
