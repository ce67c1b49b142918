"""What was asked for outlives other flags, merges, damage to the lock and edits of environment.yml."""

import re
import subprocess
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from gpuenv.model.codec import to_json
from tests.conftest import RTX_3080, version_in
from tests.support.servers.world import IN_TREE

LOCK, ENVIRONMENT = Path("conda-lock.yml"), Path("environment.yml")


def asked(lock):
    """The request and the machines, in one flat table."""
    (target,) = lock.targets
    return to_json(lock.request) | to_json(target)


def both_files():
    return LOCK.read_bytes(), ENVIRONMENT.read_bytes()


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        (("--gpu", "A10"), {"name": "A10"}),
        (("--driver", "570"), {"driver": "570"}),
        (("--wsl",), {"wsl": True}),
        (("--glibc", "2.34"), {"glibc": "2.34"}),
        (("--platform", "linux-64"), {}),
        (("--upgrade", "--python", "3.11"), {"python": "3.11"}),
        (("--cuda", "12.4"), {"cuda": "12.4"}),
        (("--source", "auto"), {"source": "auto"}),
        (("--upgrade", "six", "--strict-driver"), {"strict_driver": True}),
        (("--exclude-newer", "2030-01-01"), {"exclude_newer": "2030-01-01"}),
        (("--channel", "conda-forge"), {}),
        (("--relax",), {}),
        (
            ("--build", "torch-scatter"),
            {"build": ["torch-scatter"], "specs": ["torch", "six", "pillow", "torch-scatter", "conda:ffmpeg"]},
        ),
    ],
)
def test_a_flag_changes_what_it_names_and_the_rest_comes_from_the_lock(solved, flags, change):
    options = ("--python", ">=3.10", "--cuda", "12", "--source", "pip", "--allow-ptx-jit", "--glibc", "2.31")
    before = asked(solved("torch", "six", "pillow", "conda:ffmpeg", *options, *RTX_3080))
    assert asked(solved(*flags)) == before | change


def test_a_flag_keeps_a_locks_project(solved):
    Path("requirements.txt").write_text("torch==1.4.0\nsix\n")
    solved("--from", ".", "low", "--relax", *RTX_3080)
    lock = solved("--upgrade", "six", "--exclude-newer", "2030-01-01")
    assert (lock.brief.paths, lock.brief.relax, lock.brief.given.specs) == ((Path(),), True, ["low"])
    assert lock.find("six")


def test_another_card_keeps_the_driver_only_if_that_can_drive_it(solved, machine):
    solved("six", "--gpu", "RTX 3080", "--driver", "470", "--glibc", "2.31")
    assert str(solved("--gpu", "A100").targets[0].driver) == "470"
    assert solved("--gpu", "H100").targets[0].driver is None
    machine.nvml(driver="535.183.01")
    here = solved("--gpu", "auto")
    assert (str(here.targets[0].driver), str(here.targets[0].glibc), bool(here.find("six"))) == (
        "535.183.01",
        "2.28",
        True,
    )


def test_new_specs_keep_the_locks_machines_and_say_what_they_drop(gpuenv, solved, machine):
    targets = solved("six", "low", "--python", "3.11", "--gpu", "T4", *RTX_3080).targets
    machine.nvml("580.95.05", "NVIDIA H100 PCIe:9.0")
    result = gpuenv("solve", "low<2", "pillow")
    assert "no longer asked for: six --python 3.11." in result.err
    assert (read_lock(".").targets, read_lock(".").request.specs) == (targets, ["low<2", "pillow"])


def git(*arguments):
    return subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *arguments], capture_output=True)


@pytest.fixture
def merge(solved):
    """Makes two branches that each solve a request, and merges them."""

    def merge(ours, theirs, style="merge"):
        git("init", "-b", "ours")
        for checkout, request in (((), ("low", *RTX_3080)), (("-b", "theirs"), theirs), (("ours",), ours)):
            git("checkout", *checkout)
            solved(*request)
            git("add", ".")
            git("commit", "-m", "Solve")
        assert git("-c", f"merge.conflictStyle={style}", "merge", "theirs").returncode == 1

    return merge


@pytest.mark.parametrize(("style", "flags"), [("merge", ()), ("diff3", ("--force",))])
def test_a_merge_conflict_gives_the_requests_of_both_sides(gpuenv, solved, merge, growing, style, flags):
    merge(("low", "six", *RTX_3080), ("low", "pillow", "--python", "3.13", "--gpu", "T4", "--driver", "550.120"), style)
    for name in ("low", "six", "pillow"):
        growing.wheel(name, "99.0")
    assert "`gpuenv solve` joins" in gpuenv("check").err
    lock = solved(*flags)
    assert (lock.request.specs, lock.request.python) == (["low", "six", "pillow"], "3.13")
    assert [target.capability.sm for target in lock.targets] == ["sm_75", "sm_86"]
    assert "99.0" not in [package.version for package in lock.packages]
    assert gpuenv("check", *RTX_3080).code == 0


