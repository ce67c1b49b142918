"""Mirrors, proxies, certificates and logins: what is configured for conda and pip holds for every part."""

import os

import pytest

from gpuenv.backends.conda.config import CondaConfig
from gpuenv.errors import InputError
from gpuenv.lock.file import read_lock
from tests.support.faults import SOLVE, set_timeouts
from tests.support.servers.server import Server, self_signed

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture
def configure(gpuenv, tmp_path, monkeypatch):
    """Puts the world's address and other settings in conda's and pip's files, and none in the environment."""
    for name in ("CONDA_CHANNEL_ALIAS", "PIP_INDEX_URL", *CERTIFICATE_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    set_timeouts(monkeypatch, retries=0)

    def write(url, conda="", pip=""):
        (tmp_path / "home/.condarc").write_text(f"channel_alias: {url}/conda\n{conda}\n")
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url}/simple\n{pip}\n")

    return write


@pytest.fixture
def secure(world, tmp_path):
    authority, certificate = self_signed(tmp_path)
    with Server(world.root, certificate) as server:
        server.authority = authority
        yield server


def fetch_with_every_part(gpuenv):
    """Indexes, metadata, a source archive, packages and wheels; then the lock's canonical URLs."""
    for result in (gpuenv(*SOLVE, "torch-scatter", "-o", "add-on"), gpuenv(*SOLVE, "--install")):
        assert result.code == 0, result.err
    for name in ("torch", "ninja"):
        result = gpuenv("inspect", read_lock(".").find(name).url, "--json")
        assert (result.code, result.err) == (0, "")
        assert result.json["package"]["name"] == name


def test_proxies(gpuenv, configure, world, monkeypatch):
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy")
    with Server(world.root) as for_conda, Server(world.root) as for_pip:
        configure(world.url, f"proxy_servers:\n  http://127.0.0.1: {for_conda.url}", f"proxy = {for_pip.url}")
        fetch_with_every_part(gpuenv)
    assert world.requests == []
    assert [{path.split("/")[1] for path in proxy.requests} for proxy in (for_conda, for_pip)] == [
        {"conda"},
        {"simple"},
    ]


@pytest.mark.parametrize("verify", ["true", "false"])
def test_netrc(gpuenv, configure, world, tmp_path, verify):
    configure(world.url, f"ssl_verify: {verify}")
    world.login = "me:s3cret"
    (tmp_path / "home/.netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    fetch_with_every_part(gpuenv)


@pytest.mark.parametrize("way", ["bundle", "unverified", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate(gpuenv, configure, secure, monkeypatch, recwarn, way):
    if way == "bundle":
        configure(secure.url, f"ssl_verify: ~/../{secure.authority.name}", f"cert = {secure.authority}")
    elif way == "unverified":
        secure.login = "me:s3cret"
        configure(secure.url.replace("://", "://me:s3cret@"), "ssl_verify: false", "trusted-host = 127.0.0.1")
    else:
        configure(secure.url)
        # A `cert` in the machine's own pip.conf would outrank the variable.
        variables = {way: secure.authority, "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{secure.url}/simple"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
    fetch_with_every_part(gpuenv)
    assert [str(warning.message) for warning in recwarn if "HTTPS" in str(warning.message)] == []


@pytest.mark.parametrize("trusting", ["conda", "pip"])
def test_an_unknown_certificate_is_refused(gpuenv, configure, secure, trusting):
    configure(secure.url, **{trusting: {"conda": "ssl_verify: false", "pip": "trusted-host = 127.0.0.1"}[trusting]})
    result = gpuenv(*SOLVE)
    assert (result.code, "certificate" in result.err, secure.url in result.err) == (4, True, True), result.err


def test_without_verification_a_password_is_not_sent_to_other_hosts(gpuenv, configure, world):
    configure(world.url.replace("://", "://me:s3cret@"), "ssl_verify: false")
    result = gpuenv(*SOLVE, "--channel", f"http://localhost:{world.server_port}/conda/nvidia")
    assert (result.code, "Set ssl_verify to" in result.err, "s3cret" in result.err) == (2, True, False)


@pytest.mark.parametrize("settings", [{"conda": "ssl_verify: /absent.pem"}, {"pip": "cert = /absent.pem"}])
def test_a_bundle_that_is_not_there_is_named(gpuenv, configure, world, settings):
    configure(world.url, **settings)
    result = gpuenv(*SOLVE)
    assert (result.code, "CA bundle /absent.pem" in result.err) == (2, True)


@pytest.mark.parametrize("text", ["channel_alias: [a]", "proxy_servers: [a]", "custom_channels: {a: 1}", "- a", "a"])
def test_a_condarc_of_the_wrong_shape(world, tmp_path, text):
    (tmp_path / "home/.condarc").write_text(text)
    with pytest.raises(InputError, match=r"\.condarc has a"):
        CondaConfig.load()
