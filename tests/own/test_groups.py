from pathlib import Path

import pytest

from gpuenv.errors import InputError
from gpuenv.project.project import read_project
from tests.conftest import RTX_3080
from tests.own.conftest import edit, write

PYPROJECT = """
[project]
name = "Our.Project"
dependencies = ["base", "our-project[always]"]
[project.optional-dependencies]
always = ["usual"]
Fast_IO = ["reader"]
all = ["our_project[fast-io]"]
[dependency-groups]
Unit_Tests = ["runner", "Our-Project[all]"]
dev = [{include-group = "unit.tests"}, "linter"]
loop = [{include-group = "round"}]
round = [{include-group = "loop"}]
typo = [{include-group = "tests"}]
[tool.uv]
dev-dependencies = ["debugger"]
[tool.poetry.group.docs]
include-groups = ["Site"]
[tool.poetry.group.docs.dependencies]
writer = "*"
[tool.poetry.group.site.dependencies]
server = "*"
"""


@pytest.fixture
def names(tmp_path):
    write({tmp_path / "pyproject.toml": PYPROJECT})
    return lambda *groups: {line.text for line in read_project([tmp_path], groups=groups).lines if line.is_active}


@pytest.mark.parametrize(
    ("group", "added"),
    [
        ("fast.io", "reader"),
        ("all", "reader"),
        ("unit-tests", "runner reader"),
        ("DEV", "linter runner reader debugger"),
        ("docs", "writer server"),
        ("site", "server"),
    ],
)
def test_a_group_brings_what_it_includes_and_no_other(names, group, added):
    assert names(group) == {"base", "usual", *added.split()}


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("loop", r"pyproject.toml:12: the group loop includes itself"),
        ("typo", r"pyproject.toml:14: the group typo includes tests, but the groups are dev, loop"),
        ("test", "It has all, always, dev, docs, fast-io, loop, round, site, typo and unit-tests"),
    ],
)
def test_a_group_that_cannot_be_taken_is_an_error(names, group, message):
    with pytest.raises(InputError, match=message):
        names(group)


def test_check_notices_a_change_only_in_a_selected_group_and_from_drops_the_group(gpuenv, solved, from_project):
    write({Path("pyproject.toml"): '[project]\nname = "ours"\n[dependency-groups]\ntest = ["six"]\ndocs = ["pillow"]'})
    assert from_project("--group", "test").find("six")
    edit("pyproject.toml", "pillow", "numpy")
    assert gpuenv("check", *RTX_3080).code == 0
    edit("pyproject.toml", "six", "six>1")
    assert gpuenv("check", *RTX_3080).code == 1
    assert solved("--group", "docs").request.groups == ("test", "docs")
    lock = solved("--from", ".", "--group", "docs")
    assert (lock.find("six"), bool(lock.find("numpy"))) == (None, True)
