"""A mirror without shards whose index is too large for rattler to scan. Here every index counts as large."""

import asyncio
import json
import shutil
from pathlib import Path

import cramjam
import pytest
from rattler import Channel as RattlerChannel
from rattler import PackageName, SparseRepoData, Subdir
from rattler.index import index_fs

from gpuenv.backends.conda import large_mirror, split_index
from gpuenv.lock.file import read_lock
from tests.support.faults import SOLVE, set_timeouts
from tests.support.servers.packages import Channel
from tests.support.servers.server import DROP, PORTAL

CACHE = Path("../cache")
INDEX = "/conda/conda-forge/linux-64/repodata.json"


@pytest.fixture
def large(growing, monkeypatch):
    monkeypatch.setattr(large_mirror, "LARGE", 0)
    growing.clock_stopped = True
    return growing


@pytest.fixture
def solve(gpuenv):
    """Solves with no earlier lock and no remembered answer."""

    def run(*arguments):
        for folder in ("out", CACHE / "answers"):
            shutil.rmtree(folder, ignore_errors=True)
        result = gpuenv(*SOLVE, "--source", "conda", "-o", "out", *arguments)
        assert result.code == 0, result
        return read_lock("out")

    return run


def stores():
    return sorted(CACHE.glob("repodata/*/*.sqlite"))


@pytest.mark.parametrize("mirror", ["plain", "packed", "folder"])
def test_the_lock_is_the_one_from_the_whole_index(solve, growing, monkeypatch, mirror):
    whole = solve("conda:ffmpeg")
    assert stores() == []
    shutil.rmtree(CACHE)
    monkeypatch.setattr(large_mirror, "LARGE", 0)
    if mirror == "folder":
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", str(growing.folder / "conda"))
    for index in growing.folder.glob("conda/*/*/repodata.json") if mirror == "packed" else ():
        index.with_suffix(".json.zst").write_bytes(bytes(cramjam.zstd.compress(index.read_bytes())))
        index.unlink()
    assert (solve("conda:ffmpeg"), len(stores())) == (whole, 2)
    growing.reset()
    assert solve("conda:ffmpeg") == solve("conda:ffmpeg", "--offline") == whole
    assert [path for path in growing.requests if "/conda/" in path] == []


def test_it_is_fetched_again_only_if_it_has_changed(solve, large):
    large.headers = {"ETag": '"1"'}
    solve()
    large.served.clear()
    solve("--upgrade")
    assert INDEX not in large.served
    large.conda("ninja", "2.0")
    large.headers = {"ETag": '"2"'}
    assert solve("--upgrade").find("ninja").version == "2.0"


def test_a_damaged_store_is_made_again(solve, large):
    lock = solve()
    for store in stores():
        store.write_bytes(b"\xff" * store.stat().st_size)
    assert solve() == lock


@pytest.mark.parametrize(("fault", "cause"), [(PORTAL, "not a conda index"), (DROP, "closed"), (500, "500")])
def test_a_failed_fetch_names_its_cause_and_keeps_the_store(gpuenv, solve, large, monkeypatch, fault, cause):
    lock = solve()
    set_timeouts(monkeypatch, retries=0)
    large.faults = {r"repodata\.json$": fault}
    result = gpuenv(*SOLVE, "--upgrade")
    assert (result.code, cause in result.err, "repodata.json" in result.err) == (4, True, True), result
    assert solve("--offline") == lock


def test_a_further_channel_adds_its_packages_below_conda_forges(solve, large):
    channel = Channel(large.folder / "conda" / "lab")
    channel.add("tool", "1", depends=["ninja"])
    channel.add("ninja", "9")
    channel.publish()
    lock = solve("conda:tool", "--channel", "lab")
    assert [lock.find(name).url.split("/")[-3] for name in ("tool", "ninja")] == ["lab", "conda-forge"]
    assert stores()


def test_shards_are_used_once_the_mirror_has_them(solve, large):
    solve()
    asyncio.run(index_fs(large.folder / "conda" / "conda-forge", write_shards=True))
    solve("--upgrade")
    assert (stores(), any("/shards/" in path for path in large.requests)) == ([], True)


def record(name, version="1", **more):
    return {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch", **more}


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": 2, "ensure_ascii": False}])
@pytest.mark.parametrize("part", [40, 4000])
@pytest.mark.parametrize("awkward", [{"license": text} for text in ('é "}, {" \\', "}", "{")] + [{"run_exports": {}}])
def test_each_package_has_the_records_that_rattler_reads_from_the_whole(tmp_path, monkeypatch, layout, part, awkward):
    document = {
        "packages": {"a-1-0.tar.bz2": record("a"), "a-b-1-0.tar.bz2": record("a-b"), "a-2-0.tar.bz2": record("a", "2")},
        "repodata_version": 2,
        "packages.conda": {"gone-1-0.conda": record("gone"), "a-1-0.conda": record("a", **awkward)},
        "signatures": {"a-1-0.conda": {"key": {"signature": "0"}}},
        "v3": {"conda": {"a-3-0": record("a", "3"), "new-1-0": record("new")}},
        "removed": ["gone-1-0.conda"],
        "info": {"subdir": "noarch", "base_url": "../files"},
    }
    path, url = tmp_path / "repodata.json", "http://127.0.0.1/channel"
    path.write_text(json.dumps(document, **layout), encoding="utf-8")
    monkeypatch.setattr(split_index, "_PART", part)
    split_index.split(path, tmp_path / "store")
    source = split_index.SplitIndex(url, {"noarch": tmp_path / "store"})
    whole = SparseRepoData(RattlerChannel(url), "noarch", path)
    for name in ("a", "a-b", "new", "gone", "absent"):
        ours = asyncio.run(source.fetch_package_records(Subdir("noarch"), PackageName(name)))
        assert [each.to_json() for each in ours] == [each.to_json() for each in whole.load_records(name)]
    assert len(whole.load_records("a")) == 3
