"""Solving a project: pins as law, and the least change that runs."""

import subprocess
from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080, pick, version_in
from tests.support.servers.packages import Index
from tests.support.servers.world import IN_TREE, PYTHON, SDIST_BACKEND, extension_source, tag

pytestmark = pytest.mark.usefixtures("world")
FROM = ("--from", "requirements.txt", *RTX_3080)


def project(*lines):
    Path("requirements.txt").write_text("\n".join([*lines, ""]))


@pytest.fixture
def relaxed(gpuenv):
    def relax(*lines, flags=()):
        project(*lines)
        result = gpuenv("solve", *FROM, "--relax", "--json", "--upgrade", *flags)
        assert result.code == 0, result.out + result.err
        return read_lock("."), {change["name"]: change["after"] for change in result.json["changes"]}

    return relax


@pytest.fixture
def science(growing):
    """Releases with wheels for some Pythons, as SciPy has."""
    for version, pythons in {"1.0": "3.7", "1.1": "3.7 3.8", "1.2": "3.8 3.9", "1.3": "3.9 3.10", "1.4": "3.9"}.items():
        for python in pythons.split():
            growing.wheel("science", version, tag=tag(python))
    return growing


def test_a_refusal_lists_every_blocker_and_its_alternative_solves(gpuenv, science):
    project("torch==1.4.0", "six==1.16.0", "science==1.0", "yaml", "nonesuch==1", "git+http://127.0.0.1:9/a.git")
    refusal = gpuenv("solve", *FROM)
    assert refusal.code == 1
    for line, fact in {1: "no machine code", 3: "no wheel for Python 3.9", 4: "Fix: PyYAML", 5: "no package"}.items():
        assert any(f"(requirements.txt:{line})" in said and fact in said for said in refusal.out.splitlines())
    assert "six" not in refusal.out
    assert "a.git (requirements.txt:6): it comes from outside PyPI; --project-sources includes it" in refusal.out
    assert not Path("conda-lock.yml").exists()
    solved = gpuenv("solve", *gpuenv("solve", *FROM, "--json").json["alternatives"][0]["args"])
    assert [change["after"] for change in solved.json["changes"]] == ["torch==1.10.2", "science==1.2", "PyYAML", None]
    assert solved.json["files_read"] == ["requirements.txt"]


def test_a_project_that_runs_is_left_as_it_is(relaxed):
    lock, changes = relaxed("torch==2.0.1", "low==1.0")
    assert (pick(lock), version_in(lock, "low"), changes) == (("2.0.1", "11.7", "pypi"), "1.0", {})


def test_another_cuda_comes_before_another_version(relaxed):
    lock, changes = relaxed("torch==1.10.2+cu102")
    assert (pick(lock), changes) == (("1.10.2", "11.2", "conda-forge"), {"cuda": "CUDA 11.2"})


def test_companions_move_with_torch_unless_they_need_not(relaxed):
    assert relaxed("torch==1.4.0", "torchvision==0.2.0")[1] == {"torch": "torch==1.10.2"}
    assert relaxed("torch==1.4.0", "torchvision==0.5.0")[1] == {
        "torch": "torch==2.0.1",
        "torchvision": "torchvision==0.15.2",
    }
    assert pick(relaxed("torchvision==0.5.0")[0])[0] == "2.0.1"


def test_python_moves_before_a_pin_does(relaxed, science):
    lock, changes = relaxed("python==3.10", "torch==2.0.1", "science==1.1")
    assert (str(lock.python), changes) == ("3.8", {"python": "Python 3.8"})
    lock, changes = relaxed("torch==2.0.1", "science==1.1", flags=("--python", "3.10"))
    assert (str(lock.python), changes) == ("3.10", {"science": "science==1.3"})


def test_only_the_forced_pins_move_and_no_further_than_they_must(relaxed, growing):
    for version in ("3.0", "4.0"):
        growing.wheel("low", version)
    growing.wheel("bystander", "1.0", ["low"])
    growing.wheel("bystander", "2.0", ["low"])
    lock, changes = relaxed("torch==2.0.1", "bystander==1.0", "high==1.0", "low==1.0", "numpy==2.2.0", "six==9")
    assert changes == {"low": "low==2.0", "numpy": "numpy==1.26.4", "six": "six==1.16.0"}
    assert version_in(lock, "bystander") == "1.0"


