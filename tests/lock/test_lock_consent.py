"""A lock in a repository cannot send a solve to a source that the user did not name."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.lock.file import read_lock
from gpuenv.model.codec import from_json, to_json
from gpuenv.model.request import Request
from gpuenv.resolve.previous import PreviousLock
from tests.conftest import RTX_3080
from tests.support.servers.world import IN_TREE, PYTHON, SDIST_BACKEND


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Moves to a copy of the folder, with an empty cache."""

    def clone():
        monkeypatch.chdir(shutil.copytree(".", tmp_path / "clone"))
        monkeypatch.setenv("GPUENV_CACHE_DIR", str(tmp_path / "other-cache"))

    return clone


def advised(result):
    return shlex.split(re.search(r"gpuenv solve (.*)", result.err)[1])


def repository(folder):
    """A git requirement whose build code leaves a file beside the repository."""
    folder.mkdir()
    (folder / "pyproject.toml").write_text(IN_TREE)
    (folder / "backend.py").write_text(f"open({str(folder) + '.ran'!r}, 'w')\n{SDIST_BACKEND}")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run(["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@t", *arguments], check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("flags", [(), ("--upgrade",), ("--gpu", "A100", "--force")])
def test_a_clone_runs_no_git_requirements_code_until_told_to(gpuenv, solved, clone, tmp_path, flags):
    Path("requirements.txt").write_text(f"torch==2.10.0\n{repository(tmp_path / 'theirs')}\n")
    solved("--from", ".", "--project-sources", "--python", PYTHON, *RTX_3080)
    (tmp_path / "theirs.ran").unlink()
    clone()
    result = gpuenv("solve", *flags)
    assert (result.code, (tmp_path / "theirs.ran").exists(), read_lock(".").find("oldie").is_git) == (2, False, True)
    assert solved(*advised(result)).find("oldie")
    assert solved().find("oldie")


def test_a_source_that_arrives_with_a_pull_is_asked_about(gpuenv, solved, tmp_path):
    Path("requirements.txt").write_text("torch==2.10.0\n")
    solved("--from", ".", "--project-sources", "--python", PYTHON, *RTX_3080)
    Path("requirements.txt").write_text(f"torch==2.10.0\n{repository(tmp_path / 'theirs')}\n")
    result = gpuenv("solve")
    assert (result.code, "theirs" in result.err, (tmp_path / "theirs.ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        (("--channel", "nvidia"), "/conda/nvidia"),
        (("--torch-index", "{url}/whl"), "/whl"),
        (("six @ {url}/simple/six/{six}",), "/simple/six"),
    ],
)
def test_a_clone_contacts_no_source_that_only_its_lock_names(gpuenv, solved, world, clone, arguments, place):
    six = next((world.root / "simple/six").glob("*.whl")).name
    request = solved("low", *(word.format(url=world.url, six=six) for word in arguments), *RTX_3080).request
    assert solved("--upgrade").request == request
    clone()
    world.requests.clear()
    result = gpuenv("solve")
    assert (result.code, world.requests) == (2, [])
    assert solved(*advised(result)).request == request
    assert [path for path in world.requests if path.startswith(place)]


@pytest.mark.parametrize(
    "fields",
    [
        {"indexes": ("{url}/mine",)},
        {"links": ("{url}/mine",)},
        {"constraints": ("numpy @ {url}/mine/numpy-1.tar.gz",)},
        {"overrides": ("numpy @ {url}/mine/numpy-1.tar.gz",)},
        {"specs": ("torch", "conda:{url}/mine::ninja")},
        {"specs": ("torch", "conda:ninja[channel=nvidia]")},
    ],
)
def test_no_field_of_an_edited_lock_names_a_source_unasked(gpuenv, solved, world, fields):
    lock = solved(*RTX_3080)
    fields = {key: [text.format(url=world.url) for text in texts] for key, texts in fields.items()}
    api.write_outputs(replace(lock, request=from_json(to_json(lock.request) | fields, Request)))
    world.requests.clear()
    assert (gpuenv("solve").code, world.requests) == (2, [])


def test_an_address_added_to_environment_yml_is_asked_about(gpuenv, solved, world):
    solved(*RTX_3080)
    path = Path("environment.yml")
    path.write_text(path.read_text().replace("- pip:\n", f"- pip:\n  - mine @ {world.url}/mine-1.tar.gz\n"))
    world.requests.clear()
    assert (gpuenv("solve", "torch").code, world.requests) == (2, [])


def test_a_lock_cannot_swap_the_repository_of_a_git_requirement(solved, tmp_path):
    Path("requirements.txt").write_text(f"torch==2.10.0\n{repository(tmp_path / 'theirs')}\n")
    lock = solved("--from", ".", "--project-sources", "--python", PYTHON, *RTX_3080)
    swapped = [replace(package, url=package.url.replace("theirs", "other")) for package in lock.packages]
    assert list(PreviousLock.of(lock).commits.values()) == [lock.find("oldie").url]
    assert PreviousLock.of(lock.with_changes(packages=tuple(swapped))).commits == {}
