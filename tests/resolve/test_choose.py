"""The named packages come first: their releases decide the framework and the Python, and not the other way round."""

from pathlib import Path

import pytest

from gpuenv.api import read_lock
from tests.conftest import RTX_3080
from tests.support.servers.packages import Index
from tests.support.servers.world import IN_TREE, tag

K80 = ("--gpu", "K80", "--driver", "470")


def versions(lock, *names):
    return tuple((package := lock.find(name)) and package.version for name in names)


@pytest.fixture
def server(growing):
    """A package like vLLM: its first release takes any torch, and the later ones pin theirs."""
    growing.wheel("server", "0.2", ["torch>=2"])
    for version, torch in {"0.8": "2.6.0", "0.9": "2.7.1", "2.0": "2.11.0"}.items():
        growing.wheel("server", version, [f"torch=={torch}"], "py3-none-manylinux1_x86_64")
    return growing


@pytest.mark.parametrize("specs", [["server"], ["torch", "server"], ["server", "torch"]])
def test_the_newest_release_that_has_a_torch_for_the_machine_is_locked(gpuenv, server, specs):
    result = gpuenv("solve", *specs, *RTX_3080, "--json").json
    assert versions(read_lock("."), "server", "torch") == ("0.9", "2.7.1")
    assert result["request"]["specs"] == specs
    assert result["why_not_newer"] == "no newer torch goes with server 0.9"
    (held,) = result["held_back"]
    assert (held["name"], held["version"], held["newest"]) == ("server", "0.9", "2.0")
    assert held["reason"] == (
        "server 2.0 needs torch==2.11.0, "
        "and torch 2.11.0 (CUDA 13.0, PyPI) needs driver 580.65.06 or newer, not 550.120"
    )


def test_a_companion_that_holds_a_package_back_leads_to_its_torch(gpuenv, growing):
    # This torch runs on the card, and is older than torchaudio.
    growing.wheel("torch", "1.1.0", tag=tag("3.7", "manylinux1_x86_64"))
    growing.wheel("torchaudio", "2.11.0", ["torch==2.11.0"])
    growing.wheel("speech", "1.0", ["torch"])
    growing.wheel("speech", "2.0", ["torchaudio>=2.11,<2.12"])
    (held,) = gpuenv("solve", "speech", "--gpu", "T4", "--driver", "550.120", "--json").json["held_back"]
    assert "and torch 2.11.0 (CUDA 13.0, PyPI) needs driver 580" in held["reason"]


def test_a_release_for_a_later_glibc_is_named_with_the_flag_that_takes_it(gpuenv, solved, server):
    server.wheel("server", "1.0", ["torch==2.10.0"], "py3-none-manylinux_2_31_x86_64")
    assert "1.0 needs glibc 2.31, and the lock is for 2.28 (see --glibc)" in gpuenv("solve", "server", *RTX_3080).out
    assert versions(solved("--glibc", "2.31", "--upgrade", "server"), "server", "torch") == ("1.0", "2.10.0")


def test_a_newer_release_outranks_a_newer_python(solved, growing):
    growing.wheel("text", "0.6", ["torch"])
    growing.wheel("text", "0.16", ["torch==2.1.0"], tag("3.10"))
    lock = solved("torch", "text", *RTX_3080)
    assert (*versions(lock, "text", "torch"), str(lock.python)) == ("0.16", "2.1.0", "3.10")


def test_old_releases_are_not_built_when_the_newest_only_needs_another_python(solved, growing):
    growing.wheel("nlp", "1.0", ["torch", "unbuildable"])
    growing.wheel("nlp", "2.0", ["torch==2.1.0"])
    broken = {"pyproject.toml": IN_TREE, "backend.py": "import os; open(os.environ['HOME'] + '/ran', 'w'); 1 / 0"}
    Index(growing.folder / "simple").add_sdist("unbuildable", "1.0", broken)
    assert versions(solved("nlp", *RTX_3080), "nlp", "torch") == ("2.0", "2.1.0")
    assert not (Path.home() / "ran").exists()


def test_a_dependency_without_a_wheel_for_the_machines_is_named_as_the_reason(gpuenv, server):
    server.wheel("server", "1.0", ["torch==2.10.0", "grammar>=1.7"])
    server.wheel("grammar", "1.7", tag="py3-none-manylinux_2_31_x86_64")
    server.wheel("grammar", "1.7", tag="cp314-cp314t-manylinux_2_17_x86_64")
    assert "server 1.0 needs grammar==1.7, of which 1.7 needs glibc 2.31" in gpuenv("solve", "server", *RTX_3080).out


def test_a_bound_in_the_tables_moves_the_framework_and_not_the_package(solved, growing):
    growing.wheel("torchtext", "0.6.0", ["torch"])
    growing.wheel("torchtext", "0.18.0", ["torch>=2"], "py3-none-manylinux1_x86_64")
    assert versions(solved("torch", "torchtext", *RTX_3080), "torchtext", "torch") == ("0.18.0", "2.1.0")


