"""A sample of the fixes that explain offers, solved for real. scripts/solve_fixes.py solves them all."""

import pytest

from scripts.solve_fixes import distinct_checks, failure_of, reports

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    "name", ["hopper-on-cu117", "xformers-on-pascal", "onnxruntime-wants-cuda-11", "whisper-wants-a-dll"]
)
def test_the_fix_solves(name):
    checks = {command: check for command, check in distinct_checks([reports()[name]]).items() if check}
    assert checks
    assert {command: failure for command, check in checks.items() if (failure := failure_of(check))} == {}
