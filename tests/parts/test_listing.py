"""`list` and `why` on a lock with several parts."""

from gpuenv import api
from tests.listing.test_why import explained
from tests.parts.conftest import EVERYWHERE, MAC, NONE
from tests.support.servers.gpu_world import publish  # noqa: F401
from tests.support.servers.world import PYTHON

# ruff: noqa: F811


def test_each_part_is_explained_and_a_name_finds_the_part_that_has_it(gpuenv, solved):
    lock = solved("torch", "onnxruntime-gpu", "wrapper", *EVERYWHERE)
    for part in lock.parts:
        kinds = {reason.kind for answer in explained(part).values() for reason in answer.reasons}
        assert "unrecorded" not in kinds
    result = gpuenv("why", "onnxruntime", "--json")
    assert result.json["part"] == {"platform": "linux-64", "for_gpu": False}
    assert "onnxruntime-gpu" in result.json["packages"][0]["reasons"][0]["text"]
    assert gpuenv("list", "torch", "--json").json["part"]["for_gpu"]
    assert [each.gpu for part in lock.parts[1:] for each in api.list_packages(part, ["torch"])] == [None, None]


def test_a_part_without_a_gpu_is_not_said_to_wait_for_a_driver(gpuenv, solved):
    solved("torch", "lagging", *EVERYWHERE)
    rows = gpuenv("list", "--outdated", "torch", "lagging", *MAC, "--json").json["outdated"]
    causes = {row["name"]: row["blocked_by"] for row in rows}
    assert "driver" not in causes["torch"]
    assert "no wheel" in causes["lagging"]
    (torch,) = gpuenv("list", "--outdated", "torch", *NONE, "--json").json["outdated"]
    assert torch["blocked_by"] == "it keeps to the version of the part for linux-64 with a GPU"


def test_a_package_that_only_the_gpus_have_is_upgraded_for_another_parts_sake(gpuenv, solved, growing, publish):
    publish("attention", "1.0", "sm_80 @12.8", requires=["torch==2.10.0"])
    solved("torch", "attention==1.0", "--gpu", "A100", "--driver", "580", "--python", PYTHON, *MAC)
    publish("attention", "2.0", "sm_80 @13.0", requires=["torch==2.11.0"])
    (torch,) = gpuenv("list", "--outdated", "torch", *MAC, "--json").json["outdated"]
    assert (torch["available"], torch["args"]) == ("2.11.0", ["--upgrade", "attention>=1.0", "torch"])
