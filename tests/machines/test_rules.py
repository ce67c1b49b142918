"""The pure rules, on examples whose answers come from NVIDIA's documents."""

from dataclasses import replace

import pytest
from packaging.version import Version

from gpuenv.model.gpu_facts import Evidence
from gpuenv.model.machine.capability import Arch, Capability, machine_code_for
from gpuenv.model.machine.driver import Driver
from gpuenv.model.machine.target import Target
from gpuenv.model.release import Release
from gpuenv.model.request import Policy
from gpuenv.packages.torch.architectures import arch_list
from gpuenv.rules import cudnn
from gpuenv.rules.eligibility import Cause, driver_obstacle, lowest_driver, obstacles
from gpuenv.rules.gpus import find_card
from gpuenv.rules.inference import describe
from gpuenv.rules.toolkit import toolkit
from gpuenv.tables import rows
from tests.support.servers.world import MEASURED

C = Capability.parse


def target(gpu, driver=None, **facts):
    return Target(capability=C(gpu), driver=driver and Driver(driver), **facts)


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("sm_86", "8.9", True),
        ("sm_86", "8.0", False),
        ("sm_86", "9.0", False),
        ("sm_100", "10.3", True),
        ("sm_100", "12.0", False),
        ("sm_100a", "10.3", False),
        ("sm_90a", "9.0", True),
        ("sm_100f", "10.7", True),
        ("sm_121f", "12.0", False),
        ("sm_80", "8.7", False),
        ("sm_87", "8.9", False),
        ("sm_87", "8.7", True),
    ],
)
def test_machine_code(code, gpu, runs):
    assert Arch.parse(code).runs_on(C(gpu)) is runs
    assert (code in machine_code_for(C(gpu))) is runs


@pytest.mark.parametrize(
    ("driver", "floor", "meets"),
    [
        ("418", "418.39", True),
        ("418.30", "418.39", False),
        ("550.120", "550.54.14", True),
        ("450.80", "450.80.02", True),
        ("525.60.11", "525.60.13", False),
        ("410.79", "418.39", False),
    ],
)
def test_a_short_driver_is_the_newest_with_that_prefix(driver, floor, meets):
    assert Driver.parse(driver).meets(Driver(floor)) is meets


def test_a_cuda_version_given_as_the_driver_is_recognised():
    with pytest.raises(ValueError, match="looks like a CUDA version"):
        Driver.parse("12.4")


@pytest.mark.parametrize(
    ("gpu", "driver", "cause"),
    [
        ("12.0", "535", Cause.DRIVER_TOO_OLD),
        ("8.6", "450", Cause.DRIVER_TOO_OLD),
        ("8.6", "455", None),
        ("3.7", "470", None),
        ("3.7", "495", Cause.DRIVER_TOO_NEW),
        ("7.0", "580", None),
        ("7.0", "590", Cause.DRIVER_TOO_NEW),
        ("7.5", "900", None),
        ("14.0", "535", Cause.DRIVER_TOO_OLD),
    ],
)
def test_the_driver_must_know_the_card(gpu, driver, cause):
    obstacle = driver_obstacle(target(gpu, driver))
    assert (obstacle and obstacle.cause) == cause


@pytest.mark.parametrize(
    ("build", "where", "policy", "causes"),
    [
        (("pypi", "2.10.0", "12.8"), target("8.6", "550"), Policy(), []),
        (("pypi", "2.10.0", "12.8"), target("8.6", "550"), Policy(strict_driver=True), [Cause.DRIVER_TOO_OLD]),
        (("pypi", "2.10.0", "12.8"), target("6.1", "550"), Policy(), [Cause.GPU_TOO_OLD]),
        (("pypi", "2.10.0", "12.8"), target("8.6", glibc=Release(2, 17)), Policy(), [Cause.GLIBC]),
        (("pypi", "2.10.0", "12.8"), target("8.6", "527.00"), Policy(), []),
        (("pypi", "2.10.0", "12.8"), target("8.6", "527.00", wsl=True), Policy(), [Cause.DRIVER_TOO_OLD]),
        (("pypi", "1.10.2", "10.2"), target("7.5", "418"), Policy(), [Cause.DRIVER_TOO_OLD]),
        (("pypi", "1.0.1", "9.0"), target("7.5", "418"), Policy(), [Cause.CUDNN]),
        (("conda-forge", "2.5.1", "11.8"), target("3.7"), Policy(), [Cause.CUDNN]),
        (("conda-forge", "2.5.1", "11.8"), target("9.0"), Policy(), [Cause.GPU_TOO_NEW]),
        (("conda-forge", "2.5.1", "11.8"), target("9.0"), Policy(allow_ptx_jit=True), []),
        (("conda-forge", "2.10.0", "12.9"), target("13.0", "570"), Policy(allow_ptx_jit=True), [Cause.DRIVER_TOO_OLD]),
    ],
)
def test_obstacles(build, where, policy, causes):
    assert [obstacle.cause for obstacle in obstacles(MEASURED[build], where, policy)] == causes


