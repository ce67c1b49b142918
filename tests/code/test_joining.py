"""What a repository's code adds to its solve, with the real solvers."""

from datetime import date
from pathlib import Path

import pytest

from gpuenv.host.fleet import select_fleet
from gpuenv.model.brief import Brief
from gpuenv.resolve import project
from gpuenv.resolve.refusals.refusal import Refusal
from tests.conftest import RTX_3080, version_in
from tests.support.projects import write
from tests.support.servers.world import tag


@pytest.fixture
def revived(gpuenv):
    """Solves a repository of one script, and returns the lock and the report on its code."""

    def solve(requirements, script, revive=True):
        write({"requirements.txt": requirements, "main.py": script})
        brief = Brief(paths=(Path(),), relax=True, revive=revive)
        solution = project.solve_project(brief, select_fleet(["RTX 3080"], driver=["550.120"]))
        return solution.lock, solution.account.code

    return solve


def specs(wanted):
    return [each.spec for each in wanted]


def reasons(report):
    return {each.spec: each.reason for each in report.missing}


def test_a_release_that_the_code_asserts_is_taken(revived):
    lock, _ = revived("six", "import PIL\nassert PIL.__version__ == '6.2.2'\n")
    assert version_in(lock, "pillow") == "6.2.2"


def test_what_is_imported_and_not_supplied_is_added(revived):
    script = (
        "import torch, yaml, PIL, six, nobody_knows, clip\ndef f():\n    import psutil\n"
        "try:\n    import cloudpickle\nexcept ImportError:\n    pass\n"
    )
    lock, report = revived("torch==2.6.0\ntorchvision\nsix", script)
    assert [(each.spec, str(each.origin)) for each in report.added] == [
        ("pyyaml", "main.py:1"),
        ("psutil", "main.py:3"),
    ]
    assert (version_in(lock, "pyyaml"), version_in(lock, "psutil")) == ("1.0", "1.0")
    assert [each.module for each in report.optional] == ["cloudpickle"]
    assert [each.module for each in report.unknown] == ["nobody_knows"]
    assert "another project" in reasons(report)["clip"]
    assert not lock.find("cloudpickle", "clip", "nobody-knows")


def test_a_plain_solve_does_not_read_the_code(revived):
    lock, report = revived("six", "import yaml", revive=False)
    assert (lock.find("pyyaml"), report) == (None, None)


def test_the_framework_is_the_one_that_is_imported_or_none(revived):
    assert revived("six", "import six")[0].builds == ()
    lock, report = revived("six", "import jax")
    assert ([build.framework for build in lock.builds], specs(report.added)) == (["jax"], ["jax"])


def test_the_package_that_the_project_declares_wins(growing, revived):
    for name in ("opencv-python", "opencv-python-headless"):
        growing.wheel(name, "4.0")
    lock, report = revived("opencv-python-headless", "import cv2")
    assert (lock.find("opencv-python"), report.added) == (None, ())


def test_an_import_neither_moves_a_pin_nor_costs_the_rest(growing, revived):
    growing.wheel("einops", "1.0", ["low>=2"])
    lock, report = revived("low==1.0", "import yaml, einops, timm, psutil")
    assert (version_in(lock, "low"), specs(report.added)) == ("1.0", ["pyyaml", "psutil"])
    assert reasons(report) == {
        "einops": "no release of it solves with low",
        "timm": "PyPI has no release of it for Linux",
    }


def test_a_model_labelled_row_needs_the_wheel_to_agree(growing, revived, monkeypatch):
    monkeypatch.setattr("gpuenv.project.code.modules.is_measured", lambda name: False)
    growing.wheel("einops", "1.0", files={"einops/__init__.py": ""})
    growing.wheel("timm", "1.0", files={"something_else.py": ""})
    _, report = revived("six", "import einops, timm")
    assert specs(report.added) == ["einops"]
    assert "do not show that it has that module" in reasons(report)["timm"]


def test_a_deferred_import_brings_no_second_framework_and_nothing_to_compile(revived):
    lock, report = revived("torch", "import torch\ndef f():\n    import tensorflow, flax, torch_scatter, yaml")
    assert ([build.framework for build in lock.builds], specs(report.added)) == (["torch"], ["pyyaml"])
    assert {name: reason.split()[-1] for name, reason in reasons(report).items()} == {
        "tensorflow": "framework",
        "flax": "framework",
        "torch-scatter": "compile",
    }


def test_a_required_import_brings_a_second_framework_beside_the_same_torch(revived):
    alone = revived("torch", "import torch")[0]
    assert "second framework" in reasons(revived("torch", "import torch, flax")[1])["flax"]
    lock, report = revived("torch", "import torch, flax, jax")
    assert (lock.builds[0], lock.builds[1].framework, specs(report.added)) == (alone.builds[0], "jax", ["flax", "jax"])


def test_only_a_required_import_moves_the_python(growing, revived):
    growing.wheel("einops", "1.0", tag=tag("3.10"))
    assert str(revived("six", "import einops")[0].python) == "3.10"
    assert "einops" in reasons(revived("six", "def f():\n    import einops")[1])


def test_an_import_gets_the_projects_date(growing, revived, monkeypatch):
    monkeypatch.setattr(project, "_last_day", lambda *_: date(2021, 1, 1))
    growing.wheel("einops", "1.0", day="2020-06-01")
    growing.wheel("einops", "2.0", day="2024-06-01")
    assert version_in(revived("six", "import einops")[0], "einops") == "1.0"


