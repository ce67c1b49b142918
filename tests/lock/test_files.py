"""The two files that a solve writes."""

import hashlib
import re
from pathlib import Path

import pytest
import requests
import yaml

from gpuenv.backends.conda.config import default_alias
from gpuenv.backends.index.pip_config import is_pypi_file
from gpuenv.errors import InputError
from gpuenv.lock.file import read_lock, render_lock
from tests.conftest import RTX_3080

pytestmark = pytest.mark.usefixtures("world")
LOCK = Path("conda-lock.yml")


def test_the_lock_is_cep_37_with_canonical_urls_and_true_hashes(solved, world):
    lock = solved(*RTX_3080, "torchvision")
    document = yaml.safe_load(LOCK.read_text())
    assert set(document["metadata"]) == {"content_hash", "channels", "platforms", "sources", "custom_metadata"}
    assert {type(value) for value in document["metadata"]["custom_metadata"].values()} == {str}
    assert all(
        set(p) >= {"name", "version", "manager", "platform", "url", "hash", "optional"} for p in document["package"]
    )
    assert all(p.url.startswith(f"{default_alias()}/conda-forge/") for p in lock.managed_by("conda"))
    assert all(is_pypi_file(p.url) for p in lock.managed_by("pip"))
    served = requests.get(f"{world.url}/simple/torch/{lock.find('torch').filename}").content
    assert lock.find("torch").sha256 == hashlib.sha256(served).hexdigest()
    assert LOCK.read_text().endswith(render_lock(lock, Path()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lock_reads_the_same_however_it_was_saved(solved, encoding):
    lock = solved(*RTX_3080)
    LOCK.write_text(LOCK.read_text(), encoding=encoding, newline="\r\n")
    assert read_lock(".") == lock


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text.replace("gpuenv_format: '2'", "gpuenv_format: '3'"), "Upgrade gpuenv"),
        (lambda text: text.replace("gpuenv_format", "other"), "not a lock that gpuenv wrote"),
        (lambda text: "", "not a lock that gpuenv wrote"),
        (lambda text: text.replace("package:\n", "package:\n<<<<<<< HEAD\n"), "merge conflict at line"),
        (lambda text: text[: text.rindex("- name:")], "not those that were solved"),
        (lambda text: text.replace("gpuenv_platforms", "other"), "'gpuenv_platforms' is missing"),
        (lambda text: text.replace("name: torch\n", "name: --torch\n"), "malformed name"),
        (lambda text: re.sub(r"(name: torch\n  version:) \S+", r"\1 [1]", text), "damaged"),
    ],
)
def test_a_damaged_lock_names_its_fault(solved, damage, words):
    solved(*RTX_3080)
    LOCK.write_text(damage(LOCK.read_text()))
    with pytest.raises(InputError, match=words):
        read_lock(LOCK)


@pytest.mark.parametrize("name", ["environment.yml", "conda-lock.yml"])
def test_other_peoples_files_and_edits_are_kept(gpuenv, name):
    path = Path(name)
    path.write_text("name: mine\n")
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, path.read_text(), len(list(Path().iterdir()))) == (2, "name: mine\n", 1)
    assert "not written by gpuenv" in result.err

    assert gpuenv("solve", *RTX_3080, "--force").code == 0
    path.write_text(path.read_text(), newline="\r\n")
    assert gpuenv("solve", *RTX_3080).code == 0

    path.write_text(path.read_text() + "# my note\n")
    assert "has been edited" in gpuenv("solve", *RTX_3080).err
    assert path.read_text().endswith("# my note\n")


def test_an_output_folder_that_is_a_file(gpuenv):
    Path("taken").touch()
    result = gpuenv("solve", *RTX_3080, "-o", "taken/below")
    assert (result.code, "taken is a file" in result.err) == (2, True)


def test_a_gpus_name_stays_text(gpuenv, solved, machine):
    name = "Odd \"card\" $(id) `x` #1\n- 'é'"
    machine.nvml(gpus=f"{name}:8.6")
    assert solved().targets[0].name == name
    assert set(yaml.safe_load(Path("environment.yml").read_text())) == {"name", "channels", "dependencies", "variables"}
