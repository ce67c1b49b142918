"""A project's solve takes as long as its runs of uv and of build code. Saving them must not change its answer."""

import os
import shutil
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from gpuenv.backends.uv import resolving
from gpuenv.backends.uv.messages import ranges_in
from gpuenv.backends.uv.wheel_solver import WheelSolver
from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080
from tests.support.projects import write
from tests.support.servers.packages import Index
from tests.support.servers.world import IN_TREE, SDIST_BACKEND
from tests.support.solver_calls import count_solver_calls


@pytest.fixture
def relax(gpuenv, monkeypatch):
    """Solves with no earlier lock, and notes on the result how often uv ran."""
    calls = count_solver_calls(monkeypatch)

    def solve(*flags):
        calls.clear()
        shutil.rmtree("out", ignore_errors=True)
        result = gpuenv("solve", "--from", "requirements.txt", "--relax", "--json", "-o", "out", *RTX_3080, *flags)
        assert result.code == 0, result
        return result, calls["uv"]

    return solve


def source(growing, name, version, code=""):
    """Publish a source whose metadata only its build code can tell."""
    backend = code + SDIST_BACKEND.replace("oldie", name).replace("1.0", version)
    Index(growing.folder / "simple").add_sdist(name, version, {"pyproject.toml": IN_TREE, "backend.py": backend})


def test_clashing_pins_are_freed_at_once_as_they_would_be_one_by_one(relax, growing, monkeypatch):
    """Beside five plain pairs, `hub` has two users that rule out its pin, and the second also rules out `side`."""
    for name in ("hub", "side", *(f"base{number}" for number in range(5))):
        for version in "123":
            growing.wheel(name, version)
    users = {f"user{number}": [f"base{number}>=2"] for number in range(5)}
    users |= {"first": ["hub>=2"], "second": ["hub>=2", "side>1,!=2"], "third": ["side>=2"]}
    for name, requires in users.items():
        growing.wheel(name, "1", requires)
        growing.wheel(name, "2", ["nonesuch"])
    pins = [*(f"base{number}" for number in range(5)), "hub", "side", *users]
    write("\n".join(["torch==2.0.1", *(f"{name}==1" for name in pins)]))
    questions, solve = [], WheelSolver.solve
    monkeypatch.setattr(WheelSolver, "solve", lambda self, problem: questions.append(problem) or solve(self, problem))

    at_once, lock, count = relax()[0].json["changes"], read_lock("out"), len(questions)
    assert relax()[1] == 0

    questions.clear()
    monkeypatch.setattr(WheelSolver, "clashes", lambda *_: [])
    assert (relax()[0].json["changes"], read_lock("out").platforms) == (at_once, lock.platforms)
    assert len(questions) == count + 5
    assert [(each["after"], each["reason"]) for each in at_once[-3:]] == [
        ("base4==2", "user4<=1 needs base4>=2"),
        ("hub==2", "first<=1 needs hub>=2"),
        ("side==3", "second<=1 needs side>2"),
    ]


@pytest.mark.parametrize(
    ("logged", "ranges"),
    [
        (">=1.8", [">=1.8"]),
        (">=1.10, <1.10+", [">=1.10,<=1.10"]),
        (">1+, <2 | >2+", [">1,<2", ">2"]),
        ("==2.1.0+cu118", ["==2.1.0+cu118"]),
        ("*", [""]),
        ("∅", [""]),
    ],
)
def test_the_ranges_in_uvs_log(logged, ranges):
    assert ranges_in(logged) == list(map(SpecifierSet, ranges))


def test_pinned_sources_are_read_together_and_the_next_run_asks_nothing(relax, growing, monkeypatch):
    names = [f"oldie{number}" for number in range(3)]
    for name in names:
        source(growing, name, "1.0")
    write("\n".join(["torch==2.0.1", *(f"{name}==1.0" for name in names)]))
    starts, ask = [], resolving._ask_uv
    monkeypatch.setattr(resolving, "_ask_uv", lambda question, http: starts.append(question) or ask(question, http))
    first, _ = relax()
    assert first.err.count("Running the build code of") == 3
    assert {len(question.sources) for question in starts} == {0, 3}
    growing.requests.clear()
    assert (relax()[1], growing.requests) == (0, [])


def test_a_failed_build_is_not_run_again_until_the_machine_changes(relax, growing, tmp_path, monkeypatch):
    (tools := tmp_path / "tools").mkdir()
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
    source(growing, "dbi", "1.0", code="import shutil\nassert shutil.which('dbi-config')")
    write("torch==2.0.1\ndbi==1.0\n")
    first, _ = relax("--python", "3.9")
    assert ([each["after"] for each in first.json["changes"]], "Running the build code" in first.err) == ([None], True)
    again, runs = relax("--python", "3.9")
    assert (again.json["changes"], "Running the build code" in again.err, runs) == (first.json["changes"], False, 0)
    Path(tools, "dbi-config").touch(0o755)
    assert relax("--python", "3.9")[0].json["changes"] == []


def test_a_search_that_gave_up_calls_no_pin_a_blocker(gpuenv, growing, monkeypatch):
    """Each Python costs an attempt, since the build might work under it."""
    source(growing, "dbi", "1.0", code="assert False")
    write("torch==2.0.1\ndbi==1.0\n")
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "1")
    result = gpuenv("solve", "--from", "requirements.txt", *RTX_3080)
    assert (result.code, "gave up after 1 failed attempt" in result.out, "Fix:" in result.out) == (1, True, False)


def test_going_back_through_a_packages_sources_reads_ahead_and_runs_no_code(relax, growing, monkeypatch):
    for number in range(1, 9):
        info = f"Metadata-Version: 2.1\nName: walker\nVersion: {number}\nRequires-Dist: low>={1 + (number > 2)}\n"
        files = {"PKG-INFO": info, "setup.py": "from setuptools import setup\nsetup()\n"}
        Index(growing.folder / "simple").add_sdist("walker", str(number), files)
    write("torch==2.0.1\nlow==1.0\nwalker\n")
    starts, ask = [], resolving._ask_uv
    monkeypatch.setattr(resolving, "_ask_uv", lambda question, http: starts.append(question) or ask(question, http))
    result, _ = relax()
    assert (read_lock("out").find("walker").version, "Running the build code" in result.err) == ("2", False)
    assert len({len(question.sources) for question in starts}) < 6


def test_the_sources_that_uv_had_begun_to_read_are_read_together(relax, growing, monkeypatch):
    names = [f"part{number}" for number in range(6)]
    for name in names:
        files = {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "setup.py": "import setuptools\n"}
        Index(growing.folder / "simple").add_sdist(name, "1", files)
    growing.wheel("whole", "1.0", names)
    write("torch==2.0.1\nwhole==1.0\n")
    starts, ask = [], resolving._ask_uv
    monkeypatch.setattr(resolving, "_ask_uv", lambda question, http: starts.append(question) or ask(question, http))
    result, _ = relax()
    assert (all(map(read_lock("out").find, names)), "Running the build code" in result.err) == (True, False)
    # One at a time, there would be seven counts. How many uv has begun when it stops depends on its timing.
    assert len({len(question.sources) for question in starts}) < 6
