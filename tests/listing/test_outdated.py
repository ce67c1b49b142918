"""What `gpuenv list --outdated` shows is what `gpuenv solve` then gives."""

import shutil
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.listing import outdated as module
from tests.conftest import RTX_3080
from tests.support.servers.gpu_world import publish  # noqa: F401
from tests.support.servers.world import PYTHON, tag

# ruff: noqa: F811

NO_TORCH = ("--no-torch", "--python", PYTHON, *RTX_3080)


@pytest.fixture
def outdated(gpuenv):
    """Returns the rows by name, having held each version on offer to a real solve."""

    def rows(*arguments):
        files = {path: path.read_bytes() for path in Path().iterdir()}
        result = gpuenv("list", "--outdated", "--json", *arguments)
        assert result.code == 0, result
        assert {path: path.read_bytes() for path in Path().iterdir()} == files
        found = {row["name"]: row for row in result.json["outdated"]}
        for args in {tuple(row["args"]) for row in found.values() if row["available"]}:
            assert gpuenv("solve", *args).code == 0
            for row in (row for row in found.values() if tuple(row["args"]) == args):
                assert api.list_packages(api.read_lock("."), [row["name"]])[0].version == row["available"]
            for path, data in files.items():
                path.write_bytes(data)
        return {name: (row["available"], " ".join(row["args"]), row["blocked_by"]) for name, row in found.items()}

    return rows


def test_each_kind_of_blocker_is_named(solved, outdated, growing, publish):
    for name in ("free", "big-glibc", "new-python", "capped"):
        growing.wheel(name, "1.0")
    growing.wheel("capping", "1.0", ["capped<2"])
    growing.conda("codec", "1.0")
    for name in ("card", "driver"):
        publish(name, "1.0", "sm_80 @12.2")
    solved("free", "big-glibc", "new-python", "capping", "card", "driver", "conda:codec", *NO_TORCH)
    assert outdated() == {}
    for name, version in (("free", "2.0"), ("free", "3.0rc1"), ("capped", "1.5"), ("capped", "2.0")):
        growing.wheel(name, version)
    growing.wheel("big-glibc", "2.0", tag=tag(PYTHON, "manylinux_2_39_x86_64"))
    growing.wheel("new-python", "2.0", tag=tag("3.19"))
    growing.conda("codec", "1.1")
    publish("card", "1.5", "sm_80 @12.2")
    publish("card", "2.0", "sm_90 @12.2")
    publish("driver", "2.0", "sm_80 @13.0")
    rows = outdated()
    assert {name: row[:2] for name, row in rows.items() if row[0]} == {
        name: (version, f"--upgrade {name}")
        for name, version in {"free": "2.0", "capped": "1.5", "card": "1.5", "codec": "1.1"}.items()
    }
    causes = {"big-glibc": "glibc 2.39", "new-python": f"Python {PYTHON}", "card": "sm_86", "driver": "driver 580"}
    causes["capped"] = "capping 1.0 needs capped<2"
    assert {name for name, row in rows.items() if row[2]} == set(causes)
    assert [rows[name] for name, cause in causes.items() if cause not in rows[name][2]] == []


def test_a_pinned_torch_moves_with_its_companion_as_far_as_the_driver_allows(gpuenv, solved, outdated):
    solved("torch==2.6.0", "torchvision==0.21.0", "--source", "pip", *RTX_3080)
    rows, args = outdated("pytorch", "torchvision"), "--upgrade torch>=2.6.0 torchvision>=0.21.0"
    assert (rows["torch"][:2], rows["torchvision"][:2]) == (("2.10.0", args), ("0.25.0", args))
    assert rows["torch"][2].startswith("the request has torch==2.6.0; torch 2.11.0 (CUDA 13.0, PyPI) needs driver 580")
    assert "goes with torch" in rows["torchvision"][2]
    text = gpuenv("list", "--outdated").out
    assert "--upgrade 'torch>=2.6.0' 'torchvision>=0.21.0'" in text
    assert "nvidia-cudnn-cu12 (-v says why)" in text


def test_gpu_packages_that_hold_each_other_back_are_offered_together(solved, outdated, publish, growing):
    growing.wheel("bystander", "1.0")
    publish("attention", "1.0", "sm_80 @12.4", requires=["torch==2.6.0"])
    solved("torch==2.6.0", "attention", "bystander==1.0", "--source", "pip", *RTX_3080)
    publish("attention", "2.0", "sm_80 @12.6", requires=["torch==2.7.1"])
    growing.wheel("bystander", "2.0")
    rows, args = outdated(), "--upgrade torch>=2.6.0 attention"
    assert (rows["torch"][:2], rows["attention"][:2]) == (("2.7.1", args), ("2.0", args))
    assert outdated("attention") == {"attention": ("2.0", args, None)}


def test_a_framework_that_must_come_from_conda_is_compared_with_condas(solved, outdated):
    solved("torch", "--source", "conda", "--gpu", "H100", "--driver", "580")
    assert outdated("torch") == {"pytorch": (None, "", "the channels have no CUDA build of 2.14.1")}


def test_the_number_of_solves_is_bounded_however_many_packages_are_outdated(solved, outdated, growing, monkeypatch):
    names = [f"{kind}{number}" for kind in ("loose", "pin") for number in range(3)]
    for name in names:
        growing.wheel(name, "1.0")
    Path("requirements.txt").write_text("".join(name + "==1.0" * ("pin" in name) + "\n" for name in names))
    solved("--from", "requirements.txt", *NO_TORCH)
    for name in names:
        growing.wheel(name, "2.0", day="2099-01-01")
    monkeypatch.setattr(module, "MOST_SOLVES", 1)
    rows = outdated()
    assert {name: row[0] for name, row in rows.items()} == dict.fromkeys(names, "2.0")
    assert {row[1] for row in rows.values()} == {
        "--upgrade loose0",
        "--upgrade",
        "--upgrade pin0>=1.0 pin1>=1.0 pin2>=1.0",
    }


def test_a_date_blocks_and_the_cache_answers_offline(solved, outdated, growing, world):
    growing.wheel("dated", "1.0", day="2020-01-01")
    growing.wheel("dated", "2.0", day="2025-01-01")
    solved("dated", "--exclude-newer", "2024-01-01", *NO_TORCH)
    expected = {"dated": (None, "", "it came after 2024-01-01 (see --exclude-newer)")}
    assert outdated() == expected
    growing.reset()
    assert (outdated("--offline"), growing.requests) == (expected, [])


def test_a_source_that_only_the_lock_names_is_not_contacted(gpuenv, solved, world):
    solved("six", "--channel", "nvidia", *NO_TORCH)
    shutil.copytree(".", "../clone")
    world.reset()
    result = gpuenv("list", "--outdated", "--lock", "../clone")
    assert (result.code, world.requests) == (2, [])
    assert "gpuenv solve -o ../clone --channel nvidia" in result.err
