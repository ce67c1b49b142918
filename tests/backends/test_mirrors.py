"""Mirrors as they are really set up and run: where they are named, and what they leave out."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from rattler.index import index_fs

from gpuenv.backends.conda.config import CondaConfig, default_alias
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.lock.file import read_lock
from gpuenv.runtime.setup.script.guarded_pip import pip_command
from tests.support.faults import SOLVE, imports, set_timeouts
from tests.support.servers.packages import Channel, Index
from tests.support.servers.server import PORTAL, Handler
from tests.support.servers.world import PYTHON, tag


def solve_and_install(gpuenv, *arguments):
    """In two runs, the second with an empty cache, as on another machine."""
    solved = gpuenv(*SOLVE, *arguments)
    assert solved.code == 0, solved
    shutil.rmtree("../cache")
    installed = gpuenv("install")
    assert (installed.code, imports("torch")) == (0, True), installed
    return read_lock(".")


def is_canonical(lock):
    return all(p.url.startswith(f"{default_alias()}/conda-forge/linux-64/") for p in lock.managed_by("conda"))


@pytest.mark.parametrize("fault", [400, 403, 500, PORTAL])
def test_plain_repodata_serves_where_the_shards_index_fails(gpuenv, world, monkeypatch, fault):
    set_timeouts(monkeypatch, retries=0)
    world.faults = {"repodata_shards": fault}
    for flags in ((), ("--offline",)):
        result = gpuenv(*SOLVE, *flags)
        assert result.code == 0, result


@pytest.mark.parametrize("status", [404, 500])
def test_plain_repodata_serves_where_a_shard_fails(solved, growing, monkeypatch, status):
    channel = Channel(growing.root / "sharded")
    channel.add("extra", "1.0")
    asyncio.run(index_fs(channel.folder, write_shards=True))
    set_timeouts(monkeypatch, retries=0)
    growing.faults = {"/shards/": status}
    assert solved(*SOLVE[1:], "--channel", f"{growing.url}/sharded", "conda:extra").find("extra")


def move_packages(server, channel, base_url):
    """Host a channel's packages apart from its index (CEP 15)."""
    folder, pool = server.root / "conda" / channel / "linux-64", server.root / "pool"
    pool.mkdir(exist_ok=True)
    for path in folder.glob("*.tar.bz2"):
        path.rename(pool / path.name)
    document = json.loads((folder / "repodata.json").read_text())
    document["info"]["base_url"] = base_url
    (folder / "repodata.json").write_text(json.dumps(document | {"repodata_version": 2}))


@pytest.mark.parametrize("base_url", ["{}/pool/", "/pool/", "../../../pool"])
def test_packages_hosted_apart_from_their_index(gpuenv, growing, base_url):
    for channel in ("conda-forge", "nvidia"):
        move_packages(growing, channel, base_url.format(growing.url))
    lock = solve_and_install(gpuenv, "--channel", f"{growing.url}/conda/nvidia", "conda:cuda-cccl")
    assert lock.find("cuda-cccl").url == f"{growing.url}/pool/cuda-cccl-12.8.99-0.tar.bz2"
    assert lock.find("python").url.startswith(f"{default_alias()}/conda-forge/linux-64/python-")
    assert gpuenv("solve", "--json").json["lock_changes"] == []


@pytest.mark.parametrize("form", [Path.as_uri, str])
def test_mirrors_in_a_folder(gpuenv, world, monkeypatch, form):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", form(world.root / "conda"))
    monkeypatch.setenv("PIP_INDEX_URL", form(world.root / "simple"))
    lock = solve_and_install(gpuenv, "six", "oldie")
    assert (is_canonical(lock), world.requests) == (True, [])
    assert str(world.root) not in Path("conda-lock.yml").read_text()
    assert gpuenv(*SOLVE, "torch-scatter", "-o", "add-on").code == 0
    for name in ("torch", "ninja"):
        assert gpuenv("inspect", lock.find(name).url, "--json").json["package"]["name"] == name


def test_an_index_without_hashes_gives_the_locked_wheel(gpuenv, solved, growing):
    index = Index(growing.root / "simple", hashes=False)
    growing.RequestHandlerClass = partial(Handler, directory=str(growing.root))
    for glibc in (17, 28):
        files = {"native.py": f"assert {glibc} == 17"}
        index.add("native", "1.0", tag=tag(PYTHON, f"manylinux_2_{glibc}_x86_64"), files=files)
    lock = solve_and_install(gpuenv, "native", "--glibc", "2.17", "--source", "conda")
    assert ("manylinux_2_17" in lock.find("native").url, imports("native")) == (True, True)
    assert solved(*SOLVE[1:], "native", "--glibc", "2.28", "--source", "conda").find("native") == lock.find("native")


def test_the_pip_of_setup_sh_takes_the_locked_wheel_from_an_index_without_hashes(gpuenv, growing):
    index = Index(growing.root / "plain", hashes=False)
    for glibc in (17, 28):
        index.add("native", "1.0", tag=tag(PYTHON, f"manylinux_2_{glibc}_x86_64"))
    for glibc, taken in (("", "2_28"), ("2.17", "2_17")):
        download = ["download", "-q", f"--index-url={growing.url}/plain", f"--dest={taken}", "native"]
        subprocess.run([*pip_command(glibc), *download], check=True)
        assert [taken in path.name for path in Path(taken).iterdir()] == [True]


