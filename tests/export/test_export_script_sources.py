"""Where setup.sh fetches from: the mirrors in the user's own settings, and sources with a token."""

from pathlib import Path

import pytest

from gpuenv.export.exporter import write_export
from gpuenv.lock.file import read_lock
from tests.backends.test_build_code import built_with, needs_numpy, needs_pkg_resources, recorder  # noqa: F401
from tests.backends.test_named_sources import TOKEN, server  # noqa: F401
from tests.backends.test_sources import SECRET, files_with_secret
from tests.support.exports import with_functions
from tests.support.faults import PREFIX, SOLVE, imports

FETCH = "cache=$PWD/fetched; read_condarc; fetch_conda_packages"
WHEELS = f"""scratch=$PWD/scratch slot=$(realpath {PREFIX}); mkdir -p "$scratch"; rm -rf "$scratch"/*; unpack "$scratch"
unpack_part "$scratch"
use_index_of_uv_toml "$slot"; inside "$slot" wheels"""
"""The script's step for the wheels, in an environment that gpuenv has made: the quick tests have no micromamba."""


def export(gpuenv, *arguments):
    result = gpuenv(*SOLVE, *arguments)
    assert result.code == 0, result
    write_export(read_lock("."), "script", "setup.sh")


@pytest.mark.parametrize(
    "text",
    [
        "channel_alias: {}/conda/",
        "\ufeffchannels:\r\n  # - http://127.0.0.1:9/conda-forge\r\n  - defaults\r\n  - '{}/conda/conda-forge'\r\n",
        "channels: [http://127.0.0.1:9/main, {}/conda/conda-forge]\nchannel_alias: http://127.0.0.1:9",
        "custom_channels:\n  nvidia: http://127.0.0.1:9\n  conda-forge: {}/${{FOLDER}}\n  pytorch: http://127.0.0.1:9",
        'mirrored_channels:\n  conda-forge:\n  - "{}/conda/conda-forge"\n  - http://127.0.0.1:9/conda-forge\n',
        "mirrored_channels: {{conda-forge: [{}/conda/conda-forge]}}",
    ],
)
def test_a_mirror_in_condarc(gpuenv, world, tmp_path, monkeypatch, text):
    export(gpuenv)
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    monkeypatch.setenv("FOLDER", "conda")
    (tmp_path / "home/.condarc").write_bytes(text.format(world.url).encode())
    result = with_functions("setup.sh", f"set -e; {FETCH}")
    assert result.returncode == 0, result.stderr
    assert len(list(Path("fetched").rglob("*.tar.bz2"))) == len(read_lock(".").managed_by("conda"))


@pytest.mark.parametrize(
    "text",
    [
        'index-url = "{}"',
        "[pip]\r\nindex-url='{}'\r\n",
        '[[index]]\nurl = "http://127.0.0.1:9"\n\n[[index]]\ndefault = true\n# url = "http://127.0.0.1:9"\nurl = "{}"',
        'index = [\n  {{ url = "http://127.0.0.1:9" }},\n  {{ name = "ours", url = "{}", default = true }},\n]',
    ],
)
def test_the_default_index_of_a_uv_toml_is_read(gpuenv, tmp_path, monkeypatch, text):
    export(gpuenv)
    (tmp_path / "uv.toml").write_bytes(text.format("http://127.0.0.1/simple").encode())
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    assert with_functions("setup.sh", "set -e; index_in_uv_toml").stdout == "http://127.0.0.1/simple"


def test_pip_gets_that_index_and_shows_no_token_of_it(gpuenv, server, tmp_path, monkeypatch):  # noqa: F811
    assert gpuenv(*SOLVE, "--install").code == 0
    export(gpuenv, "low")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_RETRIES", "1")
    unreached = with_functions("setup.sh", WHEELS)
    assert (unreached.returncode, "set PIP_INDEX_URL" in unreached.stderr) == (4, True), unreached.stderr
    (tmp_path / "home/.config/uv").mkdir(parents=True)
    (tmp_path / "home/.config/uv/uv.toml").write_text(f'index-url = "{server.url}/{TOKEN}/simple"')
    server.faults = {r"low.*\.whl": 403}
    refused = with_functions("setup.sh", WHEELS)
    assert (refused.returncode, "403" in refused.stderr, SECRET in refused.stderr) == (4, True, False), refused.stderr
    server.mend()
    assert (with_functions("setup.sh", WHEELS).returncode, imports("low")) == (0, True)


def test_a_token_folder_is_put_back(gpuenv, server, tmp_path, monkeypatch):  # noqa: F811
    assert gpuenv(*SOLVE, "--install").code == 0
    mine = f"{server.url}/{TOKEN}/mine"
    export(gpuenv, f"inhouse @ {mine}/inhouse/inhouse-1.0-py3-none-any.whl", "conda:tool", "--channel", f"{mine}/repo")
    for step in (FETCH, WHEELS):
        result = with_functions("setup.sh", step)
        assert (result.returncode, "Set GPUENV_SOURCE_URLS" in result.stderr) == (4, True), result.stderr
    monkeypatch.setenv("GPUENV_SOURCE_URLS", f"http://127.0.0.1:9/{TOKEN}/mine/repo {server.url}/x/y\n{mine}")
    for step in (FETCH, WHEELS):
        result = with_functions("setup.sh", f"set -e; {step}")
        assert (result.returncode, SECRET in result.stderr) == (0, False), result.stderr
    assert (imports("inhouse"), Path("fetched/setup/packages/tool-1.0-0.tar.bz2").exists()) == (True, True)
    assert files_with_secret(tmp_path) == []


def test_build_code_gets_the_tools_that_the_lock_has_for_it(gpuenv, needs_numpy):  # noqa: F811
    assert gpuenv(*SOLVE, "--install").code == 0
    export(gpuenv, "oldie", "numpy==1.26.4")
    result = with_functions("setup.sh", WHEELS)
    assert result.returncode == 0, result.stderr
    assert built_with() == ["1.26.4", "0.29.37", "True"]


def test_build_code_gets_a_setuptools_with_pkg_resources(gpuenv, needs_pkg_resources):  # noqa: F811
    assert gpuenv(*SOLVE, "--install").code == 0
    export(gpuenv, "oldie")
    result = with_functions("setup.sh", WHEELS)
    assert (result.returncode, imports("oldie")) == (0, True), result.stderr
