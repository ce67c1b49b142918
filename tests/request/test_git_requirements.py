"""Requirements from a git server."""

import os
import shutil
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from tests.backends.test_sources import SECRET, files_with_secret
from tests.support.faults import SOLVE, imports, set_timeouts
from tests.support.projects import read
from tests.support.servers.repositories import publish_repository
from tests.support.servers.world import IN_TREE, SDIST_BACKEND

FROM = (*SOLVE, "--from", ".", "--project-sources")
DYNAMIC = {"pyproject.toml": IN_TREE, "backend.py": SDIST_BACKEND}
STATIC = DYNAMIC | {"pyproject.toml": IN_TREE + '[project]\nname = "oldie"\nversion = "1.0"\ndependencies = ["six"]\n'}


@pytest.mark.parametrize(
    ("reference", "files"), [("", STATIC), ("@work", STATIC), ("@v1", DYNAMIC), ("@{commit:.8}", DYNAMIC)]
)
def test_a_branch_a_tag_or_a_short_commit_is_locked_by_its_commit(gpuenv, growing, reference, files):
    url, commit = publish_repository(growing, "oldie", {f"below/{name}": text for name, text in files.items()})
    Path("requirements.txt").write_text(f"torch\noldie @ {url}{reference.format(commit=commit)}#subdirectory=below\n")
    result = gpuenv(*FROM)
    assert result.code == 0, result
    package = read_lock(".").find("oldie")
    assert (package.url, package.dependencies) == (f"{url}@{commit}#subdirectory=below", {"six": "*"})
    assert (package.version, gpuenv(*FROM, "--offline").code) == ("1.0", 0)


def test_a_branch_that_has_moved_is_read_again(gpuenv, growing):
    for needed in ("six", "low"):
        url, commit = publish_repository(
            growing, "oldie", DYNAMIC | {"backend.py": SDIST_BACKEND.replace("six", needed)}
        )
        Path("requirements.txt").write_text(f"torch\noldie @ {url}@work\n")
        assert gpuenv(*FROM, "--upgrade").code == 0
        package = read_lock(".").find("oldie")
        assert (package.sha256, package.dependencies) == (commit, {needed: "*"})


@pytest.mark.parametrize("name", ["oldie @ ", ""])
@pytest.mark.parametrize(("fault", "cause"), [(503, "503"), ("drop", "git")])
def test_a_git_server_that_fails_drops_nothing(gpuenv, growing, monkeypatch, name, fault, cause):
    set_timeouts(monkeypatch, retries=0)
    url, _ = publish_repository(growing, "oldie", DYNAMIC)
    Path("requirements.txt").write_text(f"torch\n{name}{url}@work\n")
    growing.faults = {"^/git/": fault}
    result = gpuenv(*FROM, "--relax")
    assert (result.code, Path("conda-lock.yml").exists()) == (4, False), result
    assert (cause in result.err, url.removeprefix("git+") in result.err) == (True, True), result.err


def test_a_password_is_in_no_argument_of_git_and_in_no_file(gpuenv, growing, machine, tmp_path, monkeypatch):
    url, _ = publish_repository(growing, "oldie", DYNAMIC)
    growing.login = f"me:{SECRET}"
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    log = tmp_path / "git.log"
    machine.write("git", f'#!/bin/sh\necho "$@" >>{log}\nexec {shutil.which("git", path=os.defpath)} "$@"\n').chmod(
        0o755
    )
    Path("requirements.txt").write_text(f"torch\noldie @ {url.replace('://', f'://{growing.login}@')}@v1\n")
    result = gpuenv(*FROM, "--install")
    assert (result.code, imports("oldie")) == (0, True), result
    assert "fetch" in log.read_text()
    assert {path.name for path in files_with_secret(tmp_path)} == {"netrc", "requirements.txt"}


def test_a_passing_failure_of_the_git_server_is_retried(gpuenv, growing):
    url, commit = publish_repository(growing, "oldie", STATIC)
    Path("requirements.txt").write_text(f"torch\noldie @ {url}\n")
    growing.faults = {"^/git/": [503, 503]}
    assert (gpuenv(*FROM).code, read_lock(".").find("oldie").sha256) == (0, commit)


def test_a_repository_that_requires_another(gpuenv, growing):
    inner, commit = publish_repository(
        growing, "inner", DYNAMIC | {"backend.py": SDIST_BACKEND.replace("oldie", "inner")}
    )
    url, _ = publish_repository(
        growing, "oldie", DYNAMIC | {"backend.py": SDIST_BACKEND.replace("six", f"inner @ {inner}@v1")}
    )
    Path("requirements.txt").write_text(f"torch\noldie @ {url}\n")
    result = gpuenv(*FROM, "--install")
    assert (result.code, imports("oldie, inner, six")) == (0, True), result
    assert read_lock(".").find("inner").url == f"{inner}@{commit}"


@pytest.mark.parametrize("url", ["git+https://example.com/ci/clip.git", "git+file:///srv/work/clip"])
def test_a_repository_whose_path_is_like_a_build_folder_is_not_taken_for_pypis_package(gpuenv, url):
    draft = read(f"clip @ {url}\n", sources=True)
    assert draft.request.specs == [f"clip @ {url}"]
