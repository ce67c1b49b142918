"""What a container file gives to a command that skips its entry point, and the locks that it refuses."""

import io
from pathlib import Path

import pytest
from dockerfile_parse import DockerfileParser

from gpuenv.errors import InputError
from gpuenv.export.exporter import render_export
from gpuenv.export.formats.container import PREFIX, ROOT
from gpuenv.model.release import Release
from tests.conftest import RTX_3080
from tests.support.exports import apptainer_sections, run
from tests.support.servers.world import PYTHON


def test_apptainer_exec_gets_the_variables_of_an_active_environment(solved):
    lock = solved(*RTX_3080, "--python", PYTHON, "tensorflow")
    section = apptainer_sections(render_export(lock, "apptainer").text)["environment"]
    host = {"PATH": "/usr/bin:/bin", "XLA_FLAGS": "--mine", "LD_LIBRARY_PATH": "/.singularity.d/libs"}
    found = dict(line.split("=", 1) for line in run("sh", "-uc", f"{section}\nenv", env=host).stdout.splitlines())
    assert found["XLA_FLAGS"] == f"--xla_gpu_cuda_data_dir={PREFIX}/share/gpuenv/xla --mine"
    assert found["LD_LIBRARY_PATH"] == f"{PREFIX}/share/gpuenv/lib:/.singularity.d/libs"
    assert (found["PATH"], found["PYTHONNOUSERSITE"]) == (f"{PREFIX}/bin:/usr/bin:/bin", "1")


def test_both_images_name_their_own_compilers_without_the_entry_point(solved):
    lock = solved(*RTX_3080)
    section = apptainer_sections(render_export(lock, "apptainer").text)["environment"]
    expected = {"CUDA_HOME": PREFIX, "CXX": f"{PREFIX}/bin/c++", "TORCH_CUDA_ARCH_LIST": "8.6"}
    host = {"PATH": "/usr/bin:/bin"} | dict.fromkeys(expected, "the host's")
    assert run("sh", "-c", f"{section}\nprintenv {' '.join(expected)}", env=host).stdout.split() == [*expected.values()]
    docker = DockerfileParser(fileobj=io.BytesIO(render_export(lock, "dockerfile").text.encode())).envs
    assert {name: docker.get(name) for name in expected} == expected


@pytest.mark.parametrize("kind", ["dockerfile", "apptainer"])
def test_an_image_has_no_toolkit_to_lend(solved, kind):
    lock = solved(*RTX_3080).with_changes(machine_nvcc=Release(11, 7))
    with pytest.raises(InputError, match=r"(?s)needs nvcc 11\.7 from the machine.*--channel nvidia"):
        render_export(lock, kind)


@pytest.fixture
def failed_build(solved):
    """Runs the commands after apt's in a scratch folder, with a stand-in setup.sh in which an add-on fails."""
    lock = solved(*RTX_3080)
    post = apptainer_sections(render_export(lock, "apptainer").text)["post"].partition("/var/lib/apt/lists")[2]
    mark = next(line for line in render_export(lock, "script").text.splitlines() if line.startswith("# Lock: "))
    Path("image").mkdir()
    Path("secrets").mkdir()
    logs = "$GPUENV_CACHE_DIR/built/ops-1"
    Path("image/setup.sh").write_text(f"{mark}\nmkdir -p {logs}; echo 'kernel.cu(3)' >{logs}/build.log; exit 4\n")
    return lambda: run("sh", "-ec", post.replace(ROOT, "image").replace("/mnt", "secrets"))


def test_a_failed_build_shows_the_log_that_is_lost_with_it(failed_build):
    result = failed_build()
    assert (result.returncode, "kernel.cu(3)" in result.stdout) == (4, True)


def test_a_ca_that_is_not_in_pem_form_is_refused(failed_build):
    Path("secrets/ca").write_bytes(b"\x30\x82\x01\x8a\x30\x82\x01\x30\xa0\x03\x02\x01\x02")
    result = failed_build()
    assert (result.returncode, "no certificate in PEM form" in result.stderr) == (2, True)


def test_apptainers_trace_does_not_show_a_mirrors_password(solved):
    post = apptainer_sections(render_export(solved(*RTX_3080), "apptainer").text)["post"].partition("apt-get")[0]
    Path("mirrors").write_text("PIP_INDEX_URL=https://me:hunter2@127.0.0.1/simple\n")
    result = run("sh", "-exc", post.replace("/mnt", ".") + "printenv PIP_INDEX_URL")
    assert ("hunter2" in result.stdout, "hunter2" in result.stderr) == (True, False)
