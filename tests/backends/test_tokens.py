"""Tokens in a URL's path or query: they are sent, and are written and shown nowhere."""

import re
from functools import partial
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.credentials import redact
from gpuenv.lock.file import read_lock
from tests.backends.test_sources import SECRET, files_with_secret
from tests.resolve.test_names import add_compiled
from tests.support.faults import SOLVE, imports
from tests.support.servers.growing_world import DatedHandler
from tests.support.servers.packages import Index


class TokenHandler(DatedHandler):
    """Refuses the server's `guarded` paths without the token, and can put the token into each link of a page."""

    def send_head(self):
        if re.search(self.server.guarded, self.path) and SECRET not in self.path:
            return self.send_error(403)
        self.path = re.sub(rf"^(/t)?/{SECRET}|\?.*", "", self.path)
        return super().send_head()

    def send_body(self, data, kind):
        if kind == "text/html" and self.server.signs_links:
            data = data.replace(b"#sha256", f"?token={SECRET}#sha256".encode())
        return super().send_body(data, kind)


@pytest.fixture
def server(growing):
    growing.RequestHandlerClass = partial(TokenHandler, directory=str(growing.root))
    growing.guarded, growing.signs_links = "^$", False
    return growing


def assert_kept_secret(results, tmp_path):
    assert [result for result in results if SECRET in result.out + result.err] == []
    assert [path for path in files_with_secret(tmp_path) if path.name != "requirements.txt"] == []


@pytest.mark.parametrize("place", [f"/t/{SECRET}", f"/{SECRET}", "links"], ids=["t", "folder", "links"])
def test_a_mirrors_token(gpuenv, server, tmp_path, monkeypatch, place):
    if place == "links":
        server.guarded, server.signs_links = r"\.(whl|gz)", True
    else:
        server.guarded = ""
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{server.url}{place}/conda")
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}{place}/simple")
    server.wheel("six", "2.0", day="2030-01-01")
    request = (*SOLVE, "oldie", "--exclude-newer", "2026-06-01", "-v")
    results = [gpuenv(*request, "--install"), gpuenv(*request, "--offline"), gpuenv("install", "--offline", "-p", "b")]
    results.append(gpuenv(*SOLVE, "torch-scatter", "-o", "add-on"))
    assert [result.code for result in results] == [0, 0, 0, 0], results
    assert (imports("torch, oldie"), read_lock(".").find("six").version) == (True, "1.16.0")
    assert "127.0.0.1" not in Path("conda-lock.yml").read_text()
    server.faults = {"/low/": 503}
    results.append(gpuenv(*SOLVE, "low", "-v"))
    assert (results[-1].code, "503" in results[-1].err, server.url in results[-1].err) == (4, True, True), results[-1]
    assert_kept_secret(results, tmp_path)


def test_a_placeholder_is_seen_behind_a_signed_link(gpuenv, server):
    server.guarded, server.signs_links = r"\.whl", True
    Index(server.root / "simple").add("hollow", "1.0", files={"hollow/__init__.py": "raise ImportError('Not here.')"})
    result = gpuenv(*SOLVE, "hollow")
    assert (result.code, "hollow 1.0 is a placeholder" in result.out) == (1, True), result


def test_an_overlap_is_seen_behind_signed_links(gpuenv, server):
    server.guarded, server.signs_links = r"\.whl", True
    for name in ("engine", "engine-turbo"):
        add_compiled(Index(server.root / "simple"), name, "1.0", folder="engine")
    result = gpuenv(*SOLVE, "engine", "engine-turbo")
    assert (result.code, "write the same files" in result.out) == (1, True), result


@pytest.mark.parametrize("file", ["low/low-1.0-py3-none-any.whl", "oldie/oldie-1.0.tar.gz"])
def test_a_files_token(gpuenv, server, tmp_path, file):
    name, url = file.partition("/")[0], f"{server.url}/simple/{file}"
    server.guarded = file
    result = gpuenv(*SOLVE, f"{name} @ {url}?token={SECRET}", "--install", "-v")
    assert (result.code, imports(name), read_lock(".").find(name).url) == (0, True, url), result
    assert_kept_secret([result], tmp_path)