@pytest.fixture
def unconfigured(world, monkeypatch):
    """No setting names the world yet. It is the proxy for any other host, and refuses to connect."""
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, world.url)
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    monkeypatch.delenv("PIP_INDEX_URL")
    set_timeouts(monkeypatch, retries=0)

    def write(name, text):
        path = Path.home() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("URL", world.url))

    return write


def test_mirrors_named_in_condas_channels_and_in_uv_toml(gpuenv, world, unconfigured, monkeypatch):
    unconfigured(".condarc", "channels:\n  - URL/conda/nvidia\n  - URL/conda/conda-forge/\n  - defaults\n")
    unconfigured(".config/uv/uv.toml", '[[index]]\nname = "our-mirror"\nurl = "URL/simple"\ndefault = true\n')
    assert is_canonical(solve_and_install(gpuenv))
    assert [path for path in world.requests if "/nvidia/" in path] == []
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_PASSWORD", "p@ss")
    assert PipConfig.load().index_url == world.url.replace("://", "://me:p%40ss@") + "/simple"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("UV_DEFAULT_INDEX", "URL/simple"),
        ("UV_DEFAULT_INDEX", "ours=URL/simple"),
        ("UV_INDEX_URL", "URL/simple"),
        (".config/uv/uv.toml", 'index-url = "URL/simple"'),
        (".config/uv/uv.toml", '\ufeff[pip]\r\nindex-url = "URL/simple"\r\n'),
    ],
)
def test_each_way_to_name_uvs_index(world, unconfigured, monkeypatch, name, text):
    if name.startswith("UV_"):
        monkeypatch.setenv(name, text.replace("URL", world.url))
    else:
        unconfigured(name, text)
    assert PipConfig.load().index_url == f"{world.url}/simple"
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/other")
    assert PipConfig.load().index_url == f"{world.url}/other"


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("channels: [URL/api/conda-forge-remote]", "/api/conda-forge-remote"),
        ("custom_multichannels: {conda-forge: [URL/ours]}", "/ours"),
        ("channels: [URL/a/conda-forge, URL/b/conda-forge]", "/a/conda-forge"),
        ("channels: [conda-forge, URL/conda-forge/label/old]\nchannel_alias: URL/alias", "/alias/conda-forge"),
    ],
)
def test_each_way_to_name_conda_forges_mirror(world, unconfigured, text, path):
    unconfigured(".condarc", text)
    assert CondaConfig.load().channel("conda-forge").fetch_url == world.url + path


def test_a_repositorys_own_settings_name_no_source(gpuenv, world, unconfigured):
    Path("uv.toml").write_text(f'index-url = "{world.url}/simple"\n')
    Path(".condarc").write_text(f"channels: [{world.url}/conda/conda-forge]\n")
    assert PipConfig.load().index_url == PipConfig().index_url
    assert CondaConfig.load().channel("conda-forge").fetch_url == f"{default_alias()}/conda-forge"


@pytest.mark.parametrize("text", ["index-url = [1]", "index = 3", "[[index]]\ndefault = true", "index-url = s3cret"])
def test_a_broken_uv_toml_is_named_without_quoting_it(gpuenv, world, unconfigured, text):
    unconfigured(".condarc", "channel_alias: URL/conda")
    unconfigured(".config/uv/uv.toml", text)
    result = gpuenv(*SOLVE)
    assert (result.code, "uv.toml" in result.err, "s3cret" in result.err) == (2, True, False), result


def test_a_source_that_cannot_be_reached_says_how_to_name_its_mirror(gpuenv, world, unconfigured, monkeypatch):
    unconfigured(".condarc", "channels: [URL/everything]")
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/simple")
    result = gpuenv(*SOLVE)
    assert re.search(rf"(?s)mirrored_channels.*{world.url}/everything", result.err), result
    unconfigured(".condarc", "channel_alias: URL/conda")
    monkeypatch.delenv("PIP_INDEX_URL")
    result = gpuenv(*SOLVE)
    assert (result.code, "PIP_INDEX_URL" in result.err) == (4, True), result


@pytest.mark.parametrize("first", range(4))
def test_pips_files_outrank_each_other_as_they_do_for_pip(world, tmp_path, monkeypatch, first):
    files = [
        tmp_path / name for name in ("named.conf", "home/.config/pip/pip.conf", "home/.pip/pip.conf", "pip/pip.conf")
    ]
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(files[0]))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    for number, path in list(enumerate(files))[first:]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"[install]\nIndex_URL: {world.url}/{number}/simple\n")
    listed = subprocess.check_output([sys.executable, "-m", "pip", "install", "--help"], text=True)
    assert PipConfig.load().index_url == f"{world.url}/{first}/simple"
    assert PipConfig.load().index_url in "".join(listed.split())


def test_a_broken_pip_conf_is_named_without_quoting_it(gpuenv, tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("password s3cret\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    result = gpuenv(*SOLVE)
    assert (result.code, "pip.conf" in result.err, "s3cret" in result.err) == (2, True, False)
