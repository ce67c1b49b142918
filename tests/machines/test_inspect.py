"""`gpuenv inspect`, and the script that makes the catalog from the same reader."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gpu.binaries import library
from tests.support.patient import elf
from tests.support.servers.packages import conda_package, wheel
from tests.support.servers.world import tag

OWN, LINKED_IN = "sm_37 sm_70 compute_37", "sm_35 sm_75"
CUDNN = "unsigned long cudnnGetVersion(void) { return 7605; }"
SCRIPTS = Path(__file__).parents[2] / "scripts"


def save(filename, data):
    Path(filename).write_bytes(data)
    return filename


def test_an_old_torch_counts_only_its_own_kernels(gpuenv):
    files = {
        "torch/version.py": "cuda = '10.2'\n",
        "torch/lib/libtorch_cuda.so": library(*[OWN] * 40, *[LINKED_IN] * 90, source=CUDNN),
    }
    path = save(*wheel("torch", "1.10.2", tag=tag("3.9"), files=files))
    facts = gpuenv("inspect", path, "--json").json
    assert (facts["machine_code"], facts["ptx"]) == (["sm_37", "sm_70"], ["compute_37"])
    assert (facts["cuda"], facts["cudnn"], facts["python"], facts["driver"]) == ("10.2", "7.6.5", "3.9", "440.33")
    assert "sm_75" in facts["libraries"][0]["code"]
    runs = {gpu["capability"]: gpu["runs_by"] for gpu in facts["gpus"]}
    assert (runs["3.5"], runs["7.5"], runs["8.6"]) == ("none", "machine-code", "ptx")
    assert "Turing  sm_75 (Tesla T4)" in gpuenv("inspect", path).out


def test_a_library(gpuenv):
    path = save("libops.so.1", library("sm_90a sm_100f", "sm_80"))
    assert gpuenv("inspect", path, "--json").json["machine_code"] == ["sm_80", "sm_90a", "sm_100f"]


def test_a_conda_package(gpuenv):
    index = {
        "name": "ops",
        "version": "1.0",
        "build": "cuda118_0",
        "depends": ["cudnn >=8.8,<9", "python >=3.10,<3.11"],
    }
    path = save(
        "ops-1.0-cuda118_0.tar.bz2", conda_package(index, {"lib/libops.so": library("sm_86"), "lib/libc.so": "GROUP"})
    )
    facts = gpuenv("inspect", path, "--json").json
    assert (facts["cuda"], facts["cudnn"], facts["python"], facts["machine_code"]) == (
        "11.8",
        ">=8.8",
        "3.10",
        ["sm_86"],
    )


def test_a_cpu_wheel_is_not_taken_for_cuda_because_of_other_platforms_requirements(gpuenv):
    requires = ["nvidia-cuda-runtime-cu12==12.8.90; platform_machine == 'x86_64'"]
    path = save(*wheel("torch", "2.8.0", requires, files={"torch/version.py": "cuda: Optional[str] = None\n"}))
    assert gpuenv("inspect", path, "--json").json["cuda"] is None
    assert "no GPU code" in gpuenv("inspect", path).out


@pytest.mark.parametrize("ranges", [True, False])
def test_a_url(gpuenv, world, ranges):
    world.ranges = ranges
    facts = gpuenv("inspect", f"{world.url}/simple/torch/torch-2.0.1-{tag('3.9')}.whl", "--json").json
    assert (facts["cudnn"], facts["machine_code"][-1]) == ("8.5.0.96", "sm_86")
    assert gpuenv("inspect", f"{world.url}/absent.whl").code == 4


@pytest.mark.parametrize("name", ["a.whl", "a-1-0.conda", "a-1-0.tar.bz2", "a.so", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"text", b"\x7fELF\2\1"])
def test_a_damaged_file_is_bad_input(gpuenv, name, content):
    result = gpuenv("inspect", save(name, content))
    assert (result.code, name in result.err) == (2, True)


def test_the_catalog_script_measures_only_what_is_missing(world, tmp_path):
    table = tmp_path / "table.csv"

    def refresh():
        world.requests.clear()
        command = [sys.executable, SCRIPTS / "refresh_catalog.py", "--table", table, "--versions", "<2"]
        code = subprocess.run(command).returncode
        return code, {path for path in world.requests if path.endswith((".whl", ".tar.bz2"))}

    world.faults = {"torch-1.4.0": 404}
    assert refresh()[0] == 1
    world.faults = {}
    code, fetched = refresh()
    assert (code, len(fetched)) == (0, 1)
    rows = {(row["source"], row["version"]): row for row in csv.DictReader(table.read_text().splitlines())}
    assert (len(rows), rows["pypi", "1.10.2"]["code"]) == (5, "sm_37 sm_50 sm_60 sm_70")
    assert rows["conda-forge", "1.10.2"]["cudnn"] == ">=8.2.1"
    assert refresh() == (0, set())


def test_the_sweep_finds_no_wrong_answer(world):
    command = [sys.executable, SCRIPTS / "sweep.py", "--capability", "3.7", "--capability", "12.0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " 0 wrong" in result.stdout


def test_a_package_runs_only_where_all_the_libraries_that_count_do(gpuenv):
    files = {
        "ops/_C.so": elf("_C.so", needs=("libcudart.so.13",), code=("sm_90",)),
        "ops/helper.so": library("sm_80 sm_90"),
    }
    path = save(*wheel("ops", "1.0", files=files))
    facts = gpuenv("inspect", path, "--json").json
    assert (facts["cuda"], facts["links"], facts["verdicts"]) == ("13.0", ["libcudart.so.13"], [])
    assert [gpu["capability"] for gpu in facts["gpus"] if gpu["runs_by"] != "none"] == ["9.0"]
    assert gpuenv("inspect", path, "--gpu", "H100", "--driver", "580.159").code == 0
    result = gpuenv("inspect", path, "--gpu", "H100", "--driver", "550.120")
    assert (result.code, "ops 1.0 is for CUDA 13.0, which needs driver 580.65.06" in result.out) == (1, True)
    assert gpuenv("inspect", path, "--driver", "550.120").code == 2


def test_of_a_library_for_each_cuda_one_has_to_run(gpuenv):
    files = {
        "ops/libops_cuda120.so": elf("libops.so", needs=("libcudart.so.12",), code=("sm_70 sm_80",)),
        "ops/libops_cuda130.so": elf("libops.so", needs=("libcudart.so.13",), code=("sm_80 sm_120",)),
    }
    path = save(*wheel("ops", "1.0", files=files))
    verdicts = gpuenv("inspect", path, "--gpu", "V100", "--gpu", "RTX 5090", "--gpu", "P100", "--json").json["verdicts"]
    assert [verdict["status"] for verdict in verdicts] == ["passed", "passed", "failed"]
    assert [verdict["reason"][-10:] for verdict in verdicts[:2]] == ["CUDA 12.0.", "CUDA 13.0."]


def test_a_framework_is_held_to_machine_code_as_in_a_solve(gpuenv):
    files = {"torch/version.py": "cuda = '12.4'\n", "torch/lib/libtorch_cuda.so": library("sm_80 compute_80")}
    path = save(*wheel("torch", "2.6.0", files=files))
    assert [gpuenv("inspect", path, "--gpu", gpu).code for gpu in ("A100", "H100")] == [0, 1]
