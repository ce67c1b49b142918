"""Every package finds the environment's CUDA libraries. tests/live tries conda's real Python without activation."""

# ruff: noqa: F811

import os

import pytest

from gpuenv.runtime.setup.contents import GENERATED, Contents
from gpuenv.runtime.setup.loader import LINKED_LIBRARIES, link_libraries
from tests.conftest import RTX_3080
from tests.support.exports import run
from tests.support.faults import PREFIX
from tests.support.installing import in_environment, installer, micromamba  # noqa: F401
from tests.support.patient import Patient, elf, put
from tests.support.servers.packages import Index
from tests.support.servers.strict_world import world_server  # noqa: F401
from tests.support.servers.world import PYTHON

ASK = "import ctypes; print(ctypes.CDLL('libcublas.so.12').origin())"


def cublas(origin):
    return elf("libcublas.so.12", source=f"int origin(void) {{ return {origin}; }}")


@pytest.fixture(scope="module", autouse=True)
def published(world_server):
    files = {"nvidia/cublas/lib/libcublas.so.12": cublas(1)}
    Index(world_server.root / "simple").add("nvidia-cublas-cu12", "12.4", files=files)


@pytest.fixture
def locked(world, solved):
    return solved("nvidia-cublas-cu12", "--no-torch", *RTX_3080, "--python", PYTHON)


def test_the_environments_library_comes_before_the_machines(installer, locked, machine):
    put(machine.root / "libcublas.so.12", cublas(2))
    installer.install()
    by_script = run("bash", "-c", f'source {PREFIX}/activate.sh && python -c "{ASK}"')
    assert (in_environment("python", "-c", ASK).stdout, by_script.stdout) == ("1\n", "1\n")


def test_the_links_in_lib_are_not_taken_for_the_users(locked, gpuenv):
    assert gpuenv("install").code == 0
    # An environment of an earlier gpuenv gets its links after this record was written.
    (PREFIX / GENERATED).write_text("{}")
    (PREFIX / "lib/libmine.so").symlink_to("libcublas.so.12")
    assert [name for name in Contents(PREFIX.resolve()).users_files() if ".so" in name] == ["lib/libmine.so"]


def test_what_is_linked(tmp_path):
    environment = Patient(tmp_path)
    in_wheels = ["cu13/lib/libcufft.so.12", "cufft/lib/libcufft.so.11", "cudnn/lib/libcudnn.so.9"]
    for name in [*(f"nvidia/{name}" for name in in_wheels), "torch/lib/libcurand.so.10", "torch/lib/libc10.so"]:
        environment.put(name, name)
    for name in ("libcudnn.so.9", "libnppc.so.12", "libcurl.so.4", "libssl.so.3", "libcuda.so.1", "libnvidia-ml.so.1"):
        put(tmp_path / "lib" / name, "conda's")
    link_libraries(tmp_path)
    link_libraries(tmp_path)
    folder = tmp_path / LINKED_LIBRARIES
    assert sorted(os.listdir(folder)) == [
        *("libcudnn.so", "libcudnn.so.9", "libcufft.so.11", "libcufft.so.12"),
        *("libcurand.so", "libcurand.so.10", "libnppc.so", "libnppc.so.12"),
    ]
    assert (folder / "libcudnn.so").read_text() == "nvidia/cudnn/lib/libcudnn.so.9"
    assert (tmp_path / "lib/libcudnn.so.9").read_text() == "conda's"
    assert (tmp_path / "lib/libcufft.so.12").read_text() == "nvidia/cu13/lib/libcufft.so.12"
