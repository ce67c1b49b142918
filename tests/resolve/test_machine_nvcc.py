"""Source builds with the machine's own CUDA toolkit, and the headers that go with a CUDA 11 nvcc."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuenv.runtime.probe.frameworks.extension import failure_cause
from gpuenv.runtime.toolkits import cuda_home, machine_nvccs
from tests.conftest import RTX_3080, pick

pytestmark = pytest.mark.usefixtures("world")
DRIVER_470 = ("--gpu", "RTX 3080", "--driver", "470.256")
NEED = "The lock needs nvcc 11.8 from the machine, to build apex."


def header_wheels(lock):
    names = ("nvidia-cusparse-cu11", "nvidia-cusolver-cu11")
    return [package.version for package in lock.packages if package.name in names]


class TestSolving:
    @pytest.mark.parametrize("place", ["PATH", "CUDA_HOME", "CUDA_PATH", "usr/local/cuda-11.8"])
    def test_a_matching_toolkit_serves_wherever_it_is(self, solved, machine, monkeypatch, place):
        toolkit = machine.toolkit("11.8", place)
        if place == "PATH":
            other = machine.toolkit("13.0")
            monkeypatch.setenv("PATH", f"{other}/bin:{toolkit}/bin", prepend=":")
        elif place.isupper():
            monkeypatch.setenv(place, str(toolkit))
        lock = solved("apex", *DRIVER_470)
        assert (pick(lock)[1], lock.nvcc, lock.machine_nvcc, header_wheels(lock)) == ("11.8", None, (11, 8), [])

    def test_the_summary_names_it_and_does_not_warn(self, gpuenv, machine, monkeypatch):
        assert "extensions cannot be built" in gpuenv("solve", *DRIVER_470).err
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("11.8")))
        for specs in (["torch"], ["torch", "apex"]):
            result = gpuenv("solve", *specs, *DRIVER_470)
            assert ("nvcc 11.8 from the machine" in result.out, "cannot be built" in result.err) == (True, False)
        assert NEED in Path("environment.yml").read_text()

    def test_the_driver_is_not_blamed_where_a_newer_torch_runs_on_it(self, gpuenv):
        result = gpuenv("solve", "horovod", "--nvcc", "11.8", *DRIVER_470, "--json").json
        assert "horovod" in result["why_not_newer"]

    def test_nvidias_channel_is_offered_where_a_later_nvcc_of_it_will_do(self, gpuenv, solved):
        offers = gpuenv("solve", "byteps", *DRIVER_470, "--json").json["alternatives"]
        (arguments,) = (offer["args"] for offer in offers if "--channel" in offer["args"])
        lock = solved(*arguments)
        assert (pick(lock)[1], lock.nvcc.major) == ("11.2", 11)

    def test_a_fleet_is_offered_one_lock_with_the_toolkit(self, gpuenv):
        offers = gpuenv("solve", "apex", *DRIVER_470, "--gpu", "A100", "--driver", "535", "--json").json["alternatives"]
        (arguments,) = (offer["args"] for offer in offers if "--nvcc" in offer["args"])
        assert len(gpuenv("solve", *arguments).json["targets"]) == 2
        assert Path("conda-lock.yml").exists()

    def test_the_toolkit_of_a_machine_with_another_processor_does_not_count(self, gpuenv, machine, monkeypatch):
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("11.8")))
        monkeypatch.setattr("platform.machine", lambda: "aarch64")
        assert gpuenv("solve", "apex", *DRIVER_470).code == 1
        assert "no nvcc, g++" in gpuenv("solve", *DRIVER_470).out

    def test_a_channels_nvcc_comes_first(self, solved, machine, monkeypatch):
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("12.8")))
        lock = solved("apex", *RTX_3080)
        assert (lock.nvcc, lock.machine_nvcc) == ((12, 8), None)

    def test_apex_gets_no_channels_nvcc_of_another_minor_beside_it(self, solved):
        lock = solved("apex", "torch==2.7.1", "--nvcc", "12.6", *RTX_3080)
        assert (lock.nvcc, lock.machine_nvcc) == (None, (12, 6))

    @pytest.mark.parametrize(
        ("name", "release", "code"), [("apex", "11.8", 1), ("horovod", "11.8", 0), ("horovod", "11.2", 1)]
    )
    def test_only_apex_insists_on_torchs_minor_release(self, gpuenv, name, release, code):
        assert gpuenv("solve", name, "torch==2.0.1", "--nvcc", release, *DRIVER_470).code == code

    def test_a_laptop_solves_for_a_cluster_by_the_offered_command(self, gpuenv):
        offers = gpuenv("solve", "apex", *DRIVER_470, "--json").json["alternatives"]
        (arguments,) = (offer["args"] for offer in offers if "--nvcc" in offer["args"] and offer["solved"])
        result = gpuenv("solve", *arguments)
        assert (result.code, "from the machine, to build apex. This machine has no nvcc" in result.err) == (0, True)

    def test_a_colleague_without_the_toolkit_can_solve_again(self, solved, machine, monkeypatch):
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("11.8")))
        first = solved("apex", *DRIVER_470)
        monkeypatch.delenv("CUDA_HOME")
        assert solved() == first

    def test_a_torch_too_old_for_the_card_is_offered_the_nearest_1_x_with_the_way_to_its_nvcc(self, gpuenv):
        offers = gpuenv("solve", "torch==1.4.0", "apex", *RTX_3080, "--json").json["alternatives"]
        assert [" ".join(offer["args"][:4]) for offer in offers if "apex" in offer["args"]] == [
            "torch==2.1.0 apex --gpu RTX 3080",
            "torch==1.10.2 apex --nvcc 11.2",
            "torch==2.0.1 apex --channel nvidia",
        ]

    def test_a_bad_release_is_named(self, gpuenv):
        result = gpuenv("solve", "--nvcc", "eleven", *RTX_3080)
        assert (result.code, "--nvcc" in result.err, "MAJOR.MINOR" in result.err) == (2, True, True)


class TestHeaders:
    @pytest.mark.parametrize("torch", ["torch==2.0.1", "torch==1.10.2", "torch==1.13.1"])
    def test_a_cuda_11_nvcc_from_a_channel_comes_with_the_libraries_headers(self, solved, torch):
        lock = solved(torch, *DRIVER_470, "--channel", "nvidia", "--channel", "pytorch")
        assert (lock.nvcc, header_wheels(lock)) == ((11, 7), ["11.7.5"] * 2)
        assert "cannot show compilers the headers of cuSPARSE" in Path("environment.yml").read_text()

    def test_and_for_a_build_with_the_profilers(self, solved):
        lock = solved("apex", "torch==2.0.1", *DRIVER_470, "--channel", "nvidia")
        assert (lock.find("cuda-nvprof").version, lock.find("cuda-profiler-api")) == ("11.7.99", None)

    def test_so_does_a_toolkit_that_is_the_compiler_alone(self, solved, machine, monkeypatch):
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("11.8")))
        (machine.root / "opt/toolkit/include/cusparse.h").unlink()
        assert header_wheels(solved("apex", *DRIVER_470)) == ["11.7.5"] * 2

    def test_verify_says_how_another_installers_environment_gets_them(self, tmp_path):
        torch = SimpleNamespace(__path__=[str(tmp_path / "torch")])
        error = "CUDAContextLight.h:7:10: fatal error: cusparse.h: No such file or directory"
        assert "`gpuenv solve` locks" in failure_cause(torch, error)
        (tmp_path / "nvidia/cusparse/include").mkdir(parents=True)
        (tmp_path / "nvidia/cusparse/include/cusparse.h").touch()
        assert "`gpuenv install --builds-only" in failure_cause(torch, error)

    def test_without_an_nvcc_they_are_not_downloaded(self, solved):
        assert header_wheels(solved("torch==2.0.1", *DRIVER_470)) == []


class TestAMachineWithoutIt:
    @pytest.fixture(autouse=True)
    def lock(self, solved, machine, monkeypatch, world):
        solved("apex", "--nvcc", "11.8", *DRIVER_470)
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("12.4")))
        world.requests.clear()

    def test_install_says_so_before_any_download(self, gpuenv, world):
        result = gpuenv("install")
        assert (result.code, world.requests) == (1, [])
        assert f"{NEED} This machine has only nvcc 12.4." in result.err

    def test_check_fails_for_this_machine_and_says_so_for_another(self, gpuenv, machine, monkeypatch):
        machine.nvml(driver="470.256")
        here, other = gpuenv("check"), gpuenv("check", *DRIVER_470)
        assert (here.code, other.code, NEED in here.out, NEED in other.out) == (1, 0, True, True)
        monkeypatch.setenv("CUDA_HOME", str(machine.toolkit("11.8")))
        assert gpuenv("check").code == 0

    def test_setup_sh_says_so_before_any_download(self, gpuenv, machine, monkeypatch, world):
        assert gpuenv("export", "script", "-o", "setup.sh").code == 0
        result = subprocess.run(["bash", "setup.sh"], capture_output=True, text=True)
        assert (result.returncode, NEED in result.stderr, world.requests) == (1, True, [])
        monkeypatch.setenv("PATH", f"{machine.toolkit('11.8', 'a module')}/bin", prepend=":")
        result = subprocess.run(["bash", "setup.sh", "--check"], capture_output=True, text=True)
        assert (result.returncode, "a module/bin/nvcc" in result.stderr) == (3, True)


class TestFindingIt:
    def test_an_nvcc_in_the_current_folder_is_not_run(self, machine, monkeypatch):
        monkeypatch.chdir(machine.toolkit("11.8") / "bin")
        monkeypatch.setenv("PATH", ".:", prepend=":")
        assert "11.8" not in machine_nvccs()

    def test_an_environment_remembers_it(self, machine, monkeypatch, tmp_path):
        toolkit = machine.toolkit("11.8")
        monkeypatch.setenv("CUDA_HOME", str(toolkit))
        assert cuda_home(tmp_path / "env", "11.7") == str(toolkit)
        monkeypatch.delenv("CUDA_HOME")
        assert (cuda_home(tmp_path / "env", "11.7"), cuda_home(tmp_path / "other", "11.7")) == (str(toolkit), None)

    def test_a_distributions_toolkit_is_set_apart_from_its_c_library(self, machine, monkeypatch, tmp_path):
        usr = machine.toolkit("11.8", "usr")
        machine.write("usr/include/stdio.h", "")
        machine.write("usr/lib/x86_64-linux-gnu/libc.so", "")
        machine.write("usr/lib/x86_64-linux-gnu/libcudart.so", "")
        own = tmp_path / "env/x86_64-conda-linux-gnu/sysroot/usr/include"
        own.mkdir(parents=True)
        (own / "stdio.h").touch()
        monkeypatch.setenv("PATH", str(usr / "bin"), prepend=":")
        home = Path(cuda_home(tmp_path / "env", "11.8"))
        files = sorted(str(path.relative_to(home)) for path in home.glob("*/*"))
        assert files == ["bin/nvcc", "include/cuda_runtime.h", "include/cusparse.h", "lib64/libcudart.so"]
        assert "release 11.8" in subprocess.check_output([home / "bin/nvcc", "--version"], text=True)
