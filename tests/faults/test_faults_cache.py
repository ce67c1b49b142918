"""A cache that is damaged, or lacks what --offline needs."""

import asyncio
import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from rattler.index import index_fs
from uv import find_uv_bin

from gpuenv.lock.file import read_lock
from tests.support.faults import SOLVE, imports
from tests.support.servers.packages import tarball, wheel
from tests.support.servers.server import PORTAL, Server
from tests.support.servers.world import SITE

CACHE = Path("../cache")


def scramble(path):
    """The same size and time, as after a fault of the disk."""
    stamp = path.with_name("stamp")
    shutil.copy2(path, stamp)
    path.write_bytes(b"\xff" * path.stat().st_size)
    shutil.copystat(stamp, path)
    stamp.unlink()


@pytest.mark.parametrize("damage", [scramble, lambda path: path.write_bytes(b"")], ids=["scrambled", "emptied"])
def test_a_solve_gives_the_same_lock_from_a_damaged_cache(solved, world, damage):
    world.headers = {"Cache-Control": "max-age=600"}
    arguments = (*SOLVE[1:], "torch-scatter", "trainer")
    lock = solved(*arguments)
    for path in [path for path in CACHE.rglob("*") if path.is_file()]:
        if "stubs" not in path.parts:
            damage(path)
    for name in ("conda-lock.yml", "environment.yml"):
        Path(name).unlink()
    assert solved(*arguments) == lock


def test_a_damaged_stub_is_written_again(gpuenv):
    command = (*SOLVE, "--source", "conda", "trainer")
    gpuenv(*command)
    for path in CACHE.glob("stubs/*/*.whl"):
        path.write_bytes(b"")
    assert gpuenv(*command).code == 0


def test_a_login_page_does_not_stay_in_the_cache(gpuenv, world):
    world.headers, world.faults = {"Cache-Control": "max-age=600"}, {r"repodata\.json$": PORTAL}
    assert gpuenv(*SOLVE).code == 4
    world.mend()
    assert gpuenv(*SOLVE).code == 0


@pytest.fixture
def sized(gpuenv, tmp_path):
    """A server, and the arguments for its conda package and wheel, which like real ones list their files' sizes."""
    index = {"name": "fromconda", "version": "1", "build": "0", "build_number": 0, "subdir": "linux-64"}
    paths = {
        "paths_version": 1,
        "paths": [{"_path": f"{SITE}/fromconda.py", "path_type": "hardlink", "size_in_bytes": 4}],
    }
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths), f"{SITE}/fromconda.py": "pass"}
    (tmp_path / "served/linux-64").mkdir(parents=True)
    (tmp_path / "served/linux-64/fromconda-1-0.tar.bz2").write_bytes(tarball(files))
    asyncio.run(index_fs(tmp_path / "served"))
    name, data = wheel("frompip", "1", files={"frompip.py": "pass"})
    with ZipFile(io.BytesIO(data)) as plain, ZipFile(tmp_path / "served" / name, "w") as archive:
        for member in plain.namelist():
            content = plain.read(member).replace(b"frompip.py,,", b"frompip.py,,4")
            archive.writestr(member, content.replace(b"RECORD,,", b"RECORD,,0"))
    with Server(tmp_path / "served") as server:
        yield server, ("--channel", server.url, "conda:fromconda", f"frompip @ {server.url}/{name}")