def test_of_two_packages_the_one_named_first_gets_its_newest(solved, growing):
    for name, newest in {"left": "2.6.0", "right": "2.7.1"}.items():
        growing.wheel(name, "1.0", ["torch"])
        growing.wheel(name, "2.0", [f"torch=={newest}"])
    assert versions(solved("left", "right", *RTX_3080), "left", "right") == ("2.0", "1.0")
    assert versions(solved("right", "left", "--upgrade"), "left", "right") == ("1.0", "2.0")


def test_what_the_framework_itself_needs_does_not_drag_it_back(gpuenv, growing):
    growing.wheel("nvidia-cudnn-cu12", "9.99", tag="py3-none-manylinux1_x86_64")
    result = gpuenv("solve", "torch", "nvidia-cudnn-cu12", "--source", "pip", *RTX_3080)
    assert str(read_lock(".").builds[0].version) == "2.10.0"
    assert "(9.99 is out): torch 2.10.0 needs nvidia-cudnn-cu12==9.10.2.21" in result.out


def test_a_floor_that_does_not_solve_drops_by_one_release_and_is_reported(gpuenv, server):
    # Only the real torch 2.10.0 objects to this, and uv sees an empty wheel when the releases are chosen.
    server.wheel("nvidia-cudnn-cu12", "9.99", tag="py3-none-manylinux1_x86_64")
    server.wheel("server", "1.0", ["torch==2.10.0", "nvidia-cudnn-cu12>=9.99"], "py3-none-manylinux1_x86_64")
    result = gpuenv("solve", "server", "--source", "pip", *RTX_3080)
    assert versions(read_lock("."), "server", "torch") == ("0.9", "2.7.1")
    assert "server 0.9 (2.0 is out)" in result.out


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_a_package_that_brings_a_framework_gets_no_torch(gpuenv, growing, framework):
    growing.wheel("layers", "1.0", [framework])
    result = gpuenv("solve", "layers", *RTX_3080)
    lock = read_lock(".")
    assert ([build.framework for build in lock.builds], lock.request.specs) == ([framework], ["layers"])
    assert f"{framework}, as layers needs it" in result.out
    assert not lock.find("torch", "pytorch")


def test_what_gpuenv_adds_is_no_part_of_the_request_and_stays_when_solved_again(solved, growing):
    growing.wheel("serving", "1.0", ["deepspeed", "torch"])
    lock = solved("serving", *RTX_3080)
    assert lock.request.specs == ["serving"]
    assert [(str(each.requirement), each.reason) for each in lock.additions] == [
        ("deepspeed==0.20.0", "serving needs it"),
        ("torch", "serving needs it"),
    ]
    before = Path("conda-lock.yml").read_bytes()
    growing.sdist("deepspeed", "0.21.0")
    solved()
    assert Path("conda-lock.yml").read_bytes() == before
    assert solved("--upgrade", "deepspeed").source_builds[0].version == "0.21.0"


def test_a_bound_is_locked_with_its_reason(solved):
    bounds = {str(each.requirement): each for each in solved("torch==2.1.0", *RTX_3080).additions}
    assert (bounds["numpy<2"].kind, "NumPy 1" in bounds["numpy<2"].reason) == ("bound", True)


def test_torch_is_added_by_default_and_no_torch_leaves_it_out(gpuenv, solved):
    assert "torch, as no framework is named (--no-torch leaves it out)" in gpuenv("solve", "six", *RTX_3080).out
    assert read_lock(".").request.specs == ["six"]
    assert "Needs driver" not in gpuenv("solve", "--no-torch").out
    lock = read_lock(".")
    assert (lock.builds, lock.cuda, lock.find("torch"), versions(lock, "six")) == ((), None, None, ("1.16.0",))
    assert solved().request.no_torch
    assert gpuenv("check", *RTX_3080).code == 0
    assert gpuenv("check", "--gpu", "RTX 4090", "--driver", "470").code == 1


def test_the_default_torch_never_holds_back_what_was_named(gpuenv, solved):
    # The only torch that runs on a K80 needs NumPy 1.
    result = gpuenv("solve", "numpy", *K80)
    assert (read_lock(".").builds, versions(read_lock("."), "numpy")) == ((), ("2.2.0",))
    assert "torch was not added" in result.err
    assert solved("six", *K80).builds
    assert versions(solved("torch", "numpy", "--upgrade"), "numpy") == ("1.26.4",)


