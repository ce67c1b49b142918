"""A week of daily use, on the smallest real stack."""

import json

import pytest

from tests.live.conftest import command

pytestmark = pytest.mark.live

PYPROJECT = """\
[project]
name = "week"
version = "1"
dependencies = [
    "torchvision",  # brings torch
]

[tool.gpuenv]
targets = [{ gpu = "T4", driver = "410.79" }]
"""
FILES = ("pyproject.toml", "environment.yml", "conda-lock.yml")


def test_a_week_ends_with_the_first_locks_files(scratch):
    def gpuenv(*arguments):
        result = command(*arguments, cwd=scratch / "notebooks")
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def answer(*arguments):
        return json.loads(gpuenv(*arguments, "--json"))

    def installed():
        code = "import pkg_resources, torch; print(*(f'{d.key}={d.version}' for d in pkg_resources.working_set))"
        return dict(word.split("=") for word in gpuenv("run", "--", "python", "-c", code).split())

    (scratch / "notebooks").mkdir()
    (scratch / "pyproject.toml").write_text(PYPROJECT)
    gpuenv("solve")
    gpuenv("install", "--locked")
    first_files, first_packages = {name: (scratch / name).read_bytes() for name in FILES}, installed()

    gpuenv("add", "python-slugify==6.0.1")
    assert installed().items() - first_packages.items() == {("python-slugify", "6.0.1"), ("text-unidecode", "1.3")}
    (why,) = answer("why", "text-unidecode")["packages"]
    assert [path["names"] for path in why["paths"]] == [["python-slugify", "text-unidecode"]]

    assert answer("add", "python-slugify>=6")["lock_changes"] == []
    outdated = {each["name"]: each for each in answer("list", "--outdated")["outdated"]}
    assert (outdated["torch"]["available"], "driver" in outdated["torch"]["blocked_by"]) == (None, True)
    newer = outdated["python-slugify"]["available"]

    (change,) = answer("solve", "--upgrade", "python-slugify", "--install")["lock_changes"]
    assert (change["before"], change["after"], installed()["python-slugify"]) == ("6.0.1", newer, newer)

    gpuenv("remove", "python-slugify")
    assert {name: (scratch / name).read_bytes() for name in FILES} == first_files
    assert installed() == first_packages
