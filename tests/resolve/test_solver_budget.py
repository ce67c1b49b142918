"""A solve takes as long as its calls to uv and to the conda solver, so their number must not grow unnoticed.

Each budget is the number that the request takes today, with an empty cache. Lower it when a change saves a call.
"""

import pytest

from tests.conftest import RTX_3080
from tests.support.solver_calls import count_solver_calls


@pytest.fixture
def solve_within(gpuenv, monkeypatch):
    calls = count_solver_calls(monkeypatch)

    def solve(*arguments, uv, conda, code=0):
        calls.clear()
        result = gpuenv("solve", *arguments)
        assert result.code == code, result
        # A count of zero would mean that the counter no longer sees that solver.
        assert 0 < calls["uv"] <= uv, calls
        assert min(conda, 1) <= calls["conda"] <= conda, calls

    return solve


@pytest.mark.parametrize(
    ("specs", "uv", "conda"),
    [
        pytest.param(["torch"], 2, 1, id="torch"),
        pytest.param(["tensorflow"], 2, 1, id="tensorflow"),
        pytest.param(["jax"], 2, 1, id="jax"),
        pytest.param(["torch", "torchvision"], 2, 1, id="a companion"),
        pytest.param(["torch", "six", "--source", "conda"], 4, 1, id="the conda route"),
        pytest.param(["torch-scatter"], 2, 1, id="an add-on"),
        pytest.param(["graphs"], 5, 2, id="a package that needs an add-on"),
        pytest.param(["trainer"], 4, 1, id="a package that takes the newest torch"),
        pytest.param(["legacy"], 6, 1, id="a package that needs an older torch"),
    ],
)
def test_a_first_solve(solve_within, specs, uv, conda):
    solve_within(*specs, *RTX_3080, uv=uv, conda=conda)


@pytest.mark.parametrize(("specs", "uv", "conda"), [(["torch", "torchvision"], 2, 0), (["legacy"], 2, 0)])
def test_solving_again_beside_a_lock(gpuenv, solve_within, specs, uv, conda):
    assert gpuenv("solve", *specs, *RTX_3080).code == 0
    solve_within(uv=uv, conda=conda)


@pytest.mark.parametrize(
    ("specs", "uv", "conda"),
    [
        pytest.param(["torch==1.4.0"], 2, 2, id="no code for the card"),
        pytest.param(["high", "low==1.0"], 27, 2, id="two packages clash"),
    ],
)
def test_a_refusal_with_its_alternatives(solve_within, specs, uv, conda):
    solve_within(*specs, *RTX_3080, uv=uv, conda=conda, code=1)
