"""What a project does not pin is of the day of its last change."""

import os
import subprocess
from datetime import date, datetime
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from gpuenv.project.last_change import last_change
from tests.conftest import RTX_3080, pick, version_in

FROM = ("--from", "repo", *RTX_3080)


def commit(day, files, folder=Path("repo")):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", day]):
        subprocess.run([*git, *arguments], check=True, env=os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"})


@pytest.fixture
def releases(gpuenv, growing):
    for version, day in {"1": "2021-01-01", "2": "2023-08-01", "3": "2025-01-01", "4": "2026-06-01"}.items():
        for name in ("kit", "part"):
            growing.wheel(name, version, day=day)
    return growing


def versions(lock):
    return pick(lock)[0], version_in(lock, "kit"), version_in(lock, "part")


def test_a_living_project_is_not_held_to_the_time_of_its_torch(solved, releases):
    commit("2026-07-01", {"requirements.txt": "torch==2.0.1\nkit\npart"})
    assert versions(solved(*FROM)) == ("2.0.1", "4", "4")


def test_an_old_project_gets_the_releases_of_its_own_time_and_is_told_of_later_ones(gpuenv, releases):
    commit("2023-11-01", {"requirements.txt": "torch\nkit\npart==1"})
    result = gpuenv("solve", *FROM, "--json")
    assert (versions(read_lock(".")), result.json["exclude_newer"]) == (("2.1.0", "2", "1"), "2023-11-01")
    assert "later releases came after 2023-11-01" in result.json["why_not_newer"]
    assert "kit 2 (4 is out). --upgrade" in result.err
    assert "part" not in result.err


def test_upgrade_lifts_the_date_and_a_later_solve_keeps_what_it_took(gpuenv, solved, releases):
    commit("2023-11-01", {"requirements.txt": "torch\nkit\npart"})
    assert versions(solved(*FROM)) == ("2.1.0", "2", "2")
    assert versions(solved("--upgrade", "kit")) == ("2.1.0", "4", "2")
    assert versions(solved()) == ("2.1.0", "4", "2")
    assert versions(solved("--upgrade", "torch")) == ("2.10.0", "4", "2")
    assert "is out" not in gpuenv("solve", "--upgrade").err
    assert versions(read_lock(".")) == versions(solved()) == ("2.10.0", "4", "4")


def test_a_date_that_the_user_gives_outlasts_upgrade(solved, releases):
    commit("2026-07-01", {"requirements.txt": "torch==2.0.1\nkit\npart"})
    assert versions(solved(*FROM, "--exclude-newer", "2022-01-01", "--upgrade")) == ("2.0.1", "1", "1")


def test_what_a_later_pin_needs_may_be_as_late(solved, releases):
    releases.wheel("late", "1", ["part>=3"], day="2025-02-01")
    commit("2023-11-01", {"requirements.txt": "torch\nkit\nlate==1"})
    assert versions(solved(*FROM)) == ("2.1.0", "2", "3")


def test_asking_for_a_later_release_takes_no_other_package_back(solved, releases):
    releases.wheel("coach", "0.1", ["kit"], day="2020-01-01")
    releases.wheel("coach", "1.0", ["kit<3"], day="2023-09-01")
    releases.wheel("coach", "2.0", ["kit>=3"], day="2025-02-01")
    commit("2023-11-01", {"requirements.txt": "torch\ncoach\nkit\npart"})
    lock = solved(*FROM, "kit>=3")
    assert (version_in(lock, "coach"), versions(lock)) == ("2.0", ("2.1.0", "3", "2"))


def test_an_open_python_is_one_that_had_been_out_for_a_year(solved, releases):
    commit("2025-03-01", {"requirements.txt": "torch==2.6.0"})
    assert str(solved(*FROM).python) == "3.12"
    assert str(solved("--upgrade").python) == "3.13"


def test_specs_alone_have_no_date(solved, releases):
    assert versions(solved("torch==2.0.1", "kit", "part", "--relax", *RTX_3080)) == ("2.0.1", "4", "4")


def test_a_source_build_is_of_the_projects_time_or_of_a_later_torchs(gpuenv, solved, growing):
    growing.days["torch-scatter", "2.1.2.tar.gz"] = "2025-02-01"
    commit("2023-11-01", {"requirements.txt": "torch-scatter"})
    assert "torch-scatter 2.0.9 (2.1.2 is out)" in gpuenv("solve", *FROM).err
    assert solved("--upgrade", "torch-scatter").source_builds[0].version == "2.1.2"
    assert solved(*FROM, "torch==2.6.0", "-o", ".", "--force").source_builds[0].version == "2.1.2"


def test_an_index_without_dates_is_said_to_have_none(gpuenv):
    commit("2023-11-01", {"requirements.txt": "torch==2.0.1"})
    assert "The index gives no dates" in gpuenv("solve", *FROM).err


def test_only_commits_to_code_and_requirements_count(tmp_path):
    files = [tmp_path / "docker" / "Dockerfile"]
    commit("2020-01-01", {"docker/Dockerfile": "", "other/requirements.txt": ""}, tmp_path)
    commit("2021-01-01", {"models/net.py": ""}, tmp_path)
    commit("2024-01-01", {"README.md": "", ".github/workflows/ci.yml": ""}, tmp_path)
    files[0].write_text("edited by who revives it")
    assert last_change([tmp_path], files) == last_change(files, files) == date(2021, 1, 1)
    assert last_change([tmp_path / "other"], [tmp_path / "other" / "requirements.txt"]) == date(2020, 1, 1)
    commit("2025-01-01", {}, tmp_path)
    assert last_change([tmp_path], files) == date(2025, 1, 1)


def test_without_a_history_the_files_own_dates_count(tmp_path):
    files = [tmp_path / "requirements.txt", tmp_path / "train.py"]
    for path, year in zip(files, (2020, 2021), strict=True):
        path.touch()
        os.utime(path, (datetime(year, 6, 1, 12).timestamp(),) * 2)
    assert last_change([tmp_path], files[:1]) == date(2021, 6, 1)
    for path in files:
        os.utime(path, (1, 1))
    assert last_change([tmp_path], files[:1]) is None


def test_a_dated_project_solves_the_same_when_uvs_answers_are_remembered(solved, releases):
    commit("2024-01-01", {"requirements.txt": "torch==2.0.1\nkit\npart"})
    first = solved(*FROM)
    for name in ("conda-lock.yml", "environment.yml"):
        Path(name).unlink()
    assert (solved(*FROM).packages, versions(first)) == (first.packages, ("2.0.1", "2", "2"))


def test_a_later_edit_of_the_readme_does_not_move_the_date(solved, releases):
    commit("2023-11-01", {"train.py": ""})
    commit("2026-07-01", {"README.md": "# Install\n`pip install torch kit part`"})
    assert versions(solved(*FROM)) == ("2.1.0", "2", "2")


def test_the_date_holds_for_nvidias_wheels_that_are_no_part_of_cuda(solved, growing):
    names = ("nvidia-kernel-language", "nvidia-cuda-tool")
    for name in names:
        growing.wheel(name, "1.0", day="2021-01-01")
        growing.wheel(name, "1.1", day="2025-01-01")
    growing.wheel("kernels", "1.0", list(names), day="2021-01-01")
    commit("2023-11-01", {"requirements.txt": "torch\nkernels"})
    lock = solved(*FROM)
    assert [version_in(lock, name) for name in names] == ["1.0", "1.1"]
