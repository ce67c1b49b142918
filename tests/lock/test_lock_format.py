"""Lock format 2: all that it has room for is written and read back, and what no command uses yet is refused."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from gpuenv import api
from gpuenv.lock.file import parse_lock, render_lock
from gpuenv.model.gpu_facts import Evidence, GpuFacts, LibraryFacts
from gpuenv.model.machine.capability import GpuCode
from gpuenv.model.release import Release
from tests.conftest import RTX_3080

LOCK = Path("conda-lock.yml")
KERNELS = LibraryFacts(
    path="ops/_C.so",
    code=GpuCode.of(["sm_86", "sm_90a", "compute_90"]),
    cuda=Release(12, 4),
    evidence=Evidence.MEASURED,
    needs=("libcublas.so.12",),
    opens=("libcudnn.so.9",),
    links_torch=True,
)


def with_package(lock, name, **changes):
    return lock.with_changes(packages=tuple(replace(p, **changes) if p.name == name else p for p in lock.packages))


def with_gpus_on_arm(lock):
    on_arm = replace(lock.platforms[0], platform="linux-aarch64")
    return replace(lock, platforms=(*lock.platforms, on_arm))


LATER_FEATURES = [
    ("GPUs on several platforms", with_gpus_on_arm),
]


def test_what_the_format_has_room_for_is_read_back_whole_and_never_half_installed(gpuenv, solved):
    lock = solved("torch", "six", *RTX_3080)
    for feature, change in LATER_FEATURES:
        LOCK.write_text(render_lock(change(lock), Path()))
        assert parse_lock(LOCK.read_text(), LOCK) == change(lock) != lock
        assert str(Path.cwd()) not in LOCK.read_text()
        for command in ("install", "check", "solve"):
            result = gpuenv(command)
            assert (result.code, f"uses {feature}, which this gpuenv cannot install" in result.err) == (2, True)


def test_any_package_may_have_gpu_facts(solved):
    facts = GpuFacts(libraries=(KERNELS, replace(KERNELS, cuda=None)), source="pypi", torch="==2.10.*")
    api.write_outputs(with_package(solved("torch", "six", *RTX_3080), "six", gpu=facts), ".")
    lock = api.read_lock(".")
    assert (lock.find("six").gpu, [build.framework for build in lock.builds]) == (facts, ["torch"])


def test_a_wheel_has_its_edges_to_condas_packages(solved):
    trainer = solved("trainer", "--source", "conda", *RTX_3080).find("trainer")
    assert (trainer.dependencies, trainer.also_needs) == ({}, ("numpy", "pytorch"))


def test_a_framework_whose_facts_were_removed_is_not_taken_for_an_ordinary_package(solved):
    solved("torch", *RTX_3080)
    document = yaml.safe_load(LOCK.read_text())
    metadata = document["metadata"]["custom_metadata"]
    (platform,) = json.loads(metadata["gpuenv_platforms"])
    del platform["packages"]["pip:torch"]["gpu"]
    metadata["gpuenv_platforms"] = json.dumps([platform])
    LOCK.write_text(yaml.safe_dump(document))
    with pytest.raises(api.InputError, match="lacks the GPU facts of a framework"):
        api.read_lock(".")
