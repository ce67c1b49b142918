import json
import shutil
from pathlib import Path

import pytest

from gpuenv.resolve import context
from tests.conftest import RTX_3080, pick
from tests.support.servers.world import tag

pytestmark = pytest.mark.usefixtures("world")

CASES = [
    ("torch==1.4.0 --gpu 3080 --driver 550.120", "sm_86", ["torch==1.10.2", "torch==2.1.0"]),
    ("torch==1.4.0 torchvision==0.5.0 --gpu 3080", "stop at sm_75", ["torch==2.0.1 torchvision==0.15.2 --gpu"]),
    ("--gpu 5090 --driver 535", "Driver 535 is too old", ["--driver 570"]),
    ("--gpu K80 --driver 535", "Kepler cards end at 470", ["--driver 470"]),
    (
        "torch==2.11.0 --gpu 3080 --driver 550",
        "needs driver 580.65.06",
        ["torch==2.10.0", "--driver 580", "--torch-index"],
    ),
    ("torch==2.11.0 --gpu V100", "start at sm_75", ["torch==2.10.0", "--torch-index"]),
    ("torch==2.10.0 --gpu 3080 --driver 550 --strict-driver", "needs driver 570.26", ["torch==2.10.0 --gpu"]),
    ("torch==1.10.2 --gpu 3080 --source pip", "sm_86", ["torch==1.10.2 --gpu"]),
    ("torch==2.0.1 --python 3.13 --gpu T4", "3.8, 3.9, 3.10 and 3.11", ["torch==2.0.1 --gpu", "torch==2.6.0"]),
    ("torch==2.0.1 --cuda 12 --gpu T4", "It is there for CUDA 11.7", ["torch==2.0.1 --gpu"]),
    ("torch==2.14.1 --gpu T4", "no CUDA build of torch==2.14.1", ["torch==2.16.0"]),
    (
        "torch==2.6.0 torchvision==0.15.2 --gpu T4",
        "goes with torchvision 0.21.0",
        ["torch==2.6.0 torchvision==0.21.0 --gpu"],
    ),
    ("torch==2.3.1 --gpu T4", "would run, but it needs libmagma >=2.7, which the channels lack", ["torch=="]),
    ("torch==2.0.1 numpy==2.2.0 --gpu T4", "needs numpy<2, not 2.2.0: it was compiled", ["torch==2.5.1"]),
    ("--gpu sm_130", "stop at sm_120", ["--allow-ptx-jit"]),
    ("six high low==1.0 trainer --gpu T4", "clash with each other: high and low==1.0.", ["six high low trainer"]),
    ("six absent --gpu T4", "PyPI has no package named absent.", ["six --gpu"]),
    ("six==9 --gpu T4", "PyPI has no release that matches six==9.", ["six --gpu"]),
    ("conda:absent --gpu T4", "conda:absent cannot be installed from conda-forge.", ["torch --gpu"]),
    ("legacy --gpu H100", "legacy can use torch 2.0.1 at the newest", ["torch --gpu"]),
    ("torch==2.0.1 numpy>=2 --gpu T4", "needs numpy<2, not numpy>=2: it was compiled", ["torch==2.5.1"]),
    ("compiled --python 3.12 --gpu T4", "compiled has no wheels", ["compiled --gpu"]),
]


@pytest.mark.parametrize(("arguments", "cause", "offers"), CASES, ids=[case[0] for case in CASES])
def test_a_refusal_names_its_cause_and_its_alternatives_solve(gpuenv, arguments, cause, offers):
    result = gpuenv("solve", *arguments.split(), "--json")
    assert (result.code, list(Path().iterdir())) == (1, [])
    assert cause in result.json["reason"]
    alternatives = result.json["alternatives"]
    assert len(offers) <= len(alternatives) <= 3
    for offer, alternative in zip(offers, alternatives, strict=False):
        assert offer in " ".join(alternative["args"])
    assert [a["solved"] for a in alternatives] == ["--torch-index" not in a["args"] for a in alternatives]
    for alternative in (alternative for alternative in alternatives if alternative["solved"]):
        assert gpuenv("solve", *alternative["args"]).json["solved"] is True


