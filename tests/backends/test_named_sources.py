"""The secrets of a source that the user names: they reach no file, and a later run can be given them."""

import re
import subprocess
from functools import partial
from pathlib import Path

import pytest

from gpuenv.backends.uv import running
from gpuenv.lock.file import read_lock
from gpuenv.model.codec import to_json
from gpuenv.project.specs.parsing import parse_request
from tests.backends.test_sources import SECRET, files_with_secret
from tests.support.faults import SOLVE, imports, start
from tests.support.servers.packages import Channel, Index
from tests.support.servers.server import Handler, Server

TOKEN = f"Xq7{SECRET}L2vB9kTz"
OTHER_TOKEN = f"p4Wd{SECRET}0hN8rYc"
COMMIT = "5f1d0c9be27a4c3d8e6f7a8b9c0d1e2f3a4b5c6d"
GUID = "0f8e1c2d-3b4a-4c5d-8e6f-7a8b9c0d1e2f"


class TokenFolders(Handler):
    """Serves /whl and /mine only below one of the server's `tokens`."""

    def send_head(self):
        _, token, rest = self.path.split("/", 2)
        if token in self.server.tokens:
            self.path = f"/{rest}"
        elif re.search("/(whl|mine)/", self.path):
            return self.send_error(401)
        return super().send_head()


@pytest.fixture
def server(growing):
    growing.RequestHandlerClass = partial(TokenFolders, directory=str(growing.root))
    growing.tokens = [TOKEN]
    Index(growing.root / "mine").add("inhouse", "1.0")
    channel = Channel(growing.root / "mine" / "repo")
    channel.add("tool", "1.0")
    channel.publish()
    return growing


def later(*arguments):
    """Run gpuenv as a new process, which remembers no token. Returns all that it printed, and its exit code."""
    process = start(*arguments)
    return "".join(process.communicate()), process.returncode


@pytest.mark.parametrize(
    ("flags", "path"),
    [
        (("torch==2.14.1", "--torch-index", "{}"), "whl"),
        (("conda:tool", "--channel", "{}"), "mine/repo"),
        (("inhouse @ {}",), "mine/inhouse/inhouse-1.0-py3-none-any.whl"),
    ],
    ids=["torch-index", "channel", "file"],
)
def test_a_token_folder_is_kept_out_and_given_again_later(gpuenv, server, tmp_path, monkeypatch, flags, path):
    first = gpuenv(*SOLVE, *(flag.format(f"{server.url}/{TOKEN}/{path}") for flag in flags), "--install", "-v")
    assert (first.code, files_with_secret(tmp_path)) == (0, []), first
    lock = Path("conda-lock.yml").read_text()
    assert (f"{server.url}/***/{path}" in lock, "GPUENV_SOURCE_URLS" in first.out + first.err) == (True, True)
    assert gpuenv("install", "-p", "offline", "--offline").code == 0

    monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "other-cache"))
    said, code = later("install", "-p", "b")
    assert (code, f"{server.url}/***/" in said, "GPUENV_SOURCE_URLS" in said) == (4, True, True), said

    server.tokens = [OTHER_TOKEN]
    monkeypatch.setenv("GPUENV_SOURCE_URLS", f"{server.url}/{TOKEN}/elsewhere {server.url}/{OTHER_TOKEN}/{path}")
    runs = [later("install", "-p", "b"), later("solve", "--upgrade", "-v")]
    assert ([code for _, code in runs], imports("torch", Path("b"))) == ([0, 0], True), runs
    assert (Path("conda-lock.yml").read_text(), files_with_secret(tmp_path)) == (lock, [])
    assert SECRET not in repr([first, runs])


def test_the_token_of_a_projects_index_is_read_from_the_project_again(gpuenv, server, tmp_path, monkeypatch):
    Path("requirements.txt").write_text(f"--extra-index-url {server.url}/{TOKEN}/mine\ntorch\ninhouse\n")
    refused, result = gpuenv(*SOLVE, "--from", "."), gpuenv(*SOLVE, "--from", ".", "--project-sources", "-v")
    said, code = later("install")
    assert (result.code, code, imports("inhouse")) == (0, 0, True), (result, said)
    assert [path.name for path in files_with_secret(tmp_path)] == ["requirements.txt"]
    assert SECRET not in repr([refused, result, said])


