"""One lock for GPUs, for Linux without one, and for a Mac."""

import shlex
from pathlib import Path

import pytest
import yaml

from gpuenv import api
from gpuenv.export.setup_script.script import script_plan
from tests.conftest import RTX_3080
from tests.parts.conftest import EVERYWHERE, GPU, MAC, NONE, versions
from tests.support.servers.world import PYTHON

LOCK = Path("conda-lock.yml")
LABELS = ["linux-64 with a GPU", "linux-64 without a GPU", "osx-arm64"]


def labels(lock=None):
    return [part.label for part in (lock or api.read_lock(".")).parts]


def test_each_part_has_the_same_versions_and_only_the_first_has_cuda(gpuenv):
    result = gpuenv("solve", "torch", "low", "lagging", *EVERYWHERE, "--json")
    lock = api.read_lock(".")
    assert labels(lock) == [part["label"] for part in result.json["parts"]] == LABELS
    # The other parts could have had torch 2.11.
    assert (versions(lock, "torch"), versions(lock, "low")) == (["2.10.0"] * 3, ["2.0"] * 3)
    assert versions(lock, "lagging") == ["2.0", "2.0", "1.0"]
    assert result.json["parts"][2]["other_versions"] == [{"name": "lagging", "version": "1.0", "first": "2.0"}]
    with_cuda = [any(word in p.url for p in part.packages for word in ("cuda", "nvidia")) for part in lock.parts]
    assert with_cuda == [True, False, False]
    entries = yaml.safe_load(LOCK.read_text())["package"]
    kinds = {(entry["platform"], entry["category"], entry["optional"]) for entry in entries}
    assert kinds == {("linux-64", "main", False), ("linux-64", "cpu", True), ("osx-arm64", "main", False)}
    written = LOCK.read_bytes()
    assert (gpuenv("solve").code, LOCK.read_bytes()) == (0, written)


def test_what_exists_only_for_cuda_is_left_out_by_name(gpuenv):
    result = gpuenv("solve", "torch", "wrapper", "kernels-gpu", "needs-nccl", "onnxruntime-gpu", *EVERYWHERE)
    assert result.code == 0, result.out + result.err
    lock = api.read_lock(".")
    for part in lock.platforms[1:]:
        assert part.left_out == {
            "kernels-gpu": "its libraries are built for CUDA",
            "needs-nccl": "it needs nvidia-nccl-cu12",
            "xformers": "wrapper asks for it, and it is only for CUDA",
        }
        assert part.versions.keys().isdisjoint([*part.left_out, "nvidia-nccl-cu12", "onnxruntime-gpu"])
        assert (part.versions["onnxruntime"], part.versions["six"]) == ("1.20.0", "1.16.0")
    assert result.out.count("kernels-gpu: its libraries are built for CUDA") == 2
    assert "Left out: kernels-gpu, as its libraries" in gpuenv("list", *NONE).err
    assert "leaves out needs-nccl: it needs nvidia-nccl-cu12" in gpuenv("why", "needs-nccl", *MAC).err


def test_tensorflow_is_the_wheel_without_cuda_whoever_asks_for_it(solved):
    for spec in ("tensorflow[and-cuda]", "tf-models"):
        wheels = [
            {p.name for p in part.managed_by("pip") if "tensorflow" in p.name}
            for part in solved(spec, *GPU, *NONE).parts
        ]
        assert wheels == [{"tensorflow"}, {"tensorflow-cpu"}]


def test_tensorflow_gets_a_numpy_that_it_imports_with_in_every_part(solved):
    assert versions(solved("tensorflow", "numpy", *GPU, *NONE), "numpy") == ["2.2.0"] * 2


def test_a_tensorflow_that_only_loads_data_is_not_verified_on_the_gpu(solved):
    lock = solved("torch", "tensorflow-cpu", *GPU, *NONE)
    assert [script_plan(part)["frameworks"] for part in lock.parts] == [["torch"], ["torch", "tensorflow"]]


def test_pytorchs_index_gives_both_parts_for_linux_the_same_release(solved, world):
    lock = solved("torch==2.14.1", "--torch-index", f"{world.url}/whl", *GPU, *NONE)
    assert versions(lock, "torch") == ["2.14.1+cu126", "2.14.1+cpu"]


def test_a_torch_without_a_cpu_build_gives_way_to_the_nearest_unless_it_is_pinned(gpuenv, solved):
    assert versions(solved("torch", "legacy", *GPU), "torch") == ["2.0.1"]
    written = LOCK.read_bytes()
    result = gpuenv("solve", *NONE)
    assert (result.code, "For linux-64 without a GPU: " in result.out, LOCK.read_bytes()) == (1, True, written)
    assert versions(solved("torch>=2.1", *NONE, "--gpu", "H100", "--upgrade"), "torch") == ["2.16.0", "2.14.1"]


def test_what_conda_supplies_to_one_part_has_the_version_of_the_others_wheel(gpuenv, solved):
    solved("torch", "numpy<2", *GPU)
    assert gpuenv("add", "numpy>=1").code == 0
    numpys = [part.find("numpy") for part in solved(*NONE).parts]
    assert [(numpy.manager, numpy.version) for numpy in numpys] == [("pip", "1.26.4"), ("conda", "1.26.4")]


