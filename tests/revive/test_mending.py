"""What `gpuenv revive` does when an import fails."""

from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from gpuenv.revive.mending import MOST_TRIES
from gpuenv.tables import rows
from tests.conftest import version_in
from tests.revive.conftest import repository
from tests.support.installing import python
from tests.support.servers.packages import Index
from tests.support.servers.world import IN_TREE


def steps_of(result):
    return [([fix["spec"] for fix in step["fixes"]], step["kept"]) for step in result.json["steps"]]


def test_a_package_that_another_imports_without_requiring_it_is_added_and_stays(revive, growing, gpuenv):
    growing.wheel("timm", "1.0", files={"timm/__init__.py": "import omegaconf"})
    growing.wheel("omegaconf", "6.0", files={"omegaconf.py": ""})
    repository({"train.py": "import timm\n"})
    result = revive()
    assert result.code == 0, result.out + result.err
    assert "Trying omegaconf, as import timm raised ModuleNotFoundError: No module " in result.err
    assert "That mends timm.\n" in result.err
    assert steps_of(revive("--json")) == []
    assert gpuenv("solve", "-o", "repo").code == 0
    assert read_lock("repo").find("omegaconf")


def test_a_missing_module_that_no_table_knows_is_not_installed(revive, growing):
    growing.wheel("timm", "1.0", files={"timm/__init__.py": "import low"})
    repository({"train.py": "import timm\n"})
    result = revive("--json")
    assert (result.code, steps_of(result), read_lock("repo").find("low")) == (1, [], None)


def test_a_package_whose_files_do_not_bear_out_the_table_is_not_installed(revive, growing):
    name = next(row["package"] for row in rows("modules") if not row["release"] and row["package"] == row["modules"])
    growing.wheel(name, "1.0", files={"something_else.py": ""})
    growing.wheel("timm", "1.0", files={"timm/__init__.py": f"import {name}"})
    repository({"train.py": "import timm\n"})
    assert steps_of(revive("--json")) == []


def test_a_cause_that_explain_knows_gets_its_bound_and_then_the_next_failure_its_own(revive, growing):
    growing.wheel("numpy", "1.26.5", files={"numpy/__init__.py": "float_ = float"})
    growing.wheel("numpy", "2.3.0", files={"numpy/__init__.py": ""})
    growing.wheel("omegaconf", "6.0", files={"omegaconf.py": ""})
    growing.wheel("timm", "1.0", ["numpy"], files={"timm/__init__.py": "import numpy; numpy.float_; import omegaconf"})
    repository({"train.py": "import timm\n"})
    result = revive("--json")
    assert (result.code, steps_of(result)) == (0, [(["numpy<2"], True), (["omegaconf"], True)])


def test_a_package_that_lacks_a_name_goes_back_to_the_time_of_the_package_that_wants_it(revive, growing):
    growing.wheel("tqdm", "1.0", day="2020-01-01", files={"tqdm/__init__.py": "old = 1"})
    growing.wheel("tqdm", "2.0", day="2024-01-01", files={"tqdm/__init__.py": ""})
    growing.wheel("timm", "1.0", ["tqdm"], day="2020-06-01", files={"timm/__init__.py": "from tqdm import old"})
    repository({"train.py": "import timm\n"})
    result = revive("--json")
    assert (result.code, steps_of(result)) == (0, [(["tqdm<=1.0"], True)])


def test_a_pin_of_the_project_stays_and_the_other_package_moves(revive, growing):
    growing.wheel("tqdm", "1.0", day="2020-01-01", files={"tqdm/__init__.py": ""})
    growing.wheel("tqdm", "2.0", day="2024-01-01", files={"tqdm/__init__.py": "new = 1"})
    growing.wheel("timm", "1.0", ["tqdm"], day="2019-06-01", files={"timm/__init__.py": "import tqdm"})
    growing.wheel("timm", "2.0", ["tqdm"], day="2024-06-01", files={"timm/__init__.py": "from tqdm import new"})
    repository({"train.py": "import timm\n", "requirements.txt": "tqdm==1.0\ntimm\n"})
    assert revive().code == 0
    assert [version_in(read_lock("repo"), name) for name in ("tqdm", "timm")] == ["1.0", "1.0"]


def test_fixes_that_do_not_help_are_taken_back_and_the_tries_end(revive, growing):
    for year in range(2016, 2026):
        growing.wheel("tqdm", str(year), day=f"{year}-01-01", files={"tqdm/__init__.py": f"year = {year}"})
    repository({"train.py": "from tqdm import never\n"})
    result = revive("--json")
    assert result.code == 1
    assert 1 < len(steps_of(result)) <= MOST_TRIES
    assert not any(kept for _, kept in steps_of(result))
    assert (version_in(read_lock("repo"), "tqdm"), read_lock("repo").brief.fixes) == ("2025", ())
    assert python("import tqdm; print(tqdm.year)", Path("repo/.gpuenv/env")) == "2025"


