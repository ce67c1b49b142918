"""rattler's package records as JSON, with the fields that gpuenv reads."""

import json
from collections.abc import Iterable
from typing import Any

from rattler import PackageRecord, RepoDataRecord
from rattler.package import BuildString


def dump_records(records: Iterable[RepoDataRecord]) -> str:
    return f"[{','.join(record.to_json() for record in records)}]"


def load_records(text: str) -> list[RepoDataRecord]:
    return [make_record(**fields) for fields in json.loads(text)]


def make_record(
    *, name: str, version: str, build: str, build_number: int, subdir: str, fn: str, url: str, channel: str, **more: Any
) -> RepoDataRecord:
    """Return a record with the fields of a channel's index. Of `more`, the depends, hashes and size are kept."""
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
