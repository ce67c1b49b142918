"""The same package under its conda name and its PyPI name."""

import re
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpuenv.tables import settings

EVERYTHING = "*"
"""In place of a name after `--upgrade`, it stands for all packages."""


def conda_name(pypi: str) -> str:
    return str(settings("names")["conda"].get(pypi, pypi))


@cache
def _pypi_names() -> dict[str, str]:
    names = settings("names")
    return {**{conda: pypi for pypi, conda in names["conda"].items()}, **names["pypi"]}


@cache
def pypi_name(conda: str) -> str:
    return _pypi_names().get(conda) or canonicalize_name(conda)


def pip_versions(conda: str) -> str:
    """Return a conda version range as pip writes it. Of several alternatives, only the last is kept."""
    parts = re.findall(r"([<>=!~]*)([^,()]+)", conda.rpartition("|")[2])
    ranges = (
        (operator or "==") + (version if operator in ("", "==", "!=") else version.removesuffix(".*"))
        for operator, version in parts
        if version != "*"
    )
    # A whole version is that release. Its wildcard only lets in conda's builds.
    return ",".join(re.sub(r"^(==\d+(\.\d+){2,})\.\*$", r"\1", text) for text in ranges)


def conda_versions(specifier: SpecifierSet) -> str:
    """Return a pip version range as conda writes it."""
    parts = (str(part).replace("===", "==") for part in specifier)
    return ",".join(sorted(part.removeprefix("==") if part.endswith("*") else part for part in parts)) or "*"


def spec_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec, maxsplit=1)[0]