def test_sides_that_contradict_each_other_need_a_flag(gpuenv, solved, merge):
    merge(("six", "--python", "3.11"), ("pillow", "--python", "3.12"))
    before = both_files()
    result = gpuenv("solve", "--force")
    assert (result.code, "--python 3.11" in result.err, "--python 3.12" in result.err) == (2, True, True)
    assert both_files() == before
    assert solved("--python", "3.12").request.specs == ["six", "pillow"]


def test_a_conflict_whose_markers_were_deleted_gives_both_sides_too(solved, merge):
    merge(("six", *RTX_3080), ("pillow", *RTX_3080))
    for path in (LOCK, ENVIRONMENT):
        path.write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", path.read_text()))
    assert solved("--force").request.specs == ["six", "pillow"]


def test_a_merge_of_two_projects_locks_reads_the_project_again(solved, merge):
    Path("requirements.txt").write_text("torch\nlow\n")
    merge(("--from", ".", "six"), ("--from", ".", "pillow"))
    lock = solved()
    assert (lock.brief.paths, lock.brief.given.specs, bool(lock.find("low"))) == ((Path(),), ["six", "pillow"], True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: text.rindex("- name:")],
        lambda text: text[: text.index("gpuenv_platforms")],
        lambda text: text.replace("package:\n", "package: [\n"),
        lambda text: text.replace('", "', '",\n      "').replace("\n", "\r").replace("sha256", "sha"),
    ],
)
def test_a_damaged_lock_is_made_anew_from_its_own_request(gpuenv, solved, damage):
    before = asked(solved("six", "pillow", "--python", "3.11", *RTX_3080))
    LOCK.write_text(damage(LOCK.read_text()))
    refused = gpuenv("solve")
    assert (refused.code, "--force" in refused.err) == (2, True)
    assert asked(solved("--force")) == before


def test_a_damaged_lock_keeps_the_users_own_extension(solved):
    Path("ops").mkdir()
    Path("ops/pyproject.toml").write_text(IN_TREE)
    folders = solved("--build", "./ops", *RTX_3080).request.folders
    LOCK.write_text(LOCK.read_text().partition("package:")[0])
    assert solved("--force").request.folders == folders != {}


@pytest.mark.parametrize("damage", [lambda text: "", lambda text: text.replace('"specs": [', '"specs": ')])
def test_a_request_that_is_beyond_recovery_is_asked_for(gpuenv, solved, damage):
    solved("six", *RTX_3080)
    LOCK.write_text(damage(LOCK.read_text()))
    result = gpuenv("solve", *RTX_3080, "--force")
    assert (result.code, "Name the packages" in result.err) == (2, True)
    assert solved("six", *RTX_3080, "--force").find("six")


def edit(old, new):
    assert old in ENVIRONMENT.read_text()
    ENVIRONMENT.write_text(ENVIRONMENT.read_text().replace(old, new), newline="\r\n")


@pytest.mark.parametrize("flags", [(), ("--force",), ("torch", "low")])
@pytest.mark.parametrize(
    ("old", "new", "spec"),
    [
        ("- pip:\n", "- pip:\n  - six\n", "six"),
        ("- pip:\n", "- ffmpeg\n- pip:\n", "conda:ffmpeg"),
        ("low==2.0", "low==1.0", "low==1.0"),
    ],
)
def test_a_line_added_to_environment_yml_is_noticed_and_taken_in(gpuenv, solved, flags, old, new, spec):
    solved("low", *RTX_3080)
    edit(old, new)
    checked = gpuenv("check", *RTX_3080, "--json")
    assert (checked.code, spec.removeprefix("conda:") in " ".join(checked.json["stale"])) == (1, True)
    assert (gpuenv("install").code, Path(".gpuenv").exists()) == (1, False)
    assert spec in solved(*flags).request.specs
    assert gpuenv("check", *RTX_3080).code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("variables:\n", "variables:\n  OMP_NUM_THREADS: '4'\n", "OMP_NUM_THREADS"),
        ("- pip:\n", "- pip:\n  - -e .\n", "-e ."),
        ("  - low==2.0\n", "", "low==2.0"),
        ("channels:\n", "channels:\n- bioconda\n", "--channel bioconda"),
        ("name: gpuenv\n", "name: gpuenv  # ours\n", "# ours"),
        ("name: gpuenv\n", "name: ours\n", "ours under name"),
    ],
)
def test_an_edit_that_no_request_can_hold_stops_the_solve_by_name(gpuenv, solved, old, new, words):
    solved("low", *RTX_3080)
    edit(old, new)
    assert gpuenv("check", *RTX_3080).code == (0 if "ours" in new else 1)
    ENVIRONMENT.write_text(ENVIRONMENT.read_text().replace("- pip:\n", "- pip:\n  - six\n"))
    before = both_files()
    result = gpuenv("solve")
    assert (result.code, words in result.err, both_files()) == (2, True, before)
    assert solved("--force").request.specs == ["low", "six"]


