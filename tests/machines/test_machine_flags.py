"""Naming machines on the command line, and flags that are given twice."""

import shlex
from pathlib import Path

import pytest
import typer

from gpuenv import api
from gpuenv.cli import COMMANDS, _app
from gpuenv.host.fleet import fleet_of, select_fleet
from tests.conftest import RTX_3080

PAIRS = ("--gpu", "A100", "--driver", "535", "--gpu", "RTX 4090", "--driver", "580")


def machines(targets):
    return sorted((target.capability.sm, str(target.driver), target.wsl) for target in targets)


def test_as_many_drivers_as_cards_pair_up_in_order(gpuenv, solved):
    lock = solved(*PAIRS)
    assert machines(lock.targets) == [("sm_80", "535", False), ("sm_89", "580", False)]
    assert lock.cuda.major == 12
    assert solved("--gpu", "A100", "--gpu", "RTX 4090", "--driver", "535", "--driver", "580").targets == lock.targets


@pytest.mark.parametrize(("windows", "driver"), [("32.0.15.8180", "581.80"), ("27.21.14.5671", "456.71")])
def test_a_driver_may_be_named_as_windows_shows_it(windows, driver):
    assert str(select_fleet(["A100"], driver=windows, wsl=True).targets[0].driver) == driver


def test_one_card_can_be_named_with_two_drivers(solved):
    lock = solved("--gpu", "T4", "--driver", "470", "--gpu", "T4", "--driver", "580")
    assert (machines(lock.targets), lock.cuda.major) == ([("sm_75", "470", False), ("sm_75", "580", False)], 11)


def test_check_holds_each_card_against_its_own_driver(gpuenv, solved):
    assert solved("--gpu", "A100", "--driver", "580").cuda.major == 13
    result = gpuenv("check", *PAIRS, "--json")
    assert [(host["host"], host["status"]) for host in result.json["hosts"]] == [
        ("A100", "failed"),
        ("RTX 4090", "passed"),
    ]


def test_install_holds_each_card_against_its_own_driver(gpuenv, solved):
    solved("--gpu", "A100", "--driver", "580")
    result = gpuenv("install", *PAIRS)
    assert (result.code, "cannot run on the A100 (sm_80) on driver 535" in result.err) == (1, True)


@pytest.mark.parametrize("command", ["solve", "check", "install"])
@pytest.mark.parametrize("cards", [0, 1, 3])
def test_drivers_that_do_not_pair_up_are_refused(gpuenv, solved, command, cards):
    solved(*RTX_3080)
    result = gpuenv(command, *["--gpu", "A100"] * cards, "--driver", "535", "--driver", "580")
    assert (result.code, "one for each --gpu" in result.err) == (2, True)


def test_an_offered_command_keeps_the_pairs(gpuenv, solved):
    refusal = gpuenv("solve", "torch==1.4.0", *PAIRS, "--wsl", "--json")
    offered = next(offer["args"] for offer in refusal.json["alternatives"] if offer["solved"])
    assert machines(solved(*offered).targets) == [("sm_80", "535", True), ("sm_89", "580", True)], shlex.join(offered)


def test_a_cards_own_driver_does_not_spread_to_a_profile_in_an_offered_command(gpuenv, solved, machine):
    machine.nvml(driver="470.57.02")
    Path("old.json").write_text(gpuenv("detect", "--json").out)
    fleet = api.select_fleet(["A100", "T4"], driver=["580", "535"], hosts=["old.json"])
    part = type(fleet)(fleet.members[1:])
    assert machines(solved(*part.args()).targets) == [("sm_75", "535", False), ("sm_86", "470.57.02", False)]


def test_a_locks_machines_are_named_each_with_its_driver(solved):
    targets = solved(*PAIRS).targets
    assert solved("torch", *fleet_of(targets).args()).targets == targets


def test_wsl_takes_the_windows_drivers_floors(gpuenv, solved):
    assert solved("--gpu", "RTX 3080", "--driver", "526.98").cuda.major == 12
    assert gpuenv("check", "--gpu", "RTX 3080", "--driver", "526.98", "--wsl").code == 1
    lock = solved("--gpu", "RTX 3080", "--driver", "526.98", "--wsl")
    assert (machines(lock.targets), lock.cuda.major) == ([("sm_86", "526.98", True)], 11)


def single_valued_flags():
    for name, command in typer.main.get_command(_app(COMMANDS)).commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not (option.multiple or option.is_flag):
                yield name, option.opts[0], option.opts[-1]


@pytest.mark.parametrize(("command", "first", "second"), list(single_valued_flags()))
def test_no_flag_takes_the_last_of_several_values(gpuenv, command, first, second):
    result = gpuenv(command, first, "http://127.0.0.1:9/1", f"{second}=http://me:s3cret@127.0.0.1:9/2")
    assert (result.code, f"{second} takes one value" in result.err, "s3cret" in result.err) == (2, True, False)


def test_a_flag_may_repeat_itself(solved):
    assert str(solved(*RTX_3080, "--python", "3.11", "--python=3.11").python) == "3.11"
