from pathlib import Path

import pytest

from tests.support.gpu.binaries import library

RELEASES = {"12.9.1": "575.57.08", "13.0.2": "580.95.05", "13.2.0": "595.45.04"}
"""Some of conda-forge's releases of cuda-compat, each with its driver."""
LIBCUDA = """
#include <stdlib.h>
int cuInit(unsigned flags) { return atoi(getenv("STANDIN_CUINIT") ? getenv("STANDIN_CUINIT") : "0"); }
"""


def driver_library(soname):
    return library(source=LIBCUDA, flags=(f"-Wl,-soname,{soname}",))


@pytest.fixture
def compat(growing):
    """The loopback world with cuda-compat, laid out as conda-forge's is. Its libcuda is a stand-in."""
    for cuda, driver in RELEASES.items():
        files = {}
        for stem in ("libcuda.so", "libnvidia-ptxjitcompiler.so"):
            files[f"cuda-compat/{stem}.{driver}"] = driver_library(f"{stem}.1")
            files[f"cuda-compat/{stem}.1"] = Path(f"{stem}.{driver}")
        growing.conda("cuda-compat-impl", driver, depends=["__glibc >=2.28,<3.0.a0"], files=files)
        growing.conda("cuda-compat", cuda, depends=[f"cuda-compat-impl {driver} 0"])
    return growing
