"""What a project leaves open suits what it pins, whatever the project's own date."""

import shutil
from pathlib import Path

import pytest

from tests.conftest import RTX_3080, version_in
from tests.request.test_project_dates import commit
from tests.support.servers.packages import Index
from tests.support.servers.world import tag

RELAX = ("--relax", *RTX_3080)


@pytest.fixture
def history(gpuenv, growing):
    """protobuf breaks old code at 3.21 and at 5.26, as data/breaking.toml knows. Of `part` it knows nothing."""
    shutil.rmtree(growing.folder / "simple" / "protobuf")
    releases = {
        "protobuf": {"3.11": "2019-11-01", "3.20.3": "2022-09-01", "4.21": "2022-05-25", "5.26": "2024-03-13"},
        "part": {"1.0": "2019-01-01", "1.9": "2021-01-01", "2.0": "2022-01-01"},
        "certifi": {"2019.1": "2019-01-01", "2026.1": "2026-01-01"},
    }
    for name, days in releases.items():
        for version, day in days.items():
            growing.wheel(name, version, day=day)
    growing.wheel("logger", "1.0", list(releases), day="2020-01-01")
    return growing


def versions(lock, names="protobuf part certifi"):
    return " ".join(version_in(lock, name) for name in names.split())


def test_what_an_old_pin_needs_stays_below_the_releases_that_break_it(solved, history):
    assert versions(solved("logger==1.0", *RELAX)) == "3.20.3 1.9 2026.1"
    assert versions(solved("logger<2", *RELAX, "--upgrade"), "protobuf") == "3.20.3"


def test_without_a_pin_or_a_project_nothing_is_held(solved, history):
    assert versions(solved("logger", *RELAX)) == "5.26 2.0 2026.1"
    assert versions(solved("logger==1.0", *RTX_3080, "--upgrade")) == "5.26 2.0 2026.1"


def test_a_late_date_does_not_lift_it_but_counts_for_what_the_project_names(solved, history):
    commit("2026-07-01", {"requirements.txt": "torch\nlogger==1.0\nprotobuf\npart"})
    assert versions(solved("--from", "repo", *RTX_3080)) == "3.20.3 2.0 2026.1"


def test_it_gives_way_to_other_pins_one_break_at_a_time(solved, history):
    history.wheel("modern", "1.0", ["protobuf>=4", "part"], day="2025-01-01")
    assert versions(solved("logger==1.0", "modern==1.0", *RELAX)) == "4.21 2.0 2026.1"


def test_a_named_package_falls_back_for_it_but_not_by_years(solved, history):
    history.wheel("viewer", "1.0", ["protobuf"], day="2021-01-01")
    history.wheel("viewer", "2.0", ["protobuf>=4"], day="2023-01-01")
    assert versions(solved("logger==1.0", "viewer", *RELAX), "protobuf viewer") == "3.20.3 1.0"
    commit("2026-07-01", {"requirements.txt": "torch\nlogger==1.0\nviewer"})
    assert versions(solved("--from", "repo", *RTX_3080, "--upgrade", "viewer"), "protobuf viewer") == "4.21 2.0"
    for name in ("conda-lock.yml", "environment.yml"):
        Path(name).unlink()
    assert versions(solved("--from", "repo", *RTX_3080), "protobuf viewer") == "4.21 2.0"


def test_a_wheel_that_brings_its_library_is_not_given_up_for_one_that_does_not(solved, history):
    history.wheel("part", "3.0", tag="py3-none-manylinux1_x86_64", day="2023-01-01")
    assert versions(solved("logger==1.0", *RELAX), "part") == "3.0"


def test_the_summary_says_why_and_upgrade_lifts_it_for_good(gpuenv, solved, history):
    said = gpuenv("solve", "logger==1.0", "protobuf", "part", *RELAX).out
    assert "protobuf 3.20.3 (5.26 is out): logger 1.0 is older than protobuf 3.21, which rejects" in said
    assert "part 1.9 (2.0 is out): logger 1.0 needs it" in said
    first = Path("conda-lock.yml").read_text()
    assert (gpuenv("solve").code, Path("conda-lock.yml").read_text()) == (0, first)
    assert versions(solved("--upgrade")) == "3.20.3 2.0 2026.1"
    assert versions(solved("--upgrade", "protobuf")) == versions(solved()) == "5.26 2.0 2026.1"


def test_condas_setuptools_keeps_pkg_resources_for_a_pin_that_does_not_declare_it(solved, history):
    history.days["setuptools", "84.0.0"] = "2026-06-01"
    assert version_in(solved("logger==1.0", *RELAX), "setuptools") == "81.0.0"


def test_what_condas_torch_needs_is_held_too(solved, growing):
    growing.days["numpy", "2.2.0"] = "2024-12-08"
    growing.wheel("torch", "2.5.1", tag=tag("3.7"), day="2024-10-29")
    lock = solved("torch==2.5.1", "--source", "conda", *RELAX)
    assert (lock.find("numpy").manager, version_in(lock, "numpy")) == ("conda", "1.26.4")


def test_numpy_counts_where_only_distutils_field_names_it(solved, growing):
    growing.days |= {("numpy", "1.26.4"): "2024-02-05", ("numpy", "2.2.0"): "2024-12-08"}
    info = "Metadata-Version: 1.1\nName: turns\nVersion: 0.3\nRequires: numpy (>=1.5.1)\n"
    Index(growing.folder / "simple").add_sdist("turns", "0.3", {"PKG-INFO": info, "setup.py": "import setuptools"})
    assert version_in(solved("turns==0.3", *RELAX), "numpy") == "1.19.5"


def test_an_open_python_goes_back_to_one_that_has_a_release_before_the_break(solved, growing):
    growing.wheel("pydantic", "1.10", tag=tag("3.11"), day="2022-09-01")
    growing.wheel("pydantic", "2.0", day="2023-06-30")
    growing.wheel("webui", "3.0", ["pydantic"], day="2022-10-01")
    lock = solved("webui==3.0", *RELAX)
    assert (str(lock.python), version_in(lock, "pydantic")) == ("3.11", "1.10")
    assert version_in(solved("--python", "3.13"), "pydantic") == "2.0"


def test_of_nvidias_wheels_only_cudas_own_parts_are_spared(solved, history):
    names = ("nvidia-kernel-language", "nvidia-cuda-tool")
    for name in names:
        history.wheel(name, "1.0", day="2019-01-01")
        history.wheel(name, "2.0", day="2022-01-01")
    history.wheel("kernels", "1.0", list(names), day="2020-01-01")
    assert versions(solved("kernels==1.0", *RELAX), " ".join(names)) == "1.0 2.0"