def test_a_pin_that_conda_supplies_moves_no_further_than_it_must(relaxed, growing):
    growing.conda("numpy", "1.21.6", depends=["python"])
    growing.wheel("numpy", "1.21.6")
    lock, _ = relaxed("torch==1.10.2", "numpy==1.19.5")
    assert (pick(lock)[2], version_in(lock, "numpy")) == ("conda-forge", "1.21.6")


def test_a_pin_for_another_python_is_neither_moved_nor_in_the_way(relaxed):
    pins = ("numpy==2.2.0; python_version >= '3.11'", "numpy==1.26.4; python_version < '3.11'")
    assert relaxed("torch==1.4.0", *pins)[1] == {"torch": "torch==1.10.2"}
    assert relaxed("torch==2.0.1", *pins)[1] == {}


def test_constraints_bind_and_can_be_relaxed(relaxed):
    Path("c.txt").write_text("low==1.0\nunused==5\n")
    assert relaxed("-c c.txt", "high")[1] == {"low": "low==2.0"}
    Path("c.txt").write_text("pillow<7\n")
    assert version_in(relaxed("-c c.txt", "torchvision")[0], "pillow") == "6.2.2"


def test_a_source_build_moves_the_stack_to_an_nvcc(relaxed):
    lock, changes = relaxed("torch==2.0.1", "apex==0.1")
    assert (changes, str(lock.nvcc), lock.source_builds[0].name) == ({"torch": "torch==2.1.0"}, "12.1", "apex")
    Path("ops").mkdir()
    Path("ops/setup.py").write_text("raise SystemExit('CUDAExtension')")
    assert relaxed("torch==2.0.1", "./ops")[0].source_builds[0].name == "ops"


def test_a_source_build_moves_when_what_it_requires_clashes(gpuenv, growing):
    files = extension_source("deepspeed", "0.3.0", ["numpy>=2"])
    Index(growing.folder / "simple").add_sdist("deepspeed", "0.3.0", files)
    project("torch==2.1.0", "deepspeed==0.3.0")
    (change,) = gpuenv("solve", *FROM, "--relax", "--json").json["changes"]
    assert (change["after"], change["reason"]) == ("deepspeed==0.9.0", "deepspeed 0.3.0 needs numpy>=2")


def test_source_distributions_that_import_torch_are_compiled_and_broken_ones_dropped(relaxed, growing):
    index = Index(growing.folder / "simple")
    index.add_sdist("kernels", "1.0", {"pyproject.toml": IN_TREE, "backend.py": "import torch"})
    index.add_sdist("rotten", "1.0", {"pyproject.toml": IN_TREE, "backend.py": "raise SystemExit(1)"})
    lock, changes = relaxed("torch==2.10.0", "kernels==1.0", "rotten==1.0", flags=("--python", PYTHON))
    assert ([source.name for source in lock.source_builds], changes) == (["kernels"], {"rotten": None})
    for version in ("2.0", "3.0"):
        growing.wheel("rotten", version)
    assert relaxed("torch==2.10.0", "rotten==1.0", flags=("--python", PYTHON))[1] == {"rotten": "rotten==2.0"}


def test_what_no_version_can_mend_is_still_refused(gpuenv):
    project("torch==1.4.0", "flash-attn")
    result = gpuenv("solve", "--from", ".", "--relax", "--gpu", "T4")
    assert (result.code, "flash-attn needs compute capability 8.0" in result.out) == (1, True)


def test_specs_alone_can_be_relaxed_and_beside_a_project_they_are_law(gpuenv, solved):
    assert pick(solved("torch==1.4.0", "--relax", *RTX_3080))[0] == "1.10.2"
    project("torch==2.0.1")
    assert gpuenv("solve", *FROM, "torch==1.4.0", "--relax").code == 1


def test_a_readmes_conda_line_keeps_its_packages_and_moves_its_cuda(gpuenv, growing):
    growing.wheel("opencv-python", "4.5.5.64")
    line = ("pytorch=1.6.0", "cudatoolkit=10.1", "python=3.7", "opencv=4.5.5", "zeromq", "yaml", "pprint")
    result = gpuenv("solve", *line, "--relax", "--json", *RTX_3080)
    assert {change["name"]: change["after"] for change in result.json["changes"]} == {
        "torch": "torch==1.10.2",
        "cuda": "CUDA 11.2",
        "python": "Python 3.9",
        "opencv": "opencv-python==4.5.5.*",
        "zeromq": "conda:zeromq",
        "yaml": "PyYAML",
        "pprint": None,
    }
    assert gpuenv("solve", "--json").json["lock_changes"] == []
    assert gpuenv("solve", "--cuda", "10.1").code == 1