def test_a_package_that_was_damaged_in_the_cache_is_fetched_again(gpuenv, world, sized):
    server, arguments = sized
    result = gpuenv(*SOLVE, *arguments, "--install")
    assert result.code == 0, result.err
    assert gpuenv("install", "-p", "sound", "--offline").code == 0
    world.requests.clear()
    for name in ("fromconda", "frompip"):
        # As an edit does in an environment that gpuenv 0.1.0 made.
        (cached,) = CACHE.rglob(f"{name}.py")
        cached.write_text("raise SystemExit('an experiment')")
    result = gpuenv("install", "-p", "edited")
    assert result.code == 0, result.err
    assert imports("fromconda, frompip", Path("edited"))
    for name in ("fromconda", "frompip"):
        (cached,) = CACHE.rglob(f"{name}.py")
        cached.unlink()
        served = len(server.requests)
        offline = gpuenv("install", "-p", name, "--offline")
        assert (offline.code, f"fetching:\n  {name}-1" in offline.err, len(server.requests)) == (4, True, served)
        assert (gpuenv("install", "-p", name).code, imports("fromconda, frompip", Path(name))) == (0, True)
    assert [path for path in world.requests if path.endswith(".bz2")] == []


@pytest.mark.parametrize("name", ["METADATA", "WHEEL", "RECORD"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "emptied"])
def test_a_wheel_whose_metadata_was_damaged_in_the_cache_is_fetched_again(gpuenv, name, damage):
    assert gpuenv(*SOLVE, "six", "low", "--install").code == 0
    for package in ("six", "low"):
        (info,) = CACHE.rglob(f"{package}-*.dist-info")
        (info.parent / package / "__init__.py").unlink()
        damage(info / name)
    result = gpuenv("install", "-p", "second")
    assert result.code == 0, result.err
    assert imports("six, low; six.__version__, low.__version__", Path("second"))


def test_a_cache_without_receipts_installs_offline_and_is_still_checked(gpuenv, sized):
    """An earlier gpuenv, or an install that was interrupted, leaves such a cache."""
    assert gpuenv(*SOLVE, *sized[1], "--install").code == 0
    shutil.rmtree(CACHE / "receipts")
    assert gpuenv("install", "-p", "offline", "--offline").code == 0
    shutil.rmtree(CACHE / "receipts")
    next(CACHE.rglob("frompip.py")).write_text("raise SystemExit('an experiment')")
    assert (gpuenv("install", "-p", "edited").code, imports("frompip", Path("edited"))) == (0, True)


def test_what_an_index_said_is_used_for_ten_minutes_and_no_longer(solved, growing):
    def versions(minutes_later):
        for path in (*CACHE.glob("pages/*"), *CACHE.glob("answers/*")):
            os.utime(path, (path.stat().st_mtime - 60 * minutes_later,) * 2)
        lock = solved(*SOLVE[1:], "low")
        for name in ("conda-lock.yml", "environment.yml"):
            Path(name).unlink()
        return lock.find("low").version, lock.find("ninja").version

    first = versions(0)
    growing.clock_stopped = True
    growing.wheel("low", "9.0")
    growing.conda("ninja", "2.0")
    assert [versions(6), versions(6)] == [first, ("9.0", "2.0")]


def test_an_upgrade_ends_the_answers_from_the_index_before_it(gpuenv, solved, growing):
    first = solved(*SOLVE[1:], "--source", "conda")
    growing.clock_stopped = True
    growing.conda("ninja", "2.0")
    assert gpuenv(*SOLVE, "--source", "conda", "-o", "remembered").code == 0
    assert read_lock("remembered") == first
    assert solved("--upgrade", "ninja").find("ninja").version == "2.0"
    assert gpuenv(*SOLVE, "--source", "conda", "-o", "after").code == 0
    assert read_lock("after").find("ninja").version == "2.0"


def test_a_channels_index_that_has_left_the_cache_is_fetched_again(gpuenv):
    assert gpuenv(*SOLVE).code == 0
    shutil.rmtree(CACHE / "repodata")
    assert (gpuenv(*SOLVE, "conda:ffmpeg").code, bool(read_lock(".").find("ffmpeg"))) == (0, True)


def serve_wheel(folder, listing):
    """A wheel of `ops.py`, which holds `pass`, with these lines in its RECORD."""
    name, data = wheel("ops", "1", files={"ops.py": "pass"})
    folder.mkdir()
    with ZipFile(io.BytesIO(data)) as plain, ZipFile(folder / name, "w") as archive:
        for member in plain.namelist():
            archive.writestr(member, listing if member.endswith("RECORD") else plain.read(member))
    return name