def test_the_lowest_driver_is_the_cards_when_that_is_higher_than_the_cudas():
    build = MEASURED["pypi", "2.10.0", "12.8"]
    assert str(lowest_driver([build], target("8.6"), Policy())) == "525.60.13"
    assert str(lowest_driver([build], target("12.0"), Policy())) == "570"


def test_cudnn_is_capped_for_the_cards_that_it_dropped():
    assert cudnn.usable(12, [C("7.0")], Version("9.3"), or_later=True).end == Version("9.11")
    assert cudnn.usable(12, [C("7.0"), C("12.0")], Version("9.3"), or_later=True) == cudnn.Span(
        Version("9.7"), Version("9.11")
    )
    assert cudnn.usable(11, [C("3.7")], Version("8.2"), or_later=True).end == Version("8.8")
    assert cudnn.usable(12, [C("7.0")], Version("9.17"), or_later=True) is None
    assert cudnn.usable(14, [C("9.0")], Version("10.0"), or_later=False)


def test_a_cuda_release_beyond_the_table_follows_from_the_last():
    assert str(toolkit(Release(13, 9)).linux.floor) == "580.65.06"
    future = replace(MEASURED["pypi", "2.16.0", "13.2"], cuda=Release(14, 0))
    assert obstacles(future, target("9.0", "620"), Policy())
    assert not obstacles(future, target("9.0", "700"), Policy())


@pytest.mark.parametrize(
    ("version", "cuda", "evidence", "has", "lacks"),
    [
        ("2.10.0", "12.9", Evidence.MEASURED, "5.0", "3.7"),
        ("2.13.0", "12.9", Evidence.DECLARED, "7.0", "3.7"),
        ("2.0.0", "11.8", Evidence.DECLARED, "8.9", "9.0"),
        ("1.8.0", "11.0", Evidence.INFERRED, "8.0", "9.0"),
        ("2.30.0", "13.4", Evidence.INFERRED, "12.0", "7.0"),
    ],
)
def test_conda_builds_carry_their_evidence(version, cuda, evidence, has, lacks):
    build = describe("torch", Version(version), Release.parse(cuda), "conda-forge", "linux-64")
    assert (build.evidence, build.code.runs_on(C(has)), build.code.runs_on(C(lacks))) == (evidence, True, False)


@pytest.mark.parametrize(
    ("gpus", "torch", "nvcc", "expected"),
    [
        ("8.9 6.1", "2.10", "12.9", "6.1;8.9"),
        ("8.9 8.6", "2.0.1", "11.7", "8.6"),
        ("10.3", "2.7.1", "12.9", "10.0"),
        ("9.0", "1.13", "11.7", "8.6+PTX"),
    ],
)
def test_the_arch_list_has_only_names_that_torch_and_nvcc_know(gpus, torch, nvcc, expected):
    assert arch_list(map(C, gpus.split()), Version(torch), Release.parse(nvcc)) == expected


@pytest.mark.parametrize(
    ("typed", "capability"),
    [
        *((name, "8.6") for name in ("rtx3080", "NVIDIA GeForce RTX 3080", " RTX-3080 ", "3080", "RTX 3080 10GB")),
        *((name, "8.6") for name in ("8.6", "sm_86", "SM86", "86", "a10", "A40", "rtxa4000", "a6000", "3050")),
        *((name, "8.0") for name in ("a100", "A100 80GB", "a100-80g", "NVIDIA A100-SXM4-80GB MIG 1g.10gb")),
        *((name, "7.5") for name in ("t4", "2080ti", "GeForce RTX 2080 with Max-Q Design", "Quadro RTX 6000")),
        ("H100 SXM", "9.0"),
        ("sm_90a", "9.0"),
        ("v100", "7.0"),
        ("980", "5.2"),
        ("120", "12.0"),
        ("sm_130", "13.0"),
        ("RTX 6000 Ada", "8.9"),
    ],
)
def test_gpu_names_as_people_type_them(typed, capability):
    assert find_card(typed).capability == C(capability)


def test_every_name_in_the_table_finds_its_own_capability():
    assert [row["name"] for row in rows("gpus") if find_card(row["name"]).capability != C(row["capability"])] == []


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("titan x", "ambiguous.*sm_52.*sm_61"),
        ("RTX 6000", "ambiguous"),
        ("rtx 3008", "Did you mean.*3080"),
        ("", "Unknown"),
    ],
)
def test_unclear_gpu_names_get_suggestions(typed, message):
    with pytest.raises(ValueError, match=message):
        find_card(typed)
