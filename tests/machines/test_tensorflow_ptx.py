"""TensorFlow's generated kernels reach its newest cards only through PTX, which an old driver cannot compile."""

import pytest

from gpuenv.model.build import PYPI
from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import Capability
from gpuenv.model.machine.target import Target
from gpuenv.model.request import Policy
from gpuenv.rules.catalog import catalog
from gpuenv.rules.eligibility import driver_floor


@pytest.mark.parametrize(
    ("version", "gpu", "branch"),
    [
        ("2.22.0", "9.0", 555),
        ("2.18.0", "9.0", 545),
        ("2.16.2", "9.0", 525),
        ("2.22.0", "8.9", 525),
        ("2.14.0", "8.0", 455),
    ],
)
def test_the_lowest_driver(version, gpu, branch):
    builds = catalog("tensorflow", Evidence.MEASURED)
    build = next(build for build in builds if (build.source, str(build.version)) == (PYPI, version))
    assert driver_floor(build, Target(capability=Capability.parse(gpu)), Policy()).branch == branch


def test_solve_does_not_lock_it_for_an_older_driver(gpuenv):
    result = gpuenv("solve", "tensorflow==2.22.0", "--gpu", "H100", "--driver", "535.183")
    assert (result.code, "needs driver 555.42.02 or newer" in result.out + result.err) == (1, True)