@pytest.mark.parametrize("asked", [FROM, ("torch==1.4.0", "low==1.0", "--relax", *RTX_3080)])
def test_an_offer_keeps_the_pins(gpuenv, solved, asked):
    project("torch==1.4.0", "low==1.0")
    offers = gpuenv("solve", *asked, "--cuda", "10.1", "--json").json["alternatives"]
    lock = solved(*offers[0]["args"])
    assert (pick(lock)[0], version_in(lock, "low")) == ("1.10.2", "1.0")


def test_an_offer_of_another_torch_keeps_the_python_and_pins_the_companion(gpuenv):
    asked = ("torch==1.4.0", "torchvision==0.5.0", "cudatoolkit=10.1", "python=3.8")
    offers = gpuenv("solve", *asked, *RTX_3080, "--json").json["alternatives"]
    assert offers[0]["args"][:4] == ["torch==2.0.1", "torchvision==0.15.2", "--python", "3.8"]


def test_nothing_goes_below_a_lower_bound(gpuenv, relaxed, science):
    assert relaxed("torch==2.0.1", "numpy>=2")[1] == {"torch": "torch==2.5.1"}
    assert relaxed("python>=3.10", "torch==2.0.1", "science==1.1")[1] == {"science": "science==1.3"}
    for lines in (["low>=3"], ["old-numpy", "numpy~=2.2"]):
        project("torch", *lines)
        assert gpuenv("solve", *FROM, "--relax").code == 1


def test_a_lower_bound_wins_over_another_files_pin_and_a_loser_follows_the_winners_move(gpuenv):
    Path("old.txt").write_text("torch==1.4.0\nlow==1.0\n")
    project("torch==1.2.0", "low>=2")
    changes = gpuenv("solve", "--from", "old.txt", *FROM, "--relax", "--json").json["changes"]
    assert [(change["before"], change["after"]) for change in changes] == [
        ("torch==1.4.0", "torch==1.10.2"),
        ("torch==1.2.0", "torch==1.10.2"),
        ("low==1.0", "low>=2"),
    ]


def test_of_the_pythons_that_suit_the_pins_one_of_the_projects_time_is_taken(solved, growing):
    growing.wheel("text", "1.0", tag=tag("3.10"), day="2023-01-01")
    growing.wheel("text", "2.0", tag=tag("3.11"), day="2025-01-01")
    growing.wheel("text", "2.0", tag=tag("3.10"), day="2025-01-01")
    lock = solved("torch==2.0.1+cu102", "text", "--relax", "--exclude-newer", "2023-12-31", *RTX_3080)
    assert (str(lock.python), version_in(lock, "text")) == ("3.10", "1.0")


@pytest.mark.parametrize("user", ["text", "tensorflow"])
def test_a_project_that_keeps_tensorflow_on_the_cpu_gets_no_second_framework(relaxed, growing, user):
    growing.wheel("tensorflow-cpu", "2.16.1")
    growing.wheel("text", "1.0", ["tensorflow>=2.16"])
    lock, _ = relaxed("torch==2.0.1", "tensorflow-cpu", user)
    assert ([build.framework for build in lock.builds], lock.find("tensorflow")) == (["torch"], None)
    assert version_in(lock, "tensorflow-cpu") == "2.16.1"


def test_condas_lines_become_wheels_or_stay_condas(gpuenv):
    Path("env.yml").write_text("dependencies: [pytorch=2.0.1, low=1.0, ffmpeg=6, mkl=2020]")
    result = gpuenv("solve", "--from", "env.yml", "--relax", "--json", *RTX_3080)
    managers = {package.name: package.manager for package in read_lock(".").packages}
    assert (managers["low"], managers["ffmpeg"]) == ("pip", "conda")
    assert [change["after"] for change in result.json["changes"]] == ["ffmpeg 7.0"]


def test_a_conda_version_takes_in_a_wheel_with_one_more_number(solved, growing):
    growing.wheel("opencv-python", "3.4.2.17")
    Path("env.yml").write_text("dependencies: [_libgcc_mutex=0.1, opencv=3.4.2, jpeg=9b]")
    assert version_in(solved("--from", "env.yml", *RTX_3080), "opencv-python") == "3.4.2.17"


