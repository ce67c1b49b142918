"""Mirrors, credentials, and a network that fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuenv.backends.index.history import Histories
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig, canonical_file_url
from gpuenv.credentials import redact
from tests.conftest import RTX_3080, pick
from tests.support.servers.packages import Index
from tests.support.servers.world import PYTHON

SECRET = "s3cret"


def files_with_secret(folder):
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [path for path in paths if not path.is_symlink() and SECRET.encode() in path.read_bytes()]


def test_mirrors_come_from_the_configuration_files(solved, world, tmp_path, monkeypatch):
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    (tmp_path / "home" / ".condarc").write_text(f"custom_channels:\n  conda-forge: {world.url}/conda\n")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {world.url}/simple\nextra-index-url = {world.url}/whl\n")
    monkeypatch.setenv("UV_INDEX", f"{world.url}/whl")
    assert pick(solved(*RTX_3080)) == ("2.10.0", "12.8", "pypi")
    assert not any(path.startswith("/whl") for path in world.requests)
    assert world.url not in Path("conda-lock.yml").read_text()


@pytest.mark.parametrize(
    "extra", [[], ["--torch-index", "{login}/whl", "--channel", "{login}/t/" + SECRET + "/conda/nvidia"]]
)
def test_credentials_are_used_and_reach_no_file_and_no_output(gpuenv, world, tmp_path, monkeypatch, extra):
    world.login = f"me:{SECRET}"
    login = world.url.replace("://", f"://{world.login}@")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{login}/conda")
    monkeypatch.setenv("PIP_INDEX_URL", f"{login}/simple")
    extra = [word.format(login=login) for word in extra]
    results = [gpuenv("solve", *RTX_3080, "--python", PYTHON, "--install", "-v", *extra)]
    results.append(gpuenv("solve", *RTX_3080, "torch==1.4.0", "-v", *extra))
    world.faults = {"": 500}
    results.append(gpuenv("solve", *RTX_3080, "six", "-v", "--json", *extra))
    assert [result.code for result in results] == [0, 1, 4], results
    assert [result for result in results if SECRET in result.out + result.err] == []
    assert files_with_secret(tmp_path) == []


@pytest.mark.parametrize(
    ("path", "status"), [("^/conda/", 503), ("^/simple/torch/$", 500), ("^/simple/six", 503), ("^/simple/six", 401)]
)
def test_a_network_failure_is_never_a_refusal_or_another_pick(gpuenv, world, path, status):
    world.faults = {path: status}
    result = gpuenv("solve", *RTX_3080, "six", "--json")
    assert (result.code, list(Path().iterdir())) == (4, [])
    assert "127.0.0.1" in result.json["error"]


def test_offline_works_from_the_cache_and_names_what_is_missing(gpuenv, solved, world):
    cold = gpuenv("solve", *RTX_3080, "--offline")
    assert (cold.code, "--offline" in cold.err, world.requests) == (4, True, [])
    lock = solved(*RTX_3080, "--python", PYTHON)
    world.requests.clear()
    assert solved(*RTX_3080, "--python", PYTHON, "--offline") == lock
    missing = gpuenv("solve", *RTX_3080, "six", "--python", PYTHON, "--offline")
    assert (missing.code, "six" in missing.err) == (4, True), missing.err
    assert "Not in the cache" in gpuenv("install", "--offline").err
    assert world.requests == []


def test_install_takes_a_private_channels_login_from_netrc(gpuenv, world, tmp_path):
    named = ["--channel", f"{world.url}/conda/nvidia", "conda:cuda-cccl", "--torch-index", f"{world.url}/whl"]
    assert gpuenv("solve", *RTX_3080, "--python", PYTHON, *named).code == 0
    world.login = f"me:{SECRET}"
    assert gpuenv("install").code == 4
    (tmp_path / "home" / ".netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    result = gpuenv("install")
    assert result.code == 0, result.err


def test_a_broken_condarc_is_named_without_quoting_it(gpuenv, world, tmp_path):
    (tmp_path / "home" / ".condarc").write_text(f"channel_alias: [{SECRET}\n")
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, ".condarc is not valid YAML" in result.err, SECRET in result.err) == (2, True, False)


def test_redact():
    text = "at https://a:p@ss@example.org/t/tok/c/x.conda?sig=1 and (http://tok@example.org/simple/t/)"
    assert redact(text) == "at https://example.org/c/x.conda and (http://example.org/simple/t/)"


def test_a_mirrors_file_gets_pypis_address():
    path = f"ab/cd/{'e' * 60}/six-1.0-py3-none-any.whl"
    assert canonical_file_url(f"http://127.0.0.1/pypi/packages/{path}", "six").endswith(f"org/packages/{path}")
    assert canonical_file_url("http://127.0.0.1/+f/six-1.0.tar.gz", "six").endswith(
        "/packages/source/s/six/six-1.0.tar.gz"
    )


def test_only_wheels_for_cpython_3_on_linux_keep_a_source_distribution_from_being_used(growing):
    for tag in ("pp37-pypy37_pp73-any", "py2-none-any", "cp39-cp39-win_amd64"):
        growing.wheel("odd-2-name", "1.0", tag=tag)
    growing.wheel("odd-2-name", "2.0", tag="py2.py3-none-any", day="2020-02-02")
    Index(growing.folder / "simple").add_file("odd-2-name", "odd-2-name-1.0.tar.gz", b"")
    history = Histories(Http(PipConfig.load())).of("odd-2-name")
    assert (history.get("1").tags, history.get("1").has_source) == ([], True)
    assert (history.get("2.0.0").tags, history.get("2").day) == (["py2.py3-none-any"], "2020-02-02")


def test_the_interpreter_waits_at_exit_for_a_thread_that_it_did_not_start():
    """A bare thread stands in for rattler's, whose timing a test cannot set."""
    script = """
import _thread, threading, time, gpuenv.backends.conda.client
started = threading.Event()
_thread.start_new_thread(lambda: (started.set(), time.sleep(0.2), print("left", flush=True)), ())
started.wait()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "left\n"
