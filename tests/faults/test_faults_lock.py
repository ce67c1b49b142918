"""Locks that were edited by someone who also put the checksums right."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock, render_lock
from tests.support.faults import SOLVE
from tests.support.servers.packages import tarball
from tests.support.servers.world import extension_source


@pytest.fixture
def forged(gpuenv, monkeypatch):
    """Installs the folder's lock with the fields of one package or source build changed."""
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)

    def install(target, **fields):
        lock = read_lock(".")

        def change(entries):
            return tuple(replace(entry, **fields) if entry.name == target else entry for entry in entries)

        lock = lock.with_changes(packages=change(lock.packages), source_builds=change(lock.source_builds))
        Path("forged.yml").write_text(render_lock(lock, Path()))
        return gpuenv("install", "forged.yml", "-p", "forged")

    return install


def test_no_hash_can_be_skipped(gpuenv, forged, world):
    gpuenv(*SOLVE, "six", "--install")
    gpuenv(*SOLVE, "six", "torch-scatter")
    lock, wrong = read_lock("."), "0" * 64
    six, ninja = lock.find("six"), lock.find("ninja")
    wheel = f"simple/six/{six.filename}"
    local = (world.root / "conda/conda-forge/linux-64" / ninja.filename).as_uri()
    for name, fields, code in [
        *((name, {"sha256": wrong}, 4) for name in ("six", "ninja", "torch-scatter")),
        *((name, {"sha256": ""}, 2) for name in ("six", "ninja", "torch-scatter")),
        ("torch-scatter", {"sha256": None}, 2),
        ("ninja", {"sha256": wrong, "url": local}, 4),
        ("six", {"sha256": wrong, "url": (world.root / wheel).as_uri()}, 4),
        ("six", {"sha256": wrong, "url": f"{world.url}/{wheel}#sha256={six.sha256}"}, 4),
        ("six", {"url": f"{world.url}/{wheel}\n--no-verify-hashes"}, 2),
    ]:
        result = forged(name, **fields)
        assert (result.code, Path("forged").exists()) == (code, False), (name, fields, result.err)
        assert code == 2 or "hash" in result.err.lower(), result.err


def test_no_field_leads_outside_the_prefix(gpuenv, forged, world, tmp_path):
    gpuenv(*SOLVE, "six", "torch-scatter")
    outside, base = tmp_path / "outside", read_lock(".").find("ninja").url.rpartition("/")[0]
    archive = tmp_path / "source.tar.gz"
    for name, fields in [
        *((name, {"name": str(outside)}) for name in ("six", "ninja", "torch-scatter")),
        ("ninja", {"version": "1/../../../outside"}),
        ("ninja", {"version": ".."}),
        ("ninja", {"name": "n\u00efnja"}),
        ("ninja", {"url": f"{base}/.."}),
        ("ninja", {"url": f"{base}/ninja-1-..%2F..%2F..%2Foutside.tar.bz2"}),
        ("ninja", {"url": "file://x"}),
        ("torch-scatter", {"location": f"{world.url}/simple/.."}),
        ("torch-scatter", {"arguments": ("--dist-dir", str(outside))}),
        ("torch-scatter", {"variables": {"STANDIN_BUILDS": str(outside)}}),
        ("torch-scatter", {"variables": {"FORCE_ONLY_CUDA": str(outside)}}),
    ]:
        result = forged(name, **fields)
        assert (result.code in (2, 4), outside.exists()) == (True, False), (name, fields, result.err)
    for members in ({str(outside): "!"}, {"link": tmp_path, "link/outside": "!"}, {f"{'../' * 20}{outside}": "!"}):
        archive.write_bytes(tarball(extension_source("torch-scatter", "1") | members, "w:gz"))
        result = forged("torch-scatter", location=str(archive))
        assert (result.code, outside.exists(), "outside its own folder" in result.err) == (2, False, True)


def test_a_url_cannot_carry_off_a_variable(gpuenv, forged, world, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    gpuenv(*SOLVE, "six")
    assert forged("six", url=world.url + "/${TOKEN}/" + read_lock(".").find("six").filename).code == 4
    assert [path for path in world.requests if "s3cret" in path] == []
    assert any("TOKEN" in path for path in world.requests)
