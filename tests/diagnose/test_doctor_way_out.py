"""The command that doctor ends with, solved and run in the loopback world."""

import json
import platform
import shlex
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080, version_in
from tests.support.clinic import doctor, outline  # noqa: F401
from tests.support.patient import Patient, put
from tests.support.servers.world import PYTHON, SITE

# ruff: noqa: F811

APP = {"app.py": "from base import old"}


@pytest.fixture
def patient(tmp_path, growing):
    """It has an app that was written before base 2.0, which dropped a name."""
    growing.wheel("base", "1.0", day="2020-01-01", files={"base.py": "old = 1"})
    growing.wheel("base", "2.0", day="2022-01-01", files={"base.py": ""})
    growing.wheel("app", "1.0", ["base"], day="2021-01-01", files=APP)
    patient = Patient(tmp_path / "my env")
    patient.package("base", "2.0", {"base.py": ""})
    patient.package("app", "1.0", APP, ["base"])
    return patient


def follow(gpuenv, way_out):
    """Run the command as a shell would, and return its lock."""
    result = gpuenv(*shlex.split(way_out["command"])[1:])
    assert result.code == 0, result.out + result.err
    return read_lock(Path(way_out["prefix"]).parents[1] / "conda-lock.yml")


def test_the_command_makes_an_environment_in_which_the_import_works(gpuenv, doctor):
    way_out = doctor(*RTX_3080).json["way_out"]
    assert (way_out["solved"], way_out["changes"]) == (True, ["base 2.0 -> 1.0"])
    assert way_out["args"][:5] == ["solve", f"python={PYTHON}", "app==1.0", "base==1.0", "--no-torch"]
    follow(gpuenv, way_out)
    assert outline(doctor("-p", way_out["prefix"], *RTX_3080)) == []


def test_the_user_moves_if_the_provider_cannot(gpuenv, doctor, patient, growing):
    growing.wheel("app", "2.0", ["base"], day="2021-12-01", files={"app.py": ""})
    growing.wheel("app", "3.0", ["base"], tag="cp27-cp27m-win32", day="2021-12-02")
    growing.wheel("other", "1.0", ["base>=2"], day="2022-02-01")
    patient.package("other", "1.0", requires=["base>=2"])
    lock = follow(gpuenv, doctor(*RTX_3080).json["way_out"])
    assert [version_in(lock, name) for name in ("app", "base", "other")] == ["2.0", "2.0", "1.0"]


def test_a_command_that_would_bring_the_same_fault_is_not_called_solved(doctor, patient, growing):
    growing.wheel("other", "1.0", ["base>=2"], day="2022-02-01")
    patient.package("other", "1.0", requires=["base>=2"])
    assert "no releases of app and base" in doctor(*RTX_3080).json["way_out"]["why_not_solved"]


def test_it_leaves_a_lock_and_its_environment_alone_and_keeps_what_was_added(gpuenv, doctor, growing):
    growing.wheel("added", "1.0")
    growing.wheel("added", "2.0")
    assert gpuenv("solve", "app", "--no-torch", "--python", PYTHON, *RTX_3080, "--install").code == 0
    put(Path(".gpuenv/env", SITE, "added-1.0.dist-info/METADATA"), "Name: added")
    put(Path("gpuenv-fixed/mine"), "")
    before = Path("conda-lock.yml").read_bytes(), Path(".gpuenv/env").resolve()
    way_out = doctor("-p", ".gpuenv/env").json["way_out"]
    lock = follow(gpuenv, way_out)
    assert (way_out["prefix"], version_in(lock, "added")) == ("gpuenv-fixed-2/.gpuenv/env", "1.0")
    assert (Path("conda-lock.yml").read_bytes(), Path(".gpuenv/env").resolve()) == before


def test_a_source_that_only_a_lock_names_is_not_contacted(gpuenv, doctor, world):
    index = f"{world.url}/whl"
    assert gpuenv("solve", "app", "--no-torch", "--torch-index", index, *RTX_3080, "-o", "theirs").code == 0
    assert doctor("--lock", "theirs").json["way_out"]["solved"]
    clone = Path("theirs").rename("clone")
    assert f"the lock names {index}" in doctor("--lock", clone).json["way_out"]["why_not_solved"]


