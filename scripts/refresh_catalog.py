"""Measure the torch builds on PyPI and conda-forge that data/torch-measured.csv does not hold yet.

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

from gpuenv.binaries.package import inspect_package
from gpuenv.compat.build import CONDA_FORGE, PYPI
from gpuenv.compat.release import Release
from gpuenv.compat.requirements import conda_cuda, conda_glibc, conda_python
from gpuenv.compat.target import PLATFORMS
from gpuenv.errors import GpuenvError
from gpuenv.files import write_atomically
from gpuenv.sources.channels import Channels
from gpuenv.sources.conda_config import CondaConfig
from gpuenv.sources.http import Http
from gpuenv.sources.index import IndexWheel, linux_wheels
from gpuenv.sources.pip_config import PipConfig
from gpuenv.sources.urls import filename_of

TABLE = Path(__file__).parent.parent / "data" / "torch-measured.csv"
COLUMNS = ["source", "platform", "version", "cuda", "code", "cudnn", "pythons", "glibc", "file"]
Row = dict[str, str]


@dataclass
class Published:
    """A build, and the one of its files that is read: those for other Pythons hold the same kernels."""

    row: Row
    url: str


def key(row: Row) -> tuple[str, str, Version, str]:
    """PyPI has one build of each release; conda-forge has one for each CUDA."""
    return (
        row["source"],
        row["platform"],
        Version(row["version"]),
        row["cuda"] if row["source"] != PYPI else "",
    )


def describe(source: str, platform: str, version: object, pythons: Iterable[Release], glibc: Release | None) -> Row:
    return {
        "source": source,
        "platform": platform,
        "version": str(version),
        "pythons": " ".join(map(str, sorted(set(pythons)))),
        "glibc": str(glibc or ""),
    }


def on_pypi(http: Http) -> Iterator[Published]:
    releases: dict[tuple[Version, str], list[IndexWheel]] = defaultdict(list)
    for wheel in linux_wheels(http.config.index_url, "torch", http):
        releases[wheel.version, wheel.platform].append(wheel)
    for (version, platform), wheels in sorted(releases.items(), reverse=True):
        row = describe(PYPI, platform, version, (wheel.python for wheel in wheels), wheels[-1].glibc)
        yield Published(row, wheels[-1].url)


def on_conda_forge(channels: Channels) -> Iterator[Published]:
    channel = channels.channels[0]
    for platform in PLATFORMS:
        variants: dict[tuple[str, Release], list[RepoDataRecord]] = defaultdict(list)
        for record in (*channels.records("pytorch", platform), *channels.records("libtorch", platform)):
            if cuda := conda_cuda(str(record.build)):
                variants[str(record.version), cuda].append(record)
        for (version, cuda), records in sorted(variants.items(), key=lambda item: item[0][1], reverse=True):
            # Where libtorch is a package of its own, it holds the kernels.
            holder = max(records, key=lambda r: (r.name.normalized == "libtorch", r.build_number % 100))
            if any(line.startswith("libtorch ") for line in holder.depends):
                continue  # A mirror may lack it.
            pythons = filter(None, (conda_python(record.depends) for record in records))
            row = describe(CONDA_FORGE, platform, version, pythons, conda_glibc(holder.depends))
            yield Published({**row, "cuda": str(cuda)}, holder.url.replace(channel.url, channel.fetch_url))


def measure(build: Published, http: Http) -> Row:
    contents = inspect_package(build.url, http, kernels_only=True)
    row = {**build.row, "file": filename_of(build.url)}
    if not contents.cuda:
        return {**row, "cuda": "", "code": "", "cudnn": ""}
    if not contents.code:
        raise GpuenvError(f"{contents.filename} is a CUDA build, but no library with its kernels was found.")
    return {**row, "cuda": str(contents.cuda), "code": str(contents.code), "cudnn": contents.cudnn or ""}


def save(table: Path, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(sorted(rows, key=key))
    write_atomically(table, text.getvalue())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=TABLE)
    parser.add_argument("--source", choices=[PYPI, CONDA_FORGE], help="read only this source")
    parser.add_argument("--versions", type=SpecifierSet, default=SpecifierSet(">=1"), help="such as '>=2.10'")
    options = parser.parse_args()

    http, conda = Http(PipConfig.load()), CondaConfig.load()
    published: list[Published] = []
    if options.source != CONDA_FORGE:
        published += on_pypi(http)
    if options.source != PYPI:
        published += on_conda_forge(Channels([conda.channel(CONDA_FORGE)], conda))

    lines = options.table.read_text(encoding="utf-8").splitlines() if options.table.exists() else []
    known = {key(row): row for row in csv.DictReader(lines)}
    failures = 0
    for build in published:
        if key(build.row) in known or build.row["version"] not in options.versions:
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