@pytest.mark.parametrize("requirements", ["six", "mpi4py>=3"])
def test_programs_and_mpi_come_from_conda(growing, revived, requirements):
    growing.conda("mpich", "4.0")
    growing.conda("mpi4py", "3.1", depends=["python", "mpich"])
    growing.wheel("mpi4py", "4.1")
    lock, report = revived(requirements, "import mpi4py, os\nos.system('ffmpeg -i a b')\nos.system('sox -r 8')")
    assert [lock.find(name).manager for name in ("mpi4py", "mpich", "ffmpeg")] == ["conda"] * 3
    assert reasons(report) == {"conda:sox": "the channels do not have it"}


def test_a_pin_that_conda_does_not_have_stays_with_pypi(growing, revived):
    growing.conda("mpi4py", "3.1", depends=["python"])
    growing.wheel("mpi4py", "4.1")
    assert revived("mpi4py==4.1", "import mpi4py")[0].find("mpi4py").manager == "pip"


def test_a_submodule_brings_what_it_needs(growing, revived):
    growing.wheel("tensorboard", "2.0")
    assert specs(revived("torch", "from torch.utils import tensorboard")[1].added) == ["tensorboard"]


def test_the_releases_that_have_what_is_used_are_preferred(growing, revived):
    growing.conda("numpy", "1.19.5", depends=["python"])
    lock, report = revived("torch\nnumpy", "from torch._six import inf\nimport numpy, imp\nnumpy.float")
    versions = [version_in(lock, name) for name in ("pytorch", "numpy")]
    assert (versions, report.broken) == (["1.10.2", "1.19.5"], ())
    assert {use.package + use.versions for use in report.bounds} >= {"torch<2.0", "python<3.12"}


def test_a_module_that_its_package_has_dropped_bounds_the_package(revived):
    assert version_in(revived("six", "import pkg_resources")[0], "setuptools") == "81.0.0"


def test_an_older_python_is_taken_to_keep_a_release_that_has_it(growing, revived):
    growing.wheel("scipy", "1.2.3", tag=tag("3.7"))
    growing.wheel("scipy", "1.16.0")
    lock, report = revived("scipy", "from scipy.misc import imread")
    assert (version_in(lock, "scipy"), str(lock.python), report.broken) == ("1.2.3", "3.7", ())


def test_it_is_a_no_if_the_gpu_needs_a_release_without_it(gpuenv):
    write({"requirements.txt": "torch==1.4.0", "a.py": "import torch\ntorch.rfft(x)", "op.cu": "AT_CHECK(a);"})
    result = gpuenv("revive", "--no-install", *RTX_3080)
    assert result.code == 1
    assert "torch.rfft, which torch 1.8 removed: a.py:2" in result.out
    assert "AT_CHECK, which torch 1.5 removed: op.cu:1" in result.out
    assert not Path("conda-lock.yml").exists()
    broken = gpuenv("revive", "--no-install", "--json", *RTX_3080).json["code"]["broken"]
    assert broken[0] == {
        "name": "torch.rfft",
        "package": "torch",
        "versions": "<1.8",
        "need": "required",
        "file": "a.py",
        "line": 2,
    }


def test_a_no_for_code_alone_offers_no_command_that_would_need_files(gpuenv):
    write({"a.py": "import tensorflow as tf\ntf.placeholder"})
    answer = gpuenv("revive", "--no-install", "--json", *RTX_3080).json
    assert ("tensorflow.placeholder" in answer["reason"], answer["alternatives"]) == (True, [])


def test_it_is_a_no_if_the_gpu_needs_a_python_on_which_no_release_has_it(growing, revived):
    growing.wheel("scipy", "1.2.3", tag=tag("3.7"))
    growing.wheel("scipy", "1.16.0")
    with pytest.raises(Refusal, match=r"scipy\.misc\.imread, which scipy 1\.3 removed: main\.py:1"):
        revived("torch\nscipy", "from scipy.misc import imread")


@pytest.mark.parametrize(
    ("requirements", "script", "name"),
    [
        ("torch==2.6.0", "import torch._six", "torch._six"),
        ("torch", "import torch\ntorch.compile\ndef f():\n    torch.rfft", "torch.rfft"),
        ("numpy\nnew-numpy", "import numpy\nnumpy.float", "numpy.float"),
    ],
)
def test_what_the_project_itself_rules_out_is_only_named(growing, revived, requirements, script, name):
    growing.wheel("new-numpy", "1.0", ["numpy>=2"])
    _, report = revived(requirements, script)
    assert ([use.name for use in report.broken], report.bounds) == ([name], ())


def test_a_leftover_from_years_before_does_not_hold_the_framework_back(growing, revived, monkeypatch):
    script = "import torch\ndef f():\n    torch.symeig(a)"
    monkeypatch.setattr(project, "_last_day", lambda *_: date(2026, 6, 1))
    lock, report = revived("torch", script)
    assert (lock.builds[0].version.major, [use.name for use in report.broken]) == (2, ["torch.symeig"])
    monkeypatch.setattr(project, "_last_day", lambda *_: date(2024, 6, 1))
    assert revived("torch", script)[0].builds[0].version.major == 1


def test_the_report_is_printed_briefly(gpuenv):
    write({"requirements.txt": "numpy==2.2.0", "main.py": "import yaml, zzz, numpy\nnumpy.float", "old.py": "print 1"})
    out = gpuenv("revive", "--no-install", *RTX_3080).out
    assert [" ".join(line.split()) for line in out.partition("From the code:\n")[2].splitlines()[:4]] == [
        "Added pyyaml",
        "Unknown zzz (main.py:1): gpuenv knows no package for it",
        "Will fail numpy.float (main.py:2) needs numpy<1.24",
        "Not parsed old.py",
    ]