def test_the_default_torch_does_not_hold_a_package_back_by_way_of_conda(solved, growing):
    growing.wheel("nvidia-cudnn-cu12", "9.99", tag="py3-none-manylinux1_x86_64")
    growing.wheel("numpy", "2.9.0")
    lock = solved("numpy", "nvidia-cudnn-cu12", *RTX_3080)
    assert (lock.builds, versions(lock, "numpy", "nvidia-cudnn-cu12")) == ((), ("2.9.0", "9.99"))


def test_a_package_that_is_of_no_use_without_a_framework_has_one_whatever_that_costs(gpuenv, solved):
    assert "torch, as transformers needs a framework (--no-torch" in gpuenv("solve", "transformers", *K80).out
    assert versions(read_lock("."), "transformers") == ("4.0",)
    assert versions(solved("--no-torch", "--upgrade"), "transformers", "torch") == ("5.19", None)


def test_no_torch_does_not_break_a_package_that_needs_it(gpuenv):
    result = gpuenv("solve", "trainer", "--no-torch", *RTX_3080)
    assert "torch is locked despite --no-torch, as trainer needs it" in result.err
    assert read_lock(".").build_of("torch")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "nothing to lock"),
        (["no-such-thing"], 1, "PyPI has no package named no-such-thing."),
        (["high", "low==1.0"], 1, "gpuenv solve high low --no-torch"),
        (["six", "--python", "3.40"], 1, "no Python 3.40"),
        (["conda:no-such-thing"], 1, "cannot be installed from conda-forge"),
    ],
)
def test_a_no_without_a_framework(gpuenv, arguments, code, words):
    result = gpuenv("solve", *arguments, "--no-torch", *RTX_3080)
    assert (result.code, words in result.out + result.err) == (code, True), result


def test_a_project_without_a_framework_is_relaxed_and_then_gets_torch(solved):
    Path("requirements.txt").write_text("high==1.0\nlow==1.0\n")
    lock = solved("--from", ".", "--relax", *RTX_3080)
    assert (lock.request.specs, len(lock.builds)) == (["high==1.0", "low==2.0"], 1)
    assert solved("--no-torch").builds == ()


def test_a_projects_unpinned_package_is_not_left_at_an_ancient_release(solved, server):
    Path("requirements.txt").write_text("torch\nserver\n")
    assert versions(solved("--from", ".", *RTX_3080), "server", "torch") == ("0.9", "2.7.1")


def test_upgrading_a_package_moves_torch_and_says_so(gpuenv, solved, growing):
    growing.wheel("xformers", "0.0.29", ["torch==2.6.0"])
    solved("torch==2.6.0", "xformers", *RTX_3080)
    kept = gpuenv("solve", "torch", "xformers")
    assert versions(read_lock("."), "torch", "xformers") == ("2.6.0", "0.0.29")
    assert "--upgrade xformers looks for newer" in kept.out
    result = gpuenv("solve", "--upgrade", "xformers")
    assert versions(read_lock("."), "torch", "xformers") == ("2.10.0", "0.0.35")
    assert "torch moves from 2.6.0 to 2.10.0, for the sake of xformers 0.0.35." in result.err


def test_the_move_of_a_second_framework_is_told_too(gpuenv, solved, growing):
    growing.wheel("layers", "1.0", ["jax"])
    solved("torch", "jax==0.5.1", "layers", *RTX_3080)
    growing.wheel("layers", "2.0", ["jax>=0.6"])
    assert "jax moves from 0.5.1 to" in gpuenv("solve", "torch", "jax", "layers>=2").err


def test_a_wildcard_in_a_dependency_is_quoted_whole(gpuenv, server):
    server.wheel("server", "1.0", ["torch==2.11.*"])
    assert "needs torch==2.11.*, and torch 2.11.0" in gpuenv("solve", "server", *RTX_3080).out


def test_a_new_package_keeps_the_locked_torch_if_it_has_a_release_of_that_time(gpuenv, solved, server):
    solved("torch==2.6.0", *RTX_3080)
    result = gpuenv("solve", "torch", "server")
    assert versions(read_lock("."), "server", "torch") == ("0.8", "2.6.0")
    assert "--upgrade server" in result.out


def test_a_new_package_moves_the_locked_torch_rather_than_be_ancient(gpuenv, solved, server):
    solved("torch", *RTX_3080)
    result = gpuenv("solve", "torch", "server")
    assert versions(read_lock("."), "server", "torch") == ("0.9", "2.7.1")
    assert "torch moves from 2.10.0 to 2.7.1, for the sake of server 0.9." in result.err


def test_an_offered_command_holds_nothing_that_gpuenv_added(gpuenv, growing):
    growing.wheel("serving", "1.0", ["deepspeed", "torch"])
    offers = gpuenv("solve", "serving", "--cuda", "13", *RTX_3080, "--json").json["alternatives"]
    assert offers
    assert all(offer["args"][0] == "serving" and offer["args"][1].startswith("--") for offer in offers)
