"""Saying that PyPI does not really have a package, and where the real one is."""

from __future__ import annotations

from gpuenv.model.build import Build
from gpuenv.model.outcome import Conflict, Placeholder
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


def where_it_is(name: str, build: Build | None, index: str = "") -> str:
    """Return a sentence on where the real package is, and how to name that source.

    `index` is the one that a stub names. The address of a page that is for one torch is filled in for `build`.
    """
    home = elsewhere(name)
    if index := index or home.get("index", ""):
        line = f"--extra-index-url {index}"
    elif "links" in home:
        fields = {"torch": "TORCH", "series": "TORCH", "cuda": "CUDA"}
        if build and build.framework == "torch":
            fields = {"torch": build.version.public, "series": series(build.version), "cuda": build.cuda.tag}
        line = f"--find-links {home['links'].format(**fields)}"
    else:
        return (
            f"To take it from its makers, give their wheel or source archive: '{name} @ {home.get('archive', 'URL')}'."
        )
    return f"To take it from its makers, put `{line}` into a file, and add --from FILE --project-sources."