def test_a_line_added_on_one_branch_outlives_the_merge(solved, merge):
    merge(("six", *RTX_3080), ("pillow", *RTX_3080))
    edit("- pip:\n", "- pip:\n  - low==1.0\n")
    assert version_in(solved(), "low") == "1.0"


def test_an_environment_yml_of_another_solve_is_noticed(gpuenv, solved):
    solved("six", *RTX_3080)
    other = ENVIRONMENT.read_bytes()
    solved("low", *RTX_3080)
    ENVIRONMENT.write_bytes(other)
    result = gpuenv("check", *RTX_3080)
    assert (result.code, "six==1.16.0" in result.out) == (1, True)


@pytest.mark.parametrize(("encoding", "head"), [("utf-16", ""), ("utf-8-sig", "\n" * 300)])
def test_an_edit_is_found_however_the_file_was_saved(gpuenv, solved, encoding, head):
    solved(*RTX_3080)
    ENVIRONMENT.write_text(head + ENVIRONMENT.read_text().replace("- pip:\n", "- pip:\n  - six\n"), encoding=encoding)
    assert gpuenv("check", *RTX_3080).code == 1
    assert solved().find("six")


def test_a_refusal_says_that_environment_yml_asked_for_the_package(gpuenv, solved):
    solved(*RTX_3080)
    edit("- pip:\n", "- pip:\n  - no-such-package\n")
    result = gpuenv("solve")
    assert (result.code, "environment.yml" in result.err, "no-such-package" in result.err) == (1, True, True)


def test_force_spares_an_environment_yml_that_the_locks_project_has_gained(gpuenv, solved):
    Path("requirements.txt").write_text("torch\n")
    solved("--from", ".", *RTX_3080)
    ENVIRONMENT.write_text("dependencies: [six]\n")
    assert (gpuenv("solve", "--force").code, ENVIRONMENT.read_text()) == (2, "dependencies: [six]\n")


@pytest.mark.parametrize(
    ("words", "specs", "moved"),
    [
        (("low", "six"), ["low", "six", "pillow"], {"low", "six"}),
        (("low>=3",), ["low>=3", "six", "pillow"], {"low"}),
        (("low>=3", "SIX"), ["low>=3", "six", "pillow"], {"low", "six"}),
        (("six", "conda:ffmpeg"), ["low", "six", "pillow", "conda:ffmpeg"], {"six"}),
        (("six", "ninja"), ["low", "six", "pillow"], {"six"}),
    ],
)
def test_all_that_follows_upgrade_is_upgraded_as_in_pip_and_the_rest_stays(solved, growing, words, specs, moved):
    solved("low", "six", "pillow", "--python", "3.11", *RTX_3080)
    for name in ("low", "six", "pillow"):
        growing.wheel(name, "99.0")
    lock = solved("--upgrade", *words)
    assert (lock.request.specs, lock.request.python) == (specs, "3.11")
    assert {package.name for package in lock.packages if package.version == "99.0"} == moved


@pytest.mark.parametrize("names", [["six"], ["six", "low"]])
def test_without_a_lock_what_follows_upgrade_is_asked_for(solved, names):
    assert solved("--upgrade", *names, *RTX_3080).request.specs == list(names)


def test_specs_before_upgrade_still_state_a_new_request(solved):
    solved("low", "six", *RTX_3080)
    assert solved("pillow", "--upgrade", "low").request.specs == ["pillow"]


def test_an_environment_yml_whose_lock_is_gone_is_not_replaced_by_torch_alone(gpuenv, solved):
    solved("six", *RTX_3080)
    before = ENVIRONMENT.read_bytes()
    LOCK.unlink()
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, "name the packages" in result.err, ENVIRONMENT.read_bytes()) == (2, True, before)
    assert solved("six", *RTX_3080).find("six")


@pytest.mark.parametrize("line", ["- pip:\n  - no-such-package\n", "- pip:\n  - six==77\n", "- python=3.6\n- pip:\n"])
def test_the_commands_that_are_offered_for_an_edit_that_cannot_be_solved_work(gpuenv, solved, line):
    solved("torch>=2.6", *RTX_3080)
    edit("- pip:\n", line)
    before = both_files()
    offers = [offer["args"] for offer in gpuenv("solve", "--json").json["alternatives"] if offer["solved"]]
    assert offers
    for arguments in offers:
        LOCK.write_bytes(before[0])
        ENVIRONMENT.write_bytes(before[1])
        assert gpuenv("solve", *arguments).code == 0


def test_an_added_line_may_name_conda_forge(solved):
    solved(*RTX_3080)
    edit("- pip:\n", "- conda-forge::ffmpeg\n- pip:\n")
    assert solved().request.specs == ["torch", "conda:ffmpeg"]
