"""`--forward-compat` in a solve, and in what judges a lock."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.model.machine.cuda_compat import why_never
from gpuenv.model.machine.driver import Driver
from gpuenv.rules.gpus import find_card, listed_cards
from gpuenv.runtime import cuda_compat
from tests.conftest import pick, version_in
from tests.support.exports import with_functions
from tests.support.servers.gpu_world import publish  # noqa: F401

# ruff: noqa: F811

FLAG = "--forward-compat"
A100 = ("--gpu", "A100", "--driver", "535.183")


def served(lock):
    return {target.name: target.cuda_compat and str(target.cuda_compat) for target in lock.targets}


def test_it_locks_the_oldest_release_that_is_enough_and_the_flag_stays(gpuenv, solved, compat):
    result = gpuenv("solve", "torch==2.11.0", *A100, FLAG)
    assert "Solved for the A100 (sm_80) on driver 535.183 with cuda-compat" in result.out
    assert "580.65.06 or newer, or on a data-centre card 535, 550, 565, 570 or 575, through cuda" in result.out
    lock, text = api.read_lock("."), Path("conda-lock.yml").read_text()
    assert (version_in(lock, "cuda-compat"), served(lock)) == ("13.0.2", {"A100": "580.95.05"})
    for words in ("- cuda-compat=13.0.2", "cannot put cuda-compat 13.0 on the loader's path"):
        assert words in Path("environment.yml").read_text()
    assert lock.request == api.parse_request(["torch==2.11.0"], forward_compat=True)
    assert FLAG in lock.request.args()
    assert "stands in for that of a driver which is too old" in gpuenv("why", "cuda-compat").out
    compat.conda("cuda-compat", "13.0.3", depends=["cuda-compat-impl 580.95.05 0"])
    solved()
    assert Path("conda-lock.yml").read_text() == text
    upgraded = solved("--driver", "580.159")
    assert (upgraded.request.forward_compat, upgraded.find("cuda-compat", "cuda-compat-impl")) == (True, None)


@pytest.mark.parametrize(
    ("arguments", "torch", "release", "libcudas"),
    [
        ("torch==2.10.0 --gpu A100 --driver 535.183", "2.10.0", None, [None]),
        ("torch==2.10.0 --gpu A100 --driver 535.183 --strict-driver", "2.10.0", "12.9.1", ["575.57.08"]),
        ("torch --gpu sm_90 --driver 535", "2.16.0", "13.2.0", ["595.45.04"]),
        # 13.2 does not accept driver 550.
        ("torch --gpu A100 --driver 535 --gpu L4 --driver 550", "2.16.0", "13.0.2", ["580.95.05"] * 2),
        ("torch==2.11.0 --gpu A100 --driver 535 --gpu 4090 --driver 580", "2.11.0", "13.0.2", ["580.95.05", None]),
    ],
)
def test_each_target_gets_what_it_needs(solved, compat, arguments, torch, release, libcudas):
    lock = solved(*arguments.split(), FLAG)
    assert (pick(lock)[0], lock.cuda_compat and version_in(lock, "cuda-compat")) == (torch, release)
    assert list(served(lock).values()) == libcudas


def test_a_package_is_judged_by_the_libcuda_that_it_gets(gpuenv, solved, compat, publish):
    publish("speech", "1.0", "compute_70 @12.8")
    refusal = gpuenv("solve", "speech", "--no-torch", "--gpu", "V100", "--driver", "535", "--json").json
    assert "only PTX of CUDA 12.8" in refusal["reason"]
    lock = solved(*refusal["alternatives"][0]["args"])
    assert (lock.request.forward_compat, version_in(lock, "cuda-compat")) == (True, "12.9.1")


@pytest.mark.parametrize(
    ("machine_flags", "reason"),
    [
        ("--gpu 3080 --driver 535.183", "only on data-centre cards, never on GeForce"),
        ("--gpu sm_86 --driver 535.183", "sm_86 does not say which card this is. Name it"),
        ("--gpu A100 --driver 537.13 --wsl", "WSL can use only the Windows driver's libcuda"),
        ("--gpu A100 --driver 560", "cuda-compat 13.2 accepts only the driver branches 535, 570, 580 and 590"),
        ("--gpu A100 --driver 495", "accepts driver branch 495"),
        ("--gpu A100 --driver 525", "the channels have no cuda-compat for that card and driver"),
    ],
)
def test_a_refusal_says_why_the_flag_does_not_help(gpuenv, compat, machine_flags, reason):
    result = gpuenv("solve", "torch==2.11.0", *machine_flags.split(), FLAG, "--json")
    assert (result.code, list(Path().iterdir())) == (1, [])
    assert "needs driver 580" in result.json["reason"]
    assert reason in result.json["reason"]


def test_the_flag_is_offered_where_it_solves_and_mentioned_where_it_would_give_more(gpuenv, solved, compat):
    def first_offer(*arguments):
        return gpuenv("solve", *arguments, "--json").json["alternatives"][0]

    assert FLAG not in first_offer("torch==2.11.0", "--gpu", "3080", "--driver", "535")["args"]
    Path("requirements.txt").write_text("torch==2.11.0\n")
    for request in (["torch==2.11.0"], ["--from", "requirements.txt"]):
        offer = first_offer(*request, *A100)
        assert offer["solved"]
        assert offer["args"] == [*request, FLAG, *A100, "--json"]
    assert pick(solved(*offer["args"]))[0] == "2.11.0"
    for gpu, is_mentioned in {"A100": True, "3080": False}.items():
        answer = gpuenv("solve", "torch", "--gpu", gpu, "--driver", "535", "-o", gpu, "--json").json
        assert (FLAG in answer["why_not_newer"]) == is_mentioned


def test_a_geforce_is_warned_of_only_where_it_holds_the_others_back(gpuenv, compat):
    for driver, is_in_the_way in {"535": True, "580": False}.items():
        result = gpuenv("solve", "torch", *A100, "--gpu", "4090", "--driver", driver, FLAG, "-o", driver)
        assert (result.code, "cannot help the GeForce RTX 4090" in result.err) == (0, is_in_the_way)


def test_revive_keeps_a_pin_that_it_would_otherwise_move(gpuenv, compat):
    Path("requirements.txt").write_text("torch==2.11.0\n")
    Path("train.py").write_text("import torch\n")
    assert gpuenv("revive", *A100, FLAG, "--no-install").code == 0
    lock = api.read_lock(".")
    assert (pick(lock)[0], served(lock)) == ("2.11.0", {"A100": "580.95.05"})


@pytest.mark.parametrize("by_setting", [False, True])
def test_add_remove_and_locked_keep_it(gpuenv, solved, compat, by_setting):
    compat.wheel("plain", "1.0")
    if by_setting:
        Path("pyproject.toml").write_text(
            '[project]\nname = "lab"\nversion = "1"\ndependencies = ["torch==2.11.0"]\n'
            '[tool.gpuenv]\ntargets = ["A100"]\ndriver = "535.183"\nforward-compat = true\n'
        )
    first = solved() if by_setting else solved("torch==2.11.0", *A100, FLAG)
    for command in ("add", "remove"):
        assert gpuenv(command, "plain", "--no-install").code == 0
        lock = api.read_lock(".")
        assert (bool(lock.find("plain")), served(lock)) == (command == "add", {"A100": "580.95.05"})
        assert gpuenv("solve", "--locked").code == 0
    assert lock.packages == first.packages
    if by_setting:
        Path("pyproject.toml").write_text(Path("pyproject.toml").read_text().replace("true", "false"))
        assert (gpuenv("solve", "--locked").code, gpuenv("solve").code) == (1, 1)
    else:
        assert gpuenv("solve", "torch==2.11.0", *A100, FLAG, "--locked").code == 0
        assert gpuenv("solve", "torch==2.11.0", *A100, "--locked").code == 1


def test_a_part_without_a_gpu_gets_none(solved, compat):
    lock = solved("torch>=2.11", *A100, "--gpu", "none", FLAG)
    assert [bool(part.find("cuda-compat")) for part in lock.parts] == [True, False]


def test_add_offers_it_for_a_package_that_needs_a_newer_driver(gpuenv, solved, compat):
    solved("torch", *A100)
    offer = gpuenv("add", "torch==2.11.0", "--no-install", "--json").json["alternatives"][0]
    assert (offer["solved"], offer["args"]) == (True, ["torch==2.11.0", FLAG, *A100, "--json"])


def test_check_setup_sh_and_the_machine_agree(gpuenv, solved, compat, tmp_path, monkeypatch):
    lock = solved("torch==2.11.0", *A100, FLAG)
    assert "535.183 with cuda-compat" in gpuenv("check", *A100).out
    refused = gpuenv("check", "--gpu", "A100", "--driver", "560")
    assert refused.code == 1
    assert "accepts only the driver branches 535, 550, 565, 570 and 575" in refused.out
    assert "driver>=535,driver<536 driver>=550" in gpuenv("export", "dockerfile").out

    names = ["NVIDIA A100-SXM4-80GB", "Tesla T4", "NVIDIA GeForce RTX 3080", "NVIDIA RTX A4000", "NVIDIA A10G"]
    cases = list(itertools.product(names, ["525.60.13", "535.183.01", "560.35.03", "580.82.07"], [False, True]))
    targets = [replace(find_card(n).target, driver=Driver(d), wsl=wsl) for n, d, wsl in cases]
    assert gpuenv("export", "script", "-o", "setup.sh").code == 0
    questions = (
        f"system={'wsl' if t.wsl else 'linux'}; echo $(gpu_problem '{case[0]}' {t.capability} {t.driver})\n"
        for case, t in zip(cases, targets, strict=True)
    )
    answers = with_functions("setup.sh", "".join(questions)).stdout.splitlines()
    assert [bool(answer) for answer in answers] == [bool(lock.problems(target)) for target in targets]

    monkeypatch.setattr(cuda_compat, "_PROC", str(tmp_path))
    rule = (str(lock.cuda_compat.needed), " ".join(map(str, lock.cuda_compat.branches)), lock.cuda_compat.cards)
    wanted = []
    for name, driver, wsl in cases:
        files = {
            "sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2" if wsl else "5.14.0",
            "driver/nvidia/version": f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Sun May 12 2024\n",
            "driver/nvidia/gpus/0000:07:00.0/information": f"Model: \t\t {name}\nIRQ:   \t\t 184\n",
        }
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        wanted.append(cuda_compat.is_wanted(*rule))
    assert wanted == [bool(target.cuda_compat) for target in lock.as_run(targets)]
    assert wanted.count(True) == 3


def test_no_card_for_desks_is_taken_for_one_of_a_data_centre():
    allowed = [card.name for card in listed_cards() if not why_never(card.target)]
    assert {"Tesla V100S-PCIE-32GB", "L40S", "H100 NVL", "GB200", "T4G"} <= set(allowed)
    desks = r"GeForce|TITAN|Jetson|Workstation|Quadro (?!RTX [68]000)|RTX A(?!6000)|^T\d\d\d"
    assert [name for name in allowed if re.search(desks, name)] == []
