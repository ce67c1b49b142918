"""Environment markers and wildcards mean what they mean to pip, for frameworks and add-ons too."""

from pathlib import Path

import pytest

from tests.conftest import RTX_3080, pick, version_in

BY_PYTHON = ("torch==2.0.1; python_version<'3.10'", "torch==2.6.0; python_version>='3.10'")


@pytest.fixture(params=["arguments", "file"])
def locked(request, solved):
    """Solves specs from the command line, or as the lines of a requirements file."""

    def solve(specs, *flags):
        if request.param == "file":
            Path("requirements.txt").write_text("\n".join(specs))
            specs = ("--from", "requirements.txt")
        return solved(*specs, *RTX_3080, *flags)

    return solve


@pytest.mark.parametrize(
    ("specs", "flags", "expected"),
    [
        (BY_PYTHON[:1], ("--python", "3.9"), ("2.0.1", "3.9")),
        (BY_PYTHON[:1], ("--python", "3.13"), ("2.10.0", "3.13")),
        (BY_PYTHON[:1], (), ("2.0.1", "3.9")),
        (BY_PYTHON, (), ("2.6.0", "3.13")),
        (BY_PYTHON, ("--python", "3.9"), ("2.0.1", "3.9")),
        (BY_PYTHON, ("--cuda", "11.7"), ("2.0.1", "3.9")),
        (["torch==2.6.0; python_version>='3.10' and python_version<'3.12'"], (), ("2.6.0", "3.11")),
        (["torch==2.1.0+cpu; platform_machine=='aarch64'", "torch==2.6.0; os_name=='posix'"], (), ("2.6.0", "3.13")),
        (["torch==2.0.1+cu117; sys_platform=='win32'", "torch==2.6.0+cu124; os_name!='nt'"], (), ("2.6.0", "3.13")),
        (["torchvision==0.15.2; python_version<'3.10'"], ("--python", "3.13"), ("2.10.0", "3.13")),
    ],
)
def test_a_frameworks_marker_is_held_against_the_python_of_the_lock(locked, specs, flags, expected):
    lock = locked(specs, *flags)
    assert (pick(lock)[0], str(lock.python)) == expected


@pytest.mark.parametrize("name", ["flash-attn", "apex", "xformers", "transformers", "tensorflow"])
@pytest.mark.parametrize("marker", ["sys_platform=='win32'", "python_version<'3.10'"])
def test_what_a_marker_rules_out_is_not_locked(locked, name, marker):
    lock = locked(["torch", f"{name}; {marker}"], "--python", "3.13")
    assert (pick(lock)[0], lock.source_builds, lock.find(name, "nvidia-apex")) == ("2.10.0", (), None)


def test_an_addon_gets_a_python_for_which_its_marker_holds(locked):
    lock = locked(["torch==2.6.0", "torch-scatter; python_version<'3.12'"])
    assert (str(lock.python), lock.source_builds[0].name) == ("3.11", "torch-scatter")


def test_an_addon_that_is_ruled_out_brings_no_torch(locked):
    lock = locked(["tensorflow", "flash-attn; sys_platform=='win32'"])
    assert [build.framework for build in lock.builds] == ["tensorflow"]


def test_the_lock_keeps_the_markers_and_the_user_is_told_what_they_rule_out(gpuenv, solved):
    specs = (*BY_PYTHON, "flash-attn; sys_platform=='win32'")
    assert "flash-attn is asked for only where" in gpuenv("solve", *specs, *RTX_3080).err
    lock = solved()
    assert (len(lock.request.specs), lock.request.python, pick(lock)[0]) == (3, None, "2.6.0")


def test_a_marker_beside_a_project_overrules_it_only_where_it_holds(solved):
    Path("requirements.txt").write_text("torch==2.6.0")
    beside = ("--from", "requirements.txt", BY_PYTHON[0], *RTX_3080)
    assert pick(solved(*beside, "--python", "3.13"))[0] == "2.6.0"
    assert pick(solved(*beside, "--python", "3.9"))[0] == "2.0.1"


@pytest.mark.parametrize(
    ("wildcard", "torch", "vision"),
    [("0.*", "2.10.0", "0.25.0"), ("0.21.*", "2.6.0", "0.21.0"), ("0.2.*", "2.10.0", "0.2.0")],
)
def test_a_companions_wildcard_is_a_range(locked, wildcard, torch, vision):
    lock = locked(["torch", f"torchvision=={wildcard}"])
    assert (pick(lock)[0], version_in(lock, "torchvision")) == (torch, vision)


def test_a_wildcard_for_torchaudio_does_not_mean_its_first_release(locked, growing):
    for audio, torch in {"2.0.2": "2.0.1", "2.10.0": "2.10.0"}.items():
        growing.wheel("torchaudio", audio, [f"torch=={torch}"])
    assert pick(locked(["torch", "torchaudio==2.*"]))[0] == "2.10.0"
