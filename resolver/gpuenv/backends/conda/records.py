"""A channel's record of a package file: as a plain value, which can be remembered, and as rattler's object."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuenv.backends.problems import dependency_map
from gpuenv.model.package import Package
from gpuenv.model.urls import filename_of

if TYPE_CHECKING:
    from rattler import RepoDataRecord


class Listed(NamedTuple):
    """The fields that gpuenv reads."""

    name: str
    version: str
    major_minor: Sequence[int] | None
    build: str
    build_number: int
    subdir: str
    url: str
    """As a lock holds it."""
    channel: str
    """The address of the index that lists it."""
    source: str
    """The name of that channel."""
    depends: list[str]
    sha256: str
    md5: str | None
    size: int | None

    def as_record(self) -> RepoDataRecord:
        return make_record(**self._asdict(), fn=filename_of(self.url))

    def as_package(self) -> Package:
        return Package(
            name=self.name,
            version=self.version,
            manager="conda",
            url=self.url,
            sha256=self.sha256,
            md5=self.md5,
            dependencies=dependency_map(self.depends),
            size=self.size,
        )


def make_record(
    *, name: str, version: str, build: str, build_number: int, subdir: str, fn: str, url: str, channel: str, **more: Any
) -> RepoDataRecord:
    """Return a record with the fields of a channel's index. Of `more`, the depends, hashes and size are kept."""
    from rattler import PackageRecord, RepoDataRecord
    from rattler.package import BuildString

    sha256, md5 = (bytes.fromhex(more[kind]) if more.get(kind) else None for kind in ("sha256", "md5"))
    record = PackageRecord(
        name,
        version,
        BuildString(build),
        build_number,
        subdir,
        depends=more.get("depends"),
        sha256=sha256,
        md5=md5,
        size=more.get("size"),
    )
    return RepoDataRecord(record, fn, url, channel)