def test_the_text_is_short_and_keeps_the_users_other_flags(gpuenv):
    result = gpuenv("solve", "torch==1.4.0", *RTX_3080, "-o", "my env", "--verify")
    assert len((result.out + result.err).splitlines()) <= 12
    assert "  gpuenv solve torch==1.10.2 --gpu 'RTX 3080' --driver 550.120 -o 'my env' --verify\n" in result.out


def test_the_solvers_own_words_are_behind_v(gpuenv):
    arguments = ("solve", "high", "low==1.0", "torch==1.4.0", "--gpu", "T4")
    quiet, verbose = gpuenv(*arguments), gpuenv(*arguments, "-v")
    assert "No solution found" not in quiet.out + quiet.err
    assert "No solution found" in verbose.err


def profiles(kinds, count):
    for number in range(count):
        name, capability, driver = kinds[number % len(kinds)]
        gpus = [{"name": name, "capability": capability}]
        profile = {
            "version": 1,
            "status": "ok",
            "driver": driver,
            "gpus": gpus,
            "platform": "linux-64",
            "glibc": "2.35",
        }
        Path(f"node{number}.json").write_text(json.dumps(profile))
    return [word for number in range(count) for word in ("--host", f"node{number}.json")]


class TestFleets:
    def test_one_lock_with_every_architecture(self, solved):
        lock = solved("--gpu", "GTX 1080 Ti", "--gpu", "RTX 4090", "--driver", "580.95")
        assert pick(lock) == ("2.10.0", "12.9", "conda-forge")
        assert [lock.problems(target) for target in lock.targets] == [[], []]
        assert "TORCH_CUDA_ARCH_LIST: 6.1;8.9" in Path("environment.yml").read_text()

    def test_the_oldest_driver_decides(self, solved):
        lock = solved(*profiles([("Tesla T4", "7.5", "470.82"), ("Tesla T4", "7.5", "580.95")], 2))
        assert pick(lock)[1] == "11.8"

    @pytest.mark.parametrize("driver", [[], ["--driver", "470"], ["--driver", "580.95"]])
    def test_two_groups(self, gpuenv, driver):
        result = gpuenv("solve", "--gpu", "K80", "--gpu", "H100", "--gpu", "T4", *driver, "--json")
        groups = [alternative["args"] for alternative in result.json["alternatives"]]
        assert (result.code, len(groups)) == (1, 2)
        assert sorted(word for args in groups for word in args if word in ("K80", "H100", "T4")) == [
            "H100",
            "K80",
            "T4",
        ]
        assert [gpuenv("solve", *args).code for args in groups] == [0, 0]
        assert sorted(path.name for path in Path().iterdir()) == ["group-1", "group-2"]

    def test_a_thousand_hosts_ask_the_solvers_no_more_than_their_kinds(self, gpuenv, monkeypatch):
        kinds = [("Tesla K80", "3.7", "470.82"), ("NVIDIA H100", "9.0", "580.95"), ("Tesla T4", "7.5", "535.54")]
        questions = []
        ask = context.Context.once
        monkeypatch.setattr(context.Context, "once", lambda *a: questions.append(a[1]) or ask(*a))
        gpuenv("solve", *profiles(kinds, 3))
        few = len(questions)
        result = gpuenv("solve", *profiles(kinds, 1000))
        assert len(questions) == 2 * few
        assert len(result.out.splitlines()) <= 12
        assert "need 2 locks: one for node0.json" in result.out


def test_the_nearest_release_may_be_one_that_only_another_source_has(gpuenv):
    result = gpuenv("solve", "torch==1.10.2", "conda:absent", "--source", "conda", "--gpu", "T4")
    assert (result.code, "conda:absent cannot be installed" in result.out) == (1, True)


