"""Build code that needs an older setuptools than the newest, though it asks for any."""

WITH_PKG_RESOURCES = "setuptools<82"


def lacks_pkg_resources(output: str) -> bool:
    """Return whether a build's output shows that it is worth another try with WITH_PKG_RESOURCES."""
    return "No module named 'pkg_resources'" in output
