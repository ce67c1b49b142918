"""The project itself, in the part of a lock that has no GPU."""

from tests.conftest import RTX_3080
from tests.own.conftest import package, write
from tests.support.installing import python
from tests.support.servers.world import PYTHON


def test_a_project_with_kernels_is_installed_without_them(gpuenv, solved):
    package(more='dependencies = ["torch", "six"]')
    write({"setup.py": "CUDAExtension('ours.kernels')", "kernel.cu": ""})
    with_gpu, without = solved("--from", ".", *RTX_3080, "--gpu", "none", "--python", PYTHON).parts
    assert ([each.name for each in with_gpu.source_builds], without.source_builds) == (["ours"], ())
    result = gpuenv("install")
    assert (result.code, "It leaves out the CUDA extension of ours." in result.err) == (0, True), result
    assert python("import importlib.metadata as m, ours, six; print(m.version('ours'))") == "0.1"