@pytest.fixture
def choosy(growing):
    """Its newest release accepts a range of `part` with a hole, which uv reports in pieces."""
    for version in ("1.0", "2.0", "3.0", "4.0"):
        growing.wheel("part", version)
    growing.wheel("choosy", "0.1", ["part"])
    growing.wheel("choosy", "5.0", ["part!=2.0,<4.0"])


def test_a_clash_says_who_needs_what_and_how_far_an_offer_goes_back(gpuenv, choosy):
    refusal = gpuenv("solve", "choosy==5.0", "part==4.0", "--no-torch", *RTX_3080, "--json").json
    assert refusal["reason"].splitlines()[1] == "choosy 5.0 needs part!=2.0,<4.0."
    assert [each["description"] for each in refusal["alternatives"][:2]] == [
        "With any version of choosy: choosy 0.1",
        "With any version of part: part 3.0",
    ]


def test_a_range_with_a_hole_is_given_as_what_holds_a_package_back(gpuenv, choosy):
    result = gpuenv("solve", "choosy", "part", "--no-torch", *RTX_3080)
    assert "choosy>=5.0 needs part!=2.0,<4.0" in result.out


def test_a_clash_over_a_third_package_gives_what_each_needs_of_it(gpuenv, choosy, growing):
    growing.wheel("eager", "1.0", ["six>=1", "part>=4.0"])
    reason = gpuenv("solve", "choosy==5.0", "eager", *RTX_3080, "--json").json["reason"]
    assert sorted(reason.splitlines()[1:]) == ["choosy 5.0 needs part!=2.0,<4.0.", "eager 1.0 needs part>=4.0."]


@pytest.mark.parametrize("framework", ["torch", "--no-torch"])
def test_a_dependency_that_the_index_lacks_is_named(gpuenv, growing, framework):
    growing.wheel("outer", "1.0", ["inner>=1"])
    growing.wheel("inner", "1.0", ["not-mirrored>=2"])
    reason = gpuenv("solve", "outer", framework, *RTX_3080, "--json").json["reason"]
    assert reason == "outer needs not-mirrored, which PyPI does not have."


def test_an_old_releases_lost_dependency_is_not_blamed_for_a_clash(gpuenv, choosy, growing):
    growing.wheel("outer", "1.0", ["not-mirrored"])
    growing.wheel("outer", "2.0", ["choosy==5.0", "part==4.0"])
    reason = gpuenv("solve", "outer", "--no-torch", *RTX_3080, "--json").json["reason"]
    assert reason == "The dependencies of outer clash with each other."


@pytest.mark.parametrize("absent", ["not-mirrored", "numpy==1.99"])
def test_a_dependency_of_the_framework_that_the_index_lacks_is_named(gpuenv, growing, absent):
    growing.wheel("torch", "2.10.1", [absent, "nvidia-cuda-runtime-cu12==12.8.90"], tag("3.13"))
    growing.wheel("nvidia-cuda-runtime-cu12", "12.8.90")
    reason = gpuenv("solve", "torch==2.10.1", *RTX_3080, "--json").json["reason"]
    assert f"would run, but it needs {absent}, which PyPI does not have" in reason


def test_what_an_addon_needs_to_build_and_the_index_lacks_is_named(gpuenv, growing):
    shutil.rmtree(growing.folder / "simple/packaging")
    reason = gpuenv("solve", "apex", "--build", "apex", *RTX_3080, "--json").json["reason"]
    assert "needs packaging, which PyPI does not have." in reason


def test_only_an_offer_that_builds_a_package_keeps_its_local_source(gpuenv):
    Path("mine").mkdir()
    asked = ("torch==2.11.0", "--build-from", "apex=mine", "--install", *RTX_3080, "--json")
    moved = gpuenv("solve", *asked).json["alternatives"][0]
    assert {"torch==2.10.0", "--build-from=apex=mine"} <= set(moved["args"])
    offers = gpuenv("solve", "--gpu", "K80", "--driver", "470", *asked[1:4], "apex", "--json").json["alternatives"]
    (without,) = (each["args"] for each in offers if each["description"].startswith("Without apex"))
    assert [word for word in without if "apex" in word] == []
