"""A search skips what is sure to fail, says what it is trying, and gives up after a stated number of attempts."""

import re
from pathlib import Path

import pytest

from gpuenv.cli.common import output
from tests.conftest import RTX_3080
from tests.support.servers.world import tag


def attempts(result):
    """The attempts that `-v` has shown before any search for alternatives."""
    return re.findall(r"(?m)^Solving (.*?)(?: \(attempt.*)?$", result.err.partition("Looking for the nearest")[0])


@pytest.fixture
def fussy(growing):
    """A conda package that is for Python 3.10, which only conda's solver can tell."""
    growing.conda("fussy", "1.0", depends=["python 3.10.*"])
    return "conda:fussy"


def test_packages_that_clash_take_one_attempt(gpuenv):
    result = gpuenv("solve", "torch", "high", "low==1.0", *RTX_3080, "-v")
    assert "These requirements clash with each other: high and low==1.0." in result.out
    assert attempts(result) == ["torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.13"]


def test_a_clash_on_some_pythons_does_not_rule_out_the_others(solved, growing):
    growing.wheel("moody", "1.0", ["low>=2; python_version >= '3.12'"])
    assert str(solved("torch==2.10.0", "moody==1.0", "low==1.0", *RTX_3080).python) == "3.11"


def test_few_of_many_requirements_are_found_at_fault(gpuenv, growing):
    chain = [f"link{number}" for number in range(8)]
    for name in chain:
        growing.wheel(name, "1.0")
    result = gpuenv("solve", *chain[:5], "high", *chain[5:], "low==1.0", *RTX_3080, "--json")
    assert result.json["reason"] == "These requirements clash with each other: high and low==1.0."


def test_a_search_gives_up_and_says_what_to_pin(gpuenv, solved, fussy, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "2")
    result = gpuenv("solve", "torch", fussy, *RTX_3080, "-v")
    assert (result.code, list(Path().iterdir())) == (1, [])
    assert "Python 3.12 (attempt 2 of at most 2)" in result.err
    assert result.out.splitlines() == [
        "gpuenv gave up after 2 failed attempts, though there may be a solution. "
        "Next it would try torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.11.",
        "Pin torch and Python (--python) so that less is left to try, or set GPUENV_MAX_ATTEMPTS to a higher number.",
    ]
    # What the first run has left in the cache buys no further attempts.
    assert gpuenv("solve", "torch", fussy, *RTX_3080).out == result.out
    assert gpuenv("solve", "torch", fussy, *RTX_3080, "--python", "3.10", "--dry-run").code == 0
    monkeypatch.delenv("GPUENV_MAX_ATTEMPTS")
    assert str(solved("torch", fussy, *RTX_3080).python) == "3.10"


def test_a_refusal_says_when_its_own_search_was_cut_short(gpuenv, fussy, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "1")
    cause, note = gpuenv("solve", "torch==1.4.0", fussy, *RTX_3080, "--json").json["reason"].splitlines()
    assert "has no machine code for the GeForce RTX 3080" in cause
    assert note == "gpuenv gave up looking for further requests that work after 1 failed attempt (GPUENV_MAX_ATTEMPTS)."


def test_a_budget_that_is_no_number_is_bad_input(gpuenv, monkeypatch):
    monkeypatch.setenv("GPUENV_MAX_ATTEMPTS", "many")
    result = gpuenv("solve", *RTX_3080)
    assert (result.code, result.err) == (
        2,
        "error: GPUENV_MAX_ATTEMPTS must be a whole number, 1 or more, not 'many'.\n",
    )


@pytest.mark.parametrize(("seconds", "is_told"), [(0, True), (3600, False)])
def test_a_log_hears_of_a_search_only_once_it_is_long(gpuenv, fussy, monkeypatch, seconds, is_told):
    monkeypatch.setattr(output, "_QUIET_SECONDS", seconds)
    result = gpuenv("solve", "torch", fussy, *RTX_3080)
    line = "Still searching. Solving torch 2.10.0 (CUDA 12.8, PyPI) with Python 3.12 (attempt 2 of at most 100)"
    assert (result.code, line in result.err.splitlines()) == (0, is_told)


def test_a_refusal_with_nothing_else_to_try_offers_a_newer_driver_and_glibc(gpuenv, growing):
    growing.wheel("kernels-of-today", "1.0", tag=tag("3.12", "manylinux_2_34_x86_64"))
    growing.wheel("engine", "1.0", ["kernels-of-today"])
    result = gpuenv("solve", "torch==2.11.0", "engine", *RTX_3080, "--json").json
    (offer,) = (each for each in result["alternatives"] if each["solved"])
    assert offer["description"] == "With driver 580 and glibc 2.34: torch 2.11.0 (CUDA 13.0, PyPI)"
    assert gpuenv("solve", *offer["args"]).code == 0