def test_a_wheel_whose_record_is_wrong_is_sound_until_it_changes(gpuenv, tmp_path):
    """torch 1.10.2's METADATA was changed after its RECORD had been written."""
    sha256 = base64.urlsafe_b64encode(hashlib.sha256(b"pass").digest()).decode().rstrip("=")
    listing = f"ops.py,sha256={sha256},4\nops-1.dist-info/METADATA,,24834\nnever/packed.py,,9\n"
    name = serve_wheel(tmp_path / "served", listing)
    with Server(tmp_path / "served") as server:
        server.headers = {"Cache-Control": "max-age=600"}
        assert gpuenv(*SOLVE, f"ops @ {server.url}/{name}").code == 0
        server.served.clear()
        assert (gpuenv("install").code, len(server.served)) == (0, 1)
        assert gpuenv("install", "-p", "second", "--offline").code == 0
        server.served.clear()
        assert (gpuenv("install", "-p", "online").code, server.served) == (0, [])
        (cached,) = CACHE.rglob("ops.py")
        cached.write_text("1/0\n")
        assert (gpuenv("install", "-p", "third").code, imports("ops", Path("third"))) == (0, True)


def test_the_users_own_uv_cache_is_left_alone(gpuenv, world, tmp_path, monkeypatch):
    name, theirs = serve_wheel(tmp_path / "served", "ops.py,,4\n"), tmp_path / "their cache"
    monkeypatch.setenv("UV_CACHE_DIR", str(theirs))
    with Server(tmp_path / "served") as server:
        spec = f"ops @ {server.url}/{name}"
        command = [find_uv_bin(), "pip", "install", f"--python={sys.executable}", "--target=../theirs", spec]
        subprocess.run(command, check=True)
        next(theirs.rglob("ops.py")).write_text("their experiment")
        before = sorted(theirs.rglob("*"))
        assert (gpuenv(*SOLVE, spec, "--install").code, imports("ops")) == (0, True)
    assert sorted(theirs.rglob("*")) == before


def test_a_damaged_add_on_is_built_again(gpuenv, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILDS", os.devnull)
    gpuenv(*SOLVE, "torch-scatter", "--install")
    for path in (*CACHE.glob("built/*/*.whl"), *CACHE.glob("sources/*/*.gz")):
        path.write_bytes(path.read_bytes()[:100])
    result = gpuenv("install", "--force")
    assert (result.code, "Building torch-scatter" in result.err) == (0, True), result.err


def test_offline_names_every_missing_package_at_once(gpuenv, world):
    gpuenv(*SOLVE, "--install")
    gpuenv(*SOLVE, "six", "low", "conda:ffmpeg")
    world.requests.clear()
    result = gpuenv("install", "--offline")
    names = [read_lock(".").find(name).filename for name in ("ffmpeg", "low", "six")]
    assert (result.code, result.err.split("fetching:")[1].split(), world.requests) == (4, names, [])
    assert gpuenv("install").code == 0
    world.requests.clear()
    assert (gpuenv("install", "--offline", "--force").code, world.requests) == (0, [])


def test_a_wheel_that_is_published_anew_at_its_url_is_not_remembered(gpuenv, tmp_path):
    """The world's index sends no cache headers, so uv's answers from it alone are remembered."""
    (tmp_path / "served").mkdir()
    with Server(tmp_path / "served") as server:
        server.headers = {"Cache-Control": "no-store"}
        for number in "12":
            name, data = wheel("ops", "1", files={"ops.py": number})
            (tmp_path / "served" / name).write_bytes(data)
            assert gpuenv(*SOLVE, f"ops @ {server.url}/{name}", "-o", number).code == 0
            assert read_lock(number).find("ops").sha256 == hashlib.sha256(data).hexdigest()