def test_a_password_or_condas_token_can_be_given_again_too(gpuenv, growing, tmp_path, monkeypatch):
    Channel(growing.root / "mine").publish()
    growing.login = f"me:{SECRET}"
    login = growing.url.replace("://", f"://{growing.login}@")
    with Server(growing.root) as mirror:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{mirror.url}/conda")
        monkeypatch.setenv("PIP_INDEX_URL", f"{mirror.url}/simple")
        index, channel = f"{login}/t/{SECRET}/whl", f"{login}/t/{SECRET}/mine"
        assert gpuenv(*SOLVE, "torch==2.14.1", "--torch-index", index, "--channel", channel).code == 0
        monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "other-cache"))
        monkeypatch.setenv("GPUENV_SOURCE_URLS", f"{index} {channel}")
        runs = [later("solve", "--upgrade"), later("install")]
    assert ([code for _, code in runs], files_with_secret(tmp_path)) == ([0, 0], []), runs


def locked(url):
    return to_json(parse_request(torch_index=url))["torch_index"]


@pytest.mark.parametrize(
    "path",
    [
        f"{COMMIT}/cu126",
        f"nightly/{COMMIT[:9]}",
        f"MyCompanyAI/{GUID}/_packaging/MLPlatformFeed2024/pypi/simple",
        "artifactory/api/pypi/PyTorchCUDAWheels-Remote/simple",
        "whl/torch2.1cu121py310cxx11abiTRUE/manylinux2014_x86_64",
        f"builds/v0.6.3.post1.dev12+g{COMMIT[:8]}.d20241105/k8s-s3-py3",
    ],
)
def test_an_ordinary_folder_stays_in_the_lock(path):
    assert locked(f"http://127.0.0.1:1/{path}") == f"http://127.0.0.1:1/{path}"


@pytest.mark.parametrize(
    "start", [TOKEN, "1a2Bc3-dEf_4GhIj5KlM", "k3j9x2m8q1w7z5r4t6y0", COMMIT[:32], COMMIT + COMMIT[:8], f"priv/{COMMIT}"]
)
def test_a_random_folder_is_masked(start):
    masked = re.sub(r"[^/]+$", "***", start)
    assert locked(f"http://127.0.0.1:2/{start}/team/whl") == f"http://127.0.0.1:2/{masked}/team/whl"


def test_a_token_of_an_ordinary_shape_is_known_by_the_variable_that_holds_it(monkeypatch):
    monkeypatch.setenv("WHEELS_TOKEN", GUID)
    monkeypatch.setenv("GIT_COMMIT", COMMIT)
    assert locked(f"http://127.0.0.1:3/{GUID}/{COMMIT}") == f"http://127.0.0.1:3/***/{COMMIT}"


def test_a_lock_cannot_have_a_token_sent_to_another_server(gpuenv, server, world, monkeypatch):
    assert gpuenv(*SOLVE, "torch==2.14.1", "--torch-index", f"{server.url}/{TOKEN}/whl").code == 0
    monkeypatch.setenv("GPUENV_SOURCE_URLS", f"{world.url}/{TOKEN}/whl")
    said, code = later("install")
    assert (code, "GPUENV_SOURCE_URLS" in said) == (4, True), said


def test_a_password_is_in_no_file_while_uv_runs(gpuenv, growing, tmp_path, monkeypatch):
    Index(growing.root / "mine").add("inhouse", "1.0")
    found = []

    class Watched(subprocess.Popen):
        def communicate(self, *arguments, **options):
            output = super().communicate(*arguments, **options)
            if "--directory" in self.args:
                found.append(files_with_secret(self.args[self.args.index("--directory") + 1]))
            return output

    monkeypatch.setattr(running.subprocess, "Popen", Watched)
    with Server(growing.root) as private:
        private.login = f"me:{SECRET}"
        login = private.url.replace("://", f"://{private.login}@")
        file = f"inhouse @ {login}/mine/inhouse/inhouse-1.0-py3-none-any.whl"
        result = gpuenv(*SOLVE, "torch==2.14.1", file, "--torch-index", f"{login}/whl", "--install")
    assert (result.code, read_lock(".").find("torch").url.startswith(private.url)) == (0, True), result
    assert (len(found) > 0, [path.name for paths in found for path in paths]) == (True, [])


def test_an_earlier_lock_that_holds_a_token_installs_and_loses_it_at_the_next_solve(gpuenv, server, monkeypatch):
    monkeypatch.setattr("gpuenv.credentials.is_token", lambda *_, **__: False)
    sources = ("--torch-index", f"{server.url}/{TOKEN}/whl", "--channel", f"{server.url}/{TOKEN}/mine/repo")
    assert gpuenv(*SOLVE, "torch==2.14.1", "conda:tool", *sources).code == 0
    assert TOKEN in Path("conda-lock.yml").read_text()
    runs = [later("install"), later("solve", *sources)]
    assert ([code for _, code in runs], TOKEN in Path("conda-lock.yml").read_text()) == ([0, 0], False), runs
