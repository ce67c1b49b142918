"""Measure the builds on PyPI and conda-forge that data/tables/FRAMEWORK-measured.csv does not hold yet.

The table is saved after every build, so a run can be stopped and started again. Delete a row to measure it anew.
"""

import argparse
import csv
import io
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from rattler import RepoDataRecord

from gpuenv.backends.conda.channels import Channels
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.index.files import IndexWheel, cpython_wheels, tagged_wheels
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.binaries.package import inspect_package
from gpuenv.errors import GpuenvError
from gpuenv.files import write_atomically
from gpuenv.model.build import CONDA_FORGE, PYPI
from gpuenv.model.machine.tags import platform_of
from gpuenv.model.machine.target import PLATFORMS
from gpuenv.model.release import Release
from gpuenv.model.urls import filename_of
from gpuenv.rules.declared import conda_cuda, conda_glibc, conda_python

DATA = Path(__file__).parent.parent / "data" / "tables"
COLUMNS = ["source", "platform", "version", "cuda", "code", "cudnn", "pythons", "glibc", "file", "opens"]
Row = dict[str, str]

# The projects to read, each with the releases that it is read for, and the project that holds its kernels.
PYPI_PROJECTS: dict[str, list[tuple[str, str, str | None]]] = {
    "torch": [("torch", ">=1", None)],
    "tensorflow": [("tensorflow", ">=2.1", None), ("tensorflow-gpu", ">=1.12,<2.1", None)],
    "jax": [(f"jax-cuda{major}-plugin", ">=0.4.30", f"jax-cuda{major}-pjrt") for major in (12, 13)],
}
# Where a second package exists, it holds the kernels.
CONDA_PACKAGES = {
    "torch": ["pytorch", "libtorch"],
    "tensorflow": ["tensorflow-base", "libtensorflow_cc"],
    "jax": ["jaxlib"],
}


@dataclass
class Published:
    """A build, and the one of its files that is read: those for other Pythons hold the same kernels."""

    row: Row
    url: str
    kernels_url: str | None = None


def key(row: Row) -> tuple[str, str, Version, str]:
    """PyPI has one build of a release in each project; conda-forge has one for each CUDA."""
    variant = row["file"].partition("-")[0] if row["source"] == PYPI else row["cuda"]
    return row["source"], row["platform"], Version(row["version"]), variant


def describe(source: str, platform: str, version: object, pythons: Iterable[Release], glibc: Release | None) -> Row:
    return {
        "source": source,
        "platform": platform,
        "version": str(version),
        "pythons": " ".join(map(str, sorted(set(pythons)))),
        "glibc": str(glibc or ""),
    }


def on_pypi(framework: str, http: Http) -> Iterator[Published]:
    index = http.config.index_url
    for project, versions, holder in PYPI_PROJECTS[framework]:
        releases: dict[tuple[Version, str], list[IndexWheel]] = defaultdict(list)
        for wheel in cpython_wheels(index, project, http):
            if SpecifierSet(versions).contains(wheel.version, prereleases=False):
                releases[wheel.version, wheel.platform].append(wheel)
        # The first release of each series comes first, since the rest can be inferred from it.
        for (version, platform), wheels in sorted(
            releases.items(), key=lambda item: (not item[0][0].micro, item[0]), reverse=True
        ):
            row = describe(PYPI, platform, version, (wheel.python for wheel in wheels), wheels[-1].glibc)
            held = tagged_wheels(index, holder, http) if holder else ()
            kernels = [w.url for w in held if w.version == version and platform in map(platform_of, w.tags)]
            yield Published({**row, "file": filename_of(wheels[-1].url)}, wheels[-1].url, next(iter(kernels), None))


def on_conda_forge(framework: str, channels: Channels) -> Iterator[Published]:
    channel, names = channels.channels[0], CONDA_PACKAGES[framework]
    for platform in PLATFORMS:
        variants: dict[tuple[str, Release], list[RepoDataRecord]] = defaultdict(list)
        for record in (record for name in names for record in channels.records(name, platform)):
            if cuda := conda_cuda(str(record.build)):
                variants[str(record.version), cuda].append(record)
        for (version, cuda), records in sorted(variants.items(), key=lambda item: item[0][1], reverse=True):
            holder = max(records, key=lambda r: (names.index(r.name.normalized), r.build_number % 100))
            if any(line.split()[0] in names[1:] for line in holder.depends):
                continue  # A mirror may lack it.
            pythons = filter(None, (conda_python(record.depends) for record in records))
            row = describe(CONDA_FORGE, platform, version, pythons, conda_glibc(holder.depends))
            row |= {"cuda": str(cuda), "file": holder.file_name}
            yield Published(row, holder.url.replace(channel.url, channel.fetch_url))


def measure(build: Published, http: Http) -> Row:
    contents = inspect_package(build.url, http, kernels_only=True)
    if not contents.cuda:
        return {**build.row, "cuda": "", "code": "", "cudnn": ""}
    code = inspect_package(build.kernels_url, http, kernels_only=True).code if build.kernels_url else contents.code
    if not code:
        raise GpuenvError(f"{contents.filename} is a CUDA build, but no library with its kernels was found.")
    facts = {
        "cuda": str(contents.cuda),
        "code": str(code),
        "cudnn": contents.cudnn or "",
        "opens": " ".join(contents.opens),
    }
    return build.row | facts


def save(table: Path, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(sorted(rows, key=key))
    write_atomically(table, text.getvalue())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", nargs="?", choices=list(PYPI_PROJECTS), default="torch")
    parser.add_argument("--table", type=Path, help="write here instead")
    parser.add_argument("--platform", choices=PLATFORMS, help="read only this platform")
    parser.add_argument("--source", choices=[PYPI, CONDA_FORGE], help="read only this source")
    parser.add_argument("--versions", type=SpecifierSet, default=SpecifierSet(), help="such as '>=2.10'")
    options = parser.parse_args()
    options.table = options.table or DATA / f"{options.framework}-measured.csv"

    http, conda = Http(PipConfig.load()), CondaConfig.load()
    published: list[Published] = []
    if options.source != CONDA_FORGE:
        published += on_pypi(options.framework, http)
    if options.source != PYPI:
        published += on_conda_forge(options.framework, Channels([conda.channel(CONDA_FORGE)], conda))

    lines = options.table.read_text(encoding="utf-8").splitlines() if options.table.exists() else []
    known = {key(row): row for row in csv.DictReader(lines)}
    failures = 0
    for build in published:
        if key(build.row) in known or build.row["version"] not in options.versions:
            continue
        if options.platform not in (None, build.row["platform"]):
            continue
        try:
            known[key(build.row)] = row = measure(build, http)
        except GpuenvError as error:
            failures += 1
            print(error, file=sys.stderr)
            continue
        save(options.table, known.values())
        print(row["file"], row["code"] or "CPU only", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