def test_the_tokens_of_other_indexes(gpuenv, server, tmp_path):
    server.guarded = "/whl/|/mine/"
    Index(server.root / "mine").add("inhouse", "1.0")
    links = f"--find-links {server.url}/t/{SECRET}/mine/inhouse/"
    Path("requirements.txt").write_text(f"{links}\ntorch==2.14.1\ninhouse\n")
    index = ("--torch-index", f"{server.url}/t/{SECRET}/whl")
    result = gpuenv(*SOLVE, "--from", ".", "--project-sources", *index, "--install", "-v")
    assert (result.code, imports("torch, inhouse")) == (0, True), result
    assert read_lock(".").find("torch").url.startswith(f"{server.url}/whl/torch/")
    assert gpuenv(*SOLVE, "--from", ".", "--project-sources", *index, "--offline", "--json").json["lock_changes"] == []
    assert_kept_secret([result], tmp_path)


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1/packages/source/t/torch-scatter/torch_scatter-2.1.2.tar.gz",
        "http://127.0.0.1/packages/source/t/tensorflow2onnx-extras/tensorflow2onnx_extras-1.0.tar.gz",
        "http://127.0.0.1/teams/t/ml/channel/linux-64/x-1.0-0.conda",
        "http://127.0.0.1/t/tools/x-1.0-py3-none-any.whl",
        "git+http://127.0.0.1/t/tools/x.git@main",
        "file:///home/t/s3cond/channel",
    ],
)
def test_a_folder_named_t_is_no_token(url):
    assert redact(f"Cannot fetch {url}: no") == f"Cannot fetch {url}: no"


@pytest.mark.parametrize("path", ["/t/secret", "/api/repo/t/ab-0f8e1c2d-3b4a-4c5d-8e6f-7a8b9c0d1e2f"])
def test_condas_tokens_are_masked(path):
    assert redact(f"http://127.0.0.1{path}/channel/noarch/x.conda") == (
        f"http://127.0.0.1{path.partition('/t/')[0]}/channel/noarch/x.conda"
    )


def test_a_wheel_in_a_folder_named_t_is_locked_and_installed(gpuenv, growing):
    (growing.root / "pub").mkdir()
    (growing.root / "pub" / "t").symlink_to(growing.root / "simple")
    url = f"{growing.url}/pub/t/low/low-1.0-py3-none-any.whl"
    assert gpuenv(*SOLVE, f"low @ {url}").code == 0
    assert (read_lock(".").find("low").url, gpuenv("install").code) == (url, 0)


def test_the_indexs_password_is_not_sent_to_another_server_on_its_host():
    http = Http(PipConfig(f"http://me:{SECRET}@127.0.0.1:1/simple"))
    assert [http.request_for(f"http://127.0.0.1:{port}/x.whl")["auth"] for port in (1, 2)] == [("me", SECRET), None]


def test_signed_links_stay_out_of_an_empty_cache(gpuenv, server, tmp_path, monkeypatch):
    server.guarded, server.signs_links = r"\.whl", True
    assert gpuenv(*SOLVE).code == 0
    monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "empty"))
    result = gpuenv("install")
    assert (result.code, imports("torch")) == (0, True), result
    assert_kept_secret([result], tmp_path)


@pytest.mark.parametrize("option", ["--extra-index-url {}/mine", "--find-links {}/mine/inhouse/"])
def test_the_signed_links_of_a_projects_index(gpuenv, server, world, tmp_path, monkeypatch, option):
    server.guarded, server.signs_links = r"\.whl", True
    monkeypatch.setenv("PIP_INDEX_URL", f"{world.url}/simple")
    Index(server.root / "mine").add("inhouse", "1.0")
    Path("requirements.txt").write_text(f"{option.format(server.url)}\ntorch\ninhouse\n")
    results = [gpuenv(*SOLVE, "--from", ".", "--project-sources"), gpuenv("install")]
    assert ([result.code for result in results], imports("inhouse")) == ([0, 0], True), results
    assert_kept_secret(results, tmp_path)


@pytest.mark.parametrize("kind", [api.InputError, api.ExternalError, api.IncompatibleError, api.Refusal])
def test_no_error_holds_a_login_whoever_raises_it(kind):
    error = kind("Cannot fetch http://me:s3cret@127.0.0.1/a.whl?signature=s3cret")
    assert (str(error), "s3cret" in repr(vars(error))) == ("Cannot fetch http://127.0.0.1/a.whl", False)