def test_an_images_cuda_guides_an_unpinned_torch(solved):
    Path("Dockerfile").write_text("FROM nvidia/cuda:12.1.1-devel-ubuntu22.04\nRUN pip install torch")
    assert pick(solved("--from", ".", *RTX_3080)) == ("2.1.0", "12.1", "pypi")


def test_a_date_holds_for_all_that_can_keep_it(gpuenv, growing):
    for version, day in {"1": "2021-01-01", "2": "2023-08-01", "3": "2025-01-01"}.items():
        growing.wheel("kit", version, day=day)
    growing.wheel("late", "1", day="2025-02-01")
    result = gpuenv("solve", "kit", "late", "--exclude-newer", "2023-12-31", *RTX_3080)
    assert (pick(read_lock("."))[0], version_in(read_lock("."), "kit")) == ("2.1.0", "2")
    assert "Published after 2023-12-31, as nothing earlier would do: late 1." in result.err


def test_a_project_without_a_framework_is_told_that_it_gets_torch(gpuenv):
    project("six")
    assert "torch, as no framework is named" in gpuenv("solve", *FROM).out


def test_a_projects_sources_are_contacted_only_on_request(gpuenv, growing):
    Index(growing.folder / "mine").add("inhouse", "1.0", ["six"])
    login = growing.url.replace("://", "://me:secret@")
    project(f"--extra-index-url {login}/mine", f"-f {growing.url}/whl/cu126", "torch==2.14.1+cu126", "inhouse")
    refusal = gpuenv("solve", *FROM)
    assert (refusal.code, [path for path in growing.requests if path.startswith(("/mine", "/whl"))]) == (1, [])
    result = gpuenv("solve", *FROM, "--project-sources")
    lock = read_lock(".")
    assert (pick(lock)[2], lock.find("inhouse").url.startswith(f"{growing.url}/mine/")) == ("torch-index", True)
    assert "secret" not in refusal.out + result.out + result.err + Path("conda-lock.yml").read_text()


def test_a_git_requirement_is_locked_by_commit_and_installed(gpuenv, tmp_path):
    repository = tmp_path / "some-repository"
    repository.mkdir()
    (repository / "pyproject.toml").write_text(IN_TREE)
    (repository / "backend.py").write_text(SDIST_BACKEND)
    git = ["git", "-C", str(repository), "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["branch", "v1"]):
        subprocess.run([*git, *arguments], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    project("torch==2.10.0", f"git+{repository.as_uri()}@v1")
    result = gpuenv("solve", *FROM, "--project-sources", "--python", PYTHON, "--install")
    assert result.code == 0, result.out + result.err
    assert read_lock(".").find("oldie").url == f"git+{repository.as_uri()}@{commit}"
    subprocess.run([".gpuenv/env/bin/python", "-c", "import oldie, six"], check=True)
    for arguments in (["checkout", "-q", "v1"], ["commit", "-qm", "second", "--allow-empty"]):
        subprocess.run([*git, *arguments], check=True)
    assert gpuenv("solve", "--json").json["lock_changes"] == []
    assert [change["name"] for change in gpuenv("solve", "--upgrade", "oldie", "--json").json["lock_changes"]] == [
        "oldie"
    ]


@pytest.mark.parametrize("flags", [(), ("--force",)])
def test_the_projects_own_environment_file_is_never_replaced(gpuenv, flags):
    Path("environment.yml").write_text("dependencies: [pytorch]")
    result = gpuenv("solve", "--from", ".", *RTX_3080, *flags)
    assert (result.code, "-o " in result.err) == (2, True)
    assert Path("environment.yml").read_text() == "dependencies: [pytorch]"


def test_however_a_file_was_saved_the_lock_is_the_same(gpuenv):
    clean = "torch==2.0.1\nuses-low\nlow==1.0\n".replace("uses-low", "old-numpy")
    typed = "# é\r\nTorch == 2.0.1\r\n\r\n Old_NumPy \r\nLOW\t==1.0"
    locks = set()
    for data in (clean.encode(), *(typed.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252"))):
        Path("requirements.txt").write_bytes(data)
        assert gpuenv("solve", *FROM, "--upgrade").code == 0
        locks.add(Path("conda-lock.yml").read_bytes())
    assert len(locks) == 1
