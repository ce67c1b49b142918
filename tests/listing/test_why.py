"""`gpuenv list` and `gpuenv why`, on locks from the loopback world."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.model.names import spec_name
from gpuenv.resolve.context import Context
from tests.conftest import RTX_3080
from tests.support.released import LOCKS, restore
from tests.support.servers.gpu_world import publish  # noqa: F401

# ruff: noqa: F811


def explained(lock):
    """The answer for every package, having checked that each has one and that its paths join up."""
    found = {}
    for package in api.list_packages(lock):
        (answer,) = (
            each for each in api.why(lock, package.name) if (each.name, each.manager) == (package.name, package.manager)
        )
        assert answer.reasons or answer.paths, package
        found[package.name] = answer
    for answer in found.values():
        assert all(user in found[needed].needed_by for path in answer.paths for user, needed in pairwise(path.names))
    return found


def reasons(answer):
    return [reason.text for reason in answer.reasons]


def paths(answer):
    return [" ".join(path.names) for path in answer.paths]


@pytest.mark.parametrize(
    "specs",
    [
        "trainer conda:ffmpeg --source conda",
        "torch==2.0.1 horovod --nvcc 11.7",
        "torch deepspeed[x]",
        "torch==1.13.1 --channel pytorch --channel nvidia",
        "tensorflow==2.3.0 --gpu V100",
        "jax",
        "six --no-torch",
    ],
)
def test_every_package_has_an_answer_and_gpuenv_owns_up_to_what_it_asked_for(solved, monkeypatch, specs):
    problems, solve = [], Context.solve_conda
    monkeypatch.setattr(Context, "solve_conda", lambda self, problem: problems.append(problem) or solve(self, problem))
    lock = solved(*specs.split(), *RTX_3080 * ("--gpu" not in specs))
    answers = explained(lock)
    kinds = {name: {reason.kind for reason in answer.reasons} for name, answer in answers.items()}
    assert [name for name in kinds if "unrecorded" in kinds[name]] == []
    added = {name for name in kinds if "added" in kinds[name] and answers[name].manager == "conda"}
    assert {"python", "pip", "gxx_linux-64"} <= added
    assert added <= {spec_name(spec) for spec in (*problems[-1].specs, *problems[-1].constraints)}


@pytest.mark.parametrize("kind", sorted(path.name for path in LOCKS.iterdir()))
def test_a_released_lock_is_listed_and_explained_without_a_network(gpuenv, world, kind):
    restore(kind)
    lock = api.read_lock(".")
    assert set(explained(lock)) == {each.name for each in (*lock.packages, *lock.source_builds)}
    result = gpuenv("list")
    assert (result.code, f"CUDA {lock.builds[0].cuda}, sm_" in result.out) == (0, True)
    assert "frameworks alone" in result.err
    assert not world.requests


def test_paths_cross_from_wheels_to_conda_in_any_spelling(gpuenv, solved):
    solved("trainer", "--source", "conda", *RTX_3080)
    outputs = {gpuenv("why", name).out for name in ("torch", "PyTorch", "conda:pytorch", "torch>=2")}
    assert outputs == {
        "pytorch 2.10.0 (conda)\n  added by gpuenv: trainer needs it\n"
        "Needed through\n  trainer -> pytorch\nwhere\n  trainer  requested as trainer\n"
    }
    assert "trainer -> pytorch -> nccl" in gpuenv("why", "nccl").out


def test_what_an_add_on_or_an_extra_needs_is_followed(solved, growing):
    growing.wheel("kit", "1.0", ["high; extra == 'more'"])
    answers = explained(solved("torch", "deepspeed", "kit[more]", *RTX_3080))
    assert (answers["deepspeed"].manager, paths(answers["six"])) == ("source", ["deepspeed six"])
    assert paths(answers["low"]) == ["kit high low"]
    assert answers["low"].paths[0].reason.text == "requested as kit[more]"


def test_the_wheels_of_a_conda_packages_extra_are_followed(solved, growing):
    growing.conda("frames", "1.0", depends=["python"])
    growing.wheel("frames", "1.0", ["six; extra == 'old'"])
    answers = explained(solved("conda:frames", "frames[old]", "--no-torch", *RTX_3080))
    assert (answers["frames"].manager, paths(answers["six"])) == ("conda", ["frames six"])


def test_a_gpu_package_shows_its_facts_its_library_and_its_bound(gpuenv, solved, publish):
    publish("speech", "1.0", "sm_80 compute_80 @12.2", opens=["libcublas.so.12"])
    publish("speech", "2.0", "sm_90 @12.2", opens=["libcublas.so.12"])
    answers = explained(solved("speech", *RTX_3080))
    assert reasons(answers["nvidia-cublas-cu12"]) == ["added by gpuenv: speech needs libcublas.so.12"]
    assert paths(answers["nvidia-cublas-cu12"]) == ["speech nvidia-cublas-cu12"]
    assert "sm_86" in answers["speech"].limits[0]
    row = gpuenv("list", "speech").out.splitlines()[-1]
    assert row.split(None, 4) == ["speech", "1.0", "pip", "yes", "CUDA 12.2, sm_80 compute_80 (measured)"]


def test_a_projects_line_is_named_while_its_files_are_there(gpuenv, solved, monkeypatch):
    Path("limits.txt").write_text("low<3\n")
    Path("requirements.txt").write_text("-c limits.txt\ntorch\n\nhigh>=1\n")
    solved("--from", "requirements.txt", "six", *RTX_3080)
    Path("src").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("src")
        assert "requirements.txt:4" in gpuenv("why", "low").out
    (low,) = gpuenv("why", "low", "--json").json["packages"]
    assert (low["paths"][0]["reason"]["file"], low["paths"][0]["reason"]["line"]) == ("requirements.txt", 4)
    assert low["limits"] == ["held to low<3 by the project"]
    assert gpuenv("why", "six").out.endswith("requested as six\n")
    Path("requirements.txt").unlink()
    assert gpuenv("why", "high").out.endswith("requested as high>=1 by the project\n")


def test_the_import_that_brought_a_package_is_named(gpuenv):
    Path("train.py").write_text("import os\nimport six\n")
    assert gpuenv("revive", "--no-install", *RTX_3080).code == 0
    assert "requested as six in train.py:2" in gpuenv("why", "six").out


def test_millions_of_paths_and_a_cycle_give_a_short_answer(gpuenv, solved):
    lock = solved("six", "--no-torch", *RTX_3080)
    six, layers = lock.find("six"), [[f"p{depth}-{place}" for place in range(12)] for depth in range(8)]
    needs = {"six": layers[0], "bottom": ["six"]}
    needs |= {name: below for layer, below in pairwise([*layers, ["bottom"]]) for name in layer}
    web = [replace(six, name=name, dependencies=dict.fromkeys(names, "*")) for name, names in needs.items()]
    api.write_outputs(lock.with_changes(packages=(*lock.managed_by("conda"), *web)), ".")
    short, whole = gpuenv("why", "bottom").out, gpuenv("why", "bottom", "-v").out
    assert (short.count("-> bottom"), "and 4 more" in short, whole.count("-> bottom")) == (8, True, 12)
    assert gpuenv("why", "six").out == "six 1.16.0 (pip)\n  requested as six\n"


def test_an_unknown_name_gets_the_near_ones(gpuenv, solved):
    solved("torch", *RTX_3080)
    for command, name, near in (("why", "nunpy", "numpy"), ("list", "cudnn", "cudnn-cu12"), ("why", "", "''")):
        result = gpuenv(command, name)
        assert (result.code, "has no package" in result.err, near in result.err) == (2, True, True)
    assert "It is for linux-64 with a GPU" in gpuenv("list", "--gpu", "none").err