def test_a_fix_that_breaks_another_import_is_taken_back(revive, growing):
    growing.wheel("tqdm", "1.0", day="2020-01-01", files={"tqdm/__init__.py": "old = 1"})
    growing.wheel("tqdm", "2.0", day="2024-01-01", files={"tqdm/__init__.py": "new = 1"})
    growing.wheel("timm", "1.0", ["tqdm"], day="2020-06-01", files={"timm/__init__.py": "from tqdm import old"})
    repository({"train.py": "import timm\nfrom tqdm import new\n"})
    result = revive()
    assert (result.code, version_in(read_lock("repo"), "tqdm")) == (1, "2.0")
    assert "That breaks tqdm, so it is taken back." in result.err


def test_a_source_that_does_not_build_is_left_out_if_only_an_import_brought_it(revive, growing):
    metadata = "Metadata-Version: 2.2\nName: brittle\nVersion: 1.0\n"
    source = {"PKG-INFO": metadata, "pyproject.toml": IN_TREE, "backend.py": "raise SystemExit('no compiler')"}
    Index(growing.folder / "simple").add_sdist("brittle", "1.0", source)
    growing.wheel("timm", "1.0", ["brittle"])
    repository({"train.py": "import six\ndef convert():\n    import timm\n"})
    result = revive()
    assert (result.code, "brittle does not build, so timm is left out." in result.err) == (0, True), result.err
    assert (read_lock("repo").find("timm"), bool(read_lock("repo").find("six"))) == (None, True)
    repository({"requirements.txt": "timm\n"})
    assert revive().code == 4


def test_a_package_that_was_dragged_far_back_comes_forward_to_the_projects_time(revive, growing):
    growing.wheel("tqdm", "1.0", day="2016-01-01", files={"tqdm/__init__.py": "raise TypeError('too old')"})
    growing.wheel("tqdm", "2.0", ["six<1.17"], day="2022-01-01")
    growing.wheel("six", "1.17.0", day="2021-01-01")
    growing.wheel("timm", "1.0", ["six", "tqdm"], day="2022-06-01", files={"timm/__init__.py": "import tqdm"})
    repository({"train.py": "import timm\n", "requirements.txt": "six\ntimm\n"})
    result = revive("--json")
    assert (result.code, steps_of(result)) == (0, [(["tqdm>=2.0"], True)])


def test_what_a_failing_package_alone_needs_goes_back_to_its_time(revive, growing):
    growing.wheel("tqdm", "1.0", day="2020-01-01", files={"tqdm/__init__.py": "def make(debug): pass"})
    growing.wheel("tqdm", "1.5", day="2021-01-01", files={"tqdm/__init__.py": "def make(): pass"})
    growing.wheel("timm", "1.0", ["tqdm"], day="2020-06-01", files={"timm/__init__.py": "import tqdm; tqdm.make(1)"})
    repository({"train.py": "import timm\n"})
    result = revive("--json")
    assert (result.code, steps_of(result)) == (0, [(["tqdm<=1.0"], True)])


@pytest.mark.parametrize(
    ("error", "package"), [("libGL.so.1: cannot open", "libgl"), ("sndfile library not found", "libsndfile")]
)
def test_a_system_library_comes_from_conda(revive, growing, error, package):
    check = f"import os, sys; assert os.path.exists(sys.prefix + '/lib/needed.so'), {error!r}"
    growing.wheel("opencv-python", "4.0", files={"cv2.py": check})
    growing.conda(package, "1.7", files={"lib/needed.so": ""})
    repository({"train.py": "import cv2\n"})
    result = revive("--json")
    assert (result.code, steps_of(result)) == (0, [([f"conda:{package}"], True)])


def test_a_lock_cannot_name_a_source_among_its_fixes(revive, gpuenv):
    repository({"train.py": "import six\n"})
    assert revive("--no-install").code == 0
    lock = Path("repo/conda-lock.yml")
    fix = '"fixes": [{"spec": "six @ http://127.0.0.1:9/six-1.0.tar.gz", "reason": ""}]'
    lock.write_text(lock.read_text().replace('"fixes": []', fix))
    result = gpuenv("install", "repo")
    assert (result.code, "is not a package's name and a bound" in result.err) == (2, True)