def test_a_merge_keeps_the_machines_of_both_sides(solved):
    solved("torch", *GPU, *NONE)
    ours = LOCK.read_text()
    solved(*MAC, "--drop-target", "none")
    LOCK.write_text(f"{'<' * 7} ours\n{ours}{'=' * 7}\n{LOCK.read_text()}{'>' * 7} theirs\n")
    assert labels(solved()) == LABELS


def test_no_gpu_check_keeps_a_package_in_every_part(solved):
    assert versions(solved("kernels-gpu", "--no-gpu-check", "kernels-gpu", *GPU, *NONE), "kernels-gpu") == ["1.0"] * 2


def test_machines_join_a_lock_and_leave_it_without_moving_the_others(gpuenv, solved):
    first = solved("torch", "six", *GPU)
    written = LOCK.read_bytes()
    assert labels(solved(*NONE)) == LABELS[:2]
    assert solved(*MAC).parts[0] == first
    lock = solved("--gpu", "A100")
    assert (labels(lock), [str(target.capability) for target in lock.targets]) == (LABELS, ["8.0"])
    solved(*RTX_3080, "--drop-target", "none", "--drop-target", "osx-arm64")
    assert LOCK.read_bytes() == written
    result = gpuenv("solve", "--drop-target", "gpu")
    assert (result.code, "would leave no machine" in result.err) == (2, True)


def test_a_lock_without_gpus_gains_them_later(solved):
    assert labels(solved("torch==2.10.0", *NONE, "--python", PYTHON)) == LABELS[1:2]
    assert labels(solved(*RTX_3080)) == LABELS[:2]


def test_a_package_that_a_mac_cannot_have_is_refused_with_commands_that_work(gpuenv):
    result = gpuenv("solve", "torch", "linux-only", *EVERYWHERE)
    said = result.out + result.err
    assert (result.code, LOCK.exists()) == (1, False)
    assert "For osx-arm64: " in said
    offer = next(line for line in said.splitlines() if "gpuenv solve" in line and "sys_platform" in line)
    assert gpuenv(*shlex.split(offer.partition("gpuenv ")[2])).code == 0
    assert versions(api.read_lock("."), "linux-only") == ["1.0", "1.0", None]


def test_add_remove_and_upgrade_change_every_part(gpuenv, solved):
    solved("torch", "low<2", *EVERYWHERE)
    result = gpuenv("add", "six", "xformers")
    assert (result.out.count("added 1.16.0"), "xformers for osx-arm64: it is only for CUDA" in result.out) == (1, True)
    assert versions(api.read_lock("."), "six") == ["1.16.0"] * 3
    assert gpuenv("remove", "six").code == gpuenv("add", "low>=1").code == 0
    lock = api.read_lock(".")
    assert (versions(lock, "six"), versions(lock, "low")) == ([None] * 3, ["1.0"] * 3)
    (row,) = gpuenv("list", "--outdated", "low", *MAC, "--json").json["outdated"]
    assert row["available"] == "2.0"
    assert versions(solved("--upgrade", "low"), "low") == ["2.0"] * 3


@pytest.mark.parametrize(
    "machines",
    ['targets = ["RTX 3080", "none", "osx-arm64"]', 'targets = ["RTX 3080", "none"]\nplatforms = ["osx-arm64"]'],
)
def test_settings_name_the_machines_and_a_lock_for_others_is_stale(gpuenv, solved, machines):
    dependencies = """dependencies = ["torch", "six; sys_platform == 'darwin'"]"""
    head = f'[project]\nname = "ours"\nversion = "1"\n{dependencies}\n[tool.gpuenv]\npython = "{PYTHON}"\n'
    Path("pyproject.toml").write_text(f"{head}{machines}\n")
    lock = solved()
    assert (labels(lock), versions(lock, "six")) == (LABELS, [None, None, "1.16.0"])
    assert gpuenv("solve", "--locked").code == 0
    assert labels(solved("--drop-target", "none")) == LABELS[::2]
    result = gpuenv("solve", "--locked")
    assert (result.code, "--gpu none" in result.err) == (1, True)
    assert labels(solved("--gpu", "A100")) == LABELS
    Path("pyproject.toml").write_text(f'{head}targets = ["RTX 3080"]\n')
    assert labels(solved()) == LABELS[:1]
    assert labels(solved(*NONE)) == LABELS[:2]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--platform", "win-64"), "--platform must be linux-64, linux-aarch64 or osx-arm64"),
        ((*NONE, "--driver", "550"), "--driver goes with a GPU"),
        ((*NONE, "--drop-target", "mac"), "--drop-target must be"),
    ],
)
def test_bad_flags(gpuenv, flags, said):
    result = gpuenv("solve", "torch", *flags)
    assert (result.code, said in result.err) == (2, True)


def test_a_lock_that_lost_a_parts_packages_is_damaged(gpuenv, solved):
    solved("torch", *EVERYWHERE)
    document = yaml.safe_load(LOCK.read_text())
    document["package"] = [entry for entry in document["package"] if entry["category"] != "cpu"]
    LOCK.write_text(yaml.safe_dump(document))
    result = gpuenv("install")
    assert (result.code, "is damaged" in result.err) == (2, True)