def test_from_inside_the_environment_it_writes_beside_it(doctor, patient, monkeypatch):
    monkeypatch.chdir(patient.site)
    assert doctor().json["way_out"]["prefix"] == str(patient.prefix.parent / "gpuenv-fixed/.gpuenv/env")


def test_a_private_package_is_not_asked_of_the_index(doctor, patient, growing):
    growing.wheel("private", "99.0")
    patient.package("private", "1.0")
    patient.package("mine", "0.1", requires=["pillow"])
    patient.put("mine-0.1.dist-info/direct_url.json", json.dumps({"url": "file:///gone", "dir_info": {}}))
    way_out = doctor(*RTX_3080).json["way_out"]
    assert [text.partition(",")[0] for text in way_out["left_out"]] == ["mine 0.1", "private 1.0"]
    assert (way_out["solved"], way_out["args"][2:5]) == (True, ["app==1.0", "pillow", "base==1.0"])


def test_nor_is_it_in_a_command_that_could_not_be_solved(doctor, patient, growing):
    growing.wheel("private", "99.0")
    patient.package("private", "1.0")
    growing.wheel("other", "1.0", ["base>=2"], day="2022-02-01")
    patient.package("other", "1.0", requires=["base>=2"])
    way_out = doctor(*RTX_3080).json["way_out"]
    assert (way_out["solved"], way_out["left_out"]) == (False, ["private 1.0, which the index does not have"])
    assert "private" not in way_out["command"]


def test_a_wheel_for_a_newer_glibc_than_the_portable_one_stays(doctor, patient, growing):
    tag = f"py3-none-manylinux_2_31_{platform.machine()}"
    growing.wheel("recent", "1.0", tag=tag)
    patient.package("recent", "1.0")
    patient.put("recent-1.0.dist-info/WHEEL", f"Tag: {tag}\r\n")
    way_out = doctor(*RTX_3080).json["way_out"]
    assert (way_out["solved"], way_out["changes"]) == (True, ["base 2.0 -> 1.0"])
    assert "--glibc 2.31" in way_out["command"]


def test_of_a_conda_environment_it_asks_for_what_nothing_else_brought(doctor, patient):
    for conda, name in {"matplotlib-base": "matplotlib", "cycler": "cycler"}.items():
        files = {f"{name}-3.0.dist-info/METADATA": f"Name: {name}", f"{name}-3.0.dist-info/INSTALLER": "conda"}
        patient.conda_package(conda, "3.0", depends=["cycler"] * (name != "cycler"), files=files)
    patient.conda_package("matplotlib", "3.0", depends=["matplotlib-base 3.0"])
    put(patient.prefix / "conda-meta/ffmpeg-6.1-0.json", json.dumps({"files": ["bin/ffmpeg"]}))
    assert doctor().json["way_out"]["args"][2:6] == ["app==1.0", "matplotlib==3.0", "conda:ffmpeg 6.1.*", "--no-torch"]


def test_a_dependency_is_named_only_if_it_would_change_its_major_release(doctor, patient, growing):
    for name, newest in {"far": "2.0", "near": "1.1"}.items():
        growing.wheel(name, "1.0")
        growing.wheel(name, newest)
        patient.package(name, "1.0")
    growing.wheel("tool", "1.0", ["far", "near"], day="2022-01-01")
    patient.package("tool", "1.0", requires=["far", "near"])
    assert [word for word in doctor(*RTX_3080).json["way_out"]["args"] if "ar==" in word] == ["far==1.0"]


def test_the_framework_moves_as_little_as_the_card_needs(doctor, patient):
    patient.torch()
    way_out = doctor("--gpu", "RTX 5090", "--driver", "575").json["way_out"]
    assert way_out["solved"]
    assert any(change.startswith("torch 2.6.0 -> 2.") for change in way_out["changes"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [(RTX_3080, "the package index does not answer"), ((*RTX_3080, "--offline"), "--offline"), ((), "no GPU is known")],
)
def test_it_says_when_the_command_was_not_solved(doctor, monkeypatch, flags, words):
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:9/simple")
    *_, status, command = doctor(*flags, json=False).out.splitlines()
    assert status.startswith(f"It was not solved: {words}")
    assert command.startswith(f"  gpuenv solve python={PYTHON} app==1.0")


def test_the_markdown_ends_with_it(doctor):
    section = doctor(*RTX_3080, "--markdown", json=False).out.partition("### Way out")[2]
    assert "It has been solved." in section
    assert "app==1.0 base==1.0" in section
