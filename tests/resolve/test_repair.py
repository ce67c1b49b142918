"""Every GPU package of a solve is examined, and the solve is repaired until all of them run. None is in the catalog."""

import random
import shutil
from pathlib import Path

import pytest

from gpuenv import api
from gpuenv.api import read_lock
from gpuenv.resolve.repair import loop, releases
from tests.conftest import RTX_3080, version_in
from tests.support.servers.gpu_world import EVERY_CARD, LINUX, gpu_library, publish  # noqa: F401
from tests.support.servers.packages import Index
from tests.support.servers.world import SITE

# ruff: noqa: F811

V100 = ("--gpu", "V100", "--driver", "535.183")
H100 = ("--gpu", "H100", "--driver", "580.159")
FOR_12, FOR_13 = f"{EVERY_CARD} @12.4", "sm_75 sm_80 sm_90 @13.0"
# PyPI's torch has had these since 1.8, 2.7 and 2.11.
ANY_TORCH = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
NEW_ABI = "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
SINCE_2_11 = "_ZN3c104cuda14get_p2p_accessEaa"


def versions(lock, *names):
    return tuple((package := lock.find(name)) and package.version for name in names)


def libraries_added(lock):
    return {addition.name: addition.reason for addition in lock.additions if addition.kind == "library"}


def offers(refusal):
    return {each["description"].partition(":")[0]: each["args"] for each in refusal["alternatives"]}


@pytest.fixture
def boost(publish):
    """Like xgboost, it links the CUDA runtime statically, and its newest releases are for CUDA 13."""
    for version, code in {"1.0": FOR_12, "2.0": FOR_12, "3.0": FOR_13, "4.0": FOR_13}.items():
        publish("boost", version, code)


def test_a_release_for_a_cuda_that_the_driver_cannot_run_gives_way_to_the_newest_that_it_can(gpuenv, boost):
    result = gpuenv("solve", "boost", *RTX_3080)
    assert version_in(read_lock("."), "boost") == "2.0"
    assert "boost          2.0 for CUDA 12.4 (measured)" in result.out
    assert "4.0 is out, but 3.0 is for CUDA 13.0, which needs driver 580.65.06 or newer, not 550.120" in result.out


def test_a_package_that_another_brings_is_held_back_too(gpuenv, boost, growing):
    growing.wheel("ranker", "1.0", ["boost"])
    (package,) = gpuenv("solve", "ranker", *V100, "--json").json["gpu_packages"]
    assert (package["name"], package["version"], package["cuda"]) == ("boost", "2.0", "12.4")
    assert package["why_not_newer"] == "3.0 has no machine code for the V100 (sm_70): its kernels start at sm_75"


@pytest.mark.parametrize("spec", ["boost", "ranker"])
def test_solving_again_gives_the_same_lock_and_reads_no_wheel(gpuenv, solved, boost, growing, spec):
    growing.wheel("ranker", "1.0", ["boost"])
    solved(spec, *V100)
    before = Path("conda-lock.yml").read_bytes()
    shutil.rmtree(growing.cache / "libraries")
    result = gpuenv("solve")
    assert (Path("conda-lock.yml").read_bytes(), result.err) == (before, "")


def test_whatever_pins_a_release_that_cannot_run_steps_back_with_it(solved, boost, growing):
    for version in ("2.0", "4.0"):
        growing.wheel("ranker", version, [f"boost=={version}"])
    assert versions(solved("ranker", *V100), "ranker", "boost") == ("2.0", "2.0")


def test_check_holds_other_machines_against_every_package_offline(gpuenv, solved, boost, growing):
    assert str(solved("boost", "--no-torch", *H100).driver) == "580.65.06"
    growing.requests.clear()
    result = gpuenv("check", *RTX_3080)
    assert (result.code, growing.requests) == (1, [])
    assert "boost 4.0 is for CUDA 13.0, which needs driver 580.65.06 or newer, not 550.120." in result.out
    assert gpuenv("check", *H100).code == 0


def test_a_pin_that_cannot_run_is_refused_with_offers_that_solve(gpuenv, boost):
    refusal = gpuenv("solve", "boost==3.0", *RTX_3080, "--json").json
    assert refusal["reason"] == "boost 3.0 is for CUDA 13.0, which needs driver 580.65.06 or newer, not 550.120."
    assert list(offers(refusal)) == ["With any version of boost", "With driver 580", "If boost need not use the GPU"]
    for number, args in enumerate(offers(refusal).values()):
        assert gpuenv("solve", *args, "-o", str(number)).code == 0


def test_a_fleet_is_offered_the_machines_that_the_package_runs_on(gpuenv, boost):
    refusal = gpuenv("solve", "boost>=3", *V100, *H100, "--json").json
    assert [args for what, args in offers(refusal).items() if what.startswith("For H100")] == [
        ["boost>=3", *H100, "--json"]
    ]


def test_releases_on_a_projects_own_page_of_links_count(gpuenv, growing):
    links = Index(growing.folder / "own")
    for version, code in {"1.0+cu124": FOR_12, "2.0+cu130": FOR_13}.items():
        links.add("graph", version, tag=LINUX, files={"graph/_cuda.so": gpu_library(code)})
    growing.wheel("graph", "1.0")
    Path("project").mkdir()
    Path("project/requirements.txt").write_text(f"--find-links {growing.url}/own/graph/\ngraph\n")
    assert gpuenv("solve", "--from", "project", "--project-sources", *RTX_3080).code == 0
    assert version_in(read_lock("."), "graph") == "1.0+cu124"


def test_the_cpu_will_do_where_the_user_says_so_and_the_lock_keeps_that(gpuenv, boost):
    result = gpuenv("solve", "boost", "--no-gpu-check", "Boost", *RTX_3080)
    assert "CPU only: it is for CUDA 13.0, which needs driver 580.65.06 or newer" in result.out
    assert gpuenv("solve").code == gpuenv("check", *V100).code == 0
    assert (version_in(read_lock("."), "boost"), read_lock(".").request.no_gpu_check) == ("4.0", ("boost",))
    assert "only environments whose framework uses the GPU" in gpuenv("solve", "--no-gpu-check", "pytorch").err


def test_a_package_that_is_mostly_used_on_the_cpu_stays_unless_the_user_names_it(gpuenv, solved, publish, growing):
    publish("xgboost", "2.0", FOR_12)
    publish("xgboost", "3.0", FOR_13)
    growing.wheel("ranker", "1.0", ["xgboost"])
    Path("project").mkdir()
    Path("project/requirements.txt").write_text("xgboost\n")
    for number, request in enumerate((["ranker"], ["--from", "project"])):
        (package,) = gpuenv("solve", *request, *RTX_3080, "--json", "-o", str(number)).json["gpu_packages"]
        assert (package["version"], package["cpu_only"]) == ("3.0", True)
    assert version_in(solved("ranker", "xgboost", *RTX_3080), "xgboost") == "2.0"


def test_a_release_without_gpu_code_is_no_way_out(gpuenv, publish, growing):
    growing.wheel("search", "0.1")
    growing.sdist("search", "0.2")
    publish("search", "0.3")
    publish("search", "1.0", "sm_70 sm_80 @12.1")
    assert gpuenv("solve", "search", *H100, "--json").json["reason"] == (
        "search 1.0 has no machine code for the H100 (sm_90): its kernels stop at sm_80.\n"
        "No other release of it will do either."
    )


def test_ptx_counts_only_where_the_driver_can_compile_it(gpuenv, publish):
    publish("speech", "1.0", "sm_80 compute_80 @12.2")
    publish("speech", "2.0", "sm_80 compute_80 @12.8")
    result = gpuenv("solve", "speech", "--no-torch", "--gpu", "H100", "--driver", "550.120")
    assert (version_in(read_lock("."), "speech"), str(read_lock(".").driver)) == ("1.0", "535.54.03")
    assert "only PTX for the H100 (sm_90): the driver compiles it, so the first start is slow" in result.out
    assert "2.0 has only PTX of CUDA 12.8 for the H100 (sm_90), which needs driver 570.26 or newer" in result.out


@pytest.mark.parametrize("how", ["needs", "opens"])
def test_the_libraries_that_it_links_or_opens_are_added(gpuenv, publish, how):
    publish("speech", "1.0", FOR_12, **{how: ["libcublasLt.so.12", "libcuda.so.1"]})
    result = gpuenv("solve", "speech", "--no-torch", *H100)
    assert libraries_added(read_lock(".")) == {"nvidia-cublas-cu12": "speech needs libcublas.so.12"}
    assert "nvidia-cublas-cu12, for speech" in result.out
    assert "nvidia-cublas-cu12==12.9.1.4" in Path("environment.yml").read_text()
    assert read_lock(".").request.specs == ["speech"]


def test_beside_condas_torch_the_libraries_are_condas(solved, publish, growing):
    growing.conda("libcublas", "12.9.1", depends=["cuda-version 12.9.*"])
    publish("speech", "1.0", FOR_12, opens=["libcublas.so.12"])
    lock = solved("torch", "speech", "--source", "conda", *H100)
    assert (list(libraries_added(lock)), lock.find("libcublas").manager) == (["libcublas"], "conda")


def test_a_library_that_links_tensorrt_does_not_count(solved, publish):
    tensorrt = gpu_library("sm_120 @13.0", needs=["libnvinfer.so.10", "libcublas.so.13"])
    publish("runtime", "1.0", files={"runtime/cuda.so": gpu_library(FOR_12), "runtime/trt.so": tensorrt})
    assert libraries_added(solved("runtime", "--no-torch", *RTX_3080)) == {}


def test_the_cudnn_that_is_added_supports_the_card(solved, publish):
    publish("runtime", "1.0", FOR_12, needs=["libcudnn.so.9"])
    assert version_in(solved("runtime", "--no-torch", *V100), "nvidia-cudnn-cu12") == "9.10.2.21"
    assert version_in(solved("runtime", "--no-torch", *H100, "--upgrade"), "nvidia-cudnn-cu12") == "9.29.0"


def test_a_library_goes_with_the_package_that_needed_it(solved, publish):
    publish("speech", "1.0", FOR_12, opens=["libcublas.so.12"])
    assert solved("speech", "six", "--no-torch", *H100).find("nvidia-cublas-cu12")
    assert not solved("six", "--no-torch").find("nvidia-cublas-cu12")


@pytest.mark.parametrize("specs", [["speech"], ["torch", "speech"], ["torch", "whisper"]])
def test_the_framework_moves_to_the_cuda_that_a_package_needs(gpuenv, publish, growing, specs):
    publish("speech", "1.0", FOR_12, opens=["libcublas.so.12"])
    growing.wheel("whisper", "1.0", ["speech"])
    result = gpuenv("solve", *specs, *H100, "--json").json
    assert result["needs"]["cuda"].startswith("12.")
    assert "does not go with speech 1.0, which is for CUDA 12.4" in result["why_not_newer"]
    before = Path("conda-lock.yml").read_bytes()
    assert (gpuenv("solve").code, Path("conda-lock.yml").read_bytes()) == (0, before)


def test_beside_a_pinned_framework_the_package_moves(solved, publish):
    publish("runtime", "1.0", FOR_12, needs=["libcublas.so.12"])
    publish("runtime", "2.0", FOR_13, needs=["libcublas.so.13"])
    lock = solved("torch==2.6.0", "runtime", *H100)
    assert (version_in(lock, "runtime"), list(libraries_added(lock))) == ("1.0", ["nvidia-cublas-cu12"])


def test_two_cudas_are_the_last_resort(gpuenv, publish, growing):
    publish("runtime", "1.0", FOR_12, needs=["libcublas.so.12"])
    publish("runtime", "2.0", FOR_13, needs=["libcublas.so.13"])
    growing.wheel("faces", "1.0", ["runtime"])
    growing.wheel("faces", "2.0", ["runtime>=2"])
    for number, spec in enumerate(("runtime==2.0", "runtime>=2", "faces")):
        result = gpuenv("solve", "torch==2.6.0", spec, *H100, "-o", str(number))
        assert "gets the libraries of its own CUDA, beside those of CUDA 12" in result.out
        assert versions(read_lock(str(number)), "runtime", "nvidia-cublas") == ("2.0", "13.2.0.9")


def test_nvidias_wheels_show_the_cuda_of_a_package_without_binaries(gpuenv, solved, publish, growing):
    growing.wheel("jit", "1.0", ["nvidia-cuda-runtime-cu12", "cuda-bindings"])
    growing.wheel("jit", "2.0", ["nvidia-cuda-runtime", "cuda-bindings"])
    for version in ("12.9.4", "13.1.0"):
        growing.wheel("cuda-bindings", version, tag=LINUX)
    assert versions(solved("jit", "--no-torch", *RTX_3080), "jit", "cuda-bindings") == ("1.0", "12.9.4")
    reason = gpuenv("solve", "jit==2.0", "--no-torch", *RTX_3080, "--json").json["reason"]
    assert reason.startswith("nvidia-cuda-runtime 13.2.51, which jit needs, is for CUDA 13.0, which needs driver 580")


def test_a_second_cudnn_is_refused(gpuenv, publish):
    publish("speech", "1.0", FOR_12, opens=["libcudnn_ops_infer.so.8"])
    publish("speech", "2.0", FOR_12, opens=["libcudnn_ops.so.9"])
    refusal = gpuenv("solve", "torch==2.6.0", "speech==1.0", *RTX_3080, "--json").json
    assert refusal["reason"].startswith("speech 1.0 needs cuDNN 8, which cannot be installed beside the cuDNN 9 of")
    assert offers(refusal)["With any version of speech"][:2] == ["torch==2.6.0", "speech"]


@pytest.fixture
def codec(publish):
    """Like torchcodec, each release is built for the torch of its day, and its metadata does not say so."""
    for version, day, symbol in (("0.2", "2025-02-05", ANY_TORCH), ("0.4", "2025-06-20", NEW_ABI)):
        publish("codec", version, day=day, needs=["libc10.so"], uses=[symbol])
    publish("codec", "0.11", day="2026-03-24", needs=["libc10.so"], uses=[SINCE_2_11])


@pytest.mark.parametrize(
    ("specs", "expected"),
    [(["torch"], ("0.4", "2.7.1")), (["torch==2.6.0"], ("0.2", "2.6.0")), (["--no-torch"], ("0.4", "2.7.1"))],
)
def test_a_package_that_links_torch_gets_the_torch_that_it_was_built_for(solved, codec, specs, expected):
    assert versions(solved("codec", *specs, *RTX_3080), "codec", "torch") == expected


def test_a_package_that_links_torch_is_refused_where_no_torch_runs(gpuenv, codec):
    reason = gpuenv("solve", "codec", "--python", "3.14", "--gpu", "K80", "--driver", "470", "--json").json["reason"]
    assert reason == "codec 0.11 links torch, and no torch that runs on the GPU goes with the rest."


def test_torchcodec_gets_ffmpeg(solved, publish):
    publish("torchcodec", "0.10", day="2026-01-22", needs=["libc10.so"], uses=[NEW_ABI])
    lock = solved("torchcodec", *RTX_3080)
    assert (libraries_added(lock), lock.find("ffmpeg").manager) == ({"ffmpeg": "torchcodec links it"}, "conda")


def test_a_pin_for_another_torch_is_refused(gpuenv, codec):
    refusal = gpuenv("solve", "torch==2.10.0", "codec==0.2", *RTX_3080, "--json").json
    assert refusal["reason"].startswith("codec 0.2 was built for torch>=1.10,<2.7, not for torch 2.10.0")
    assert "With any version of torch" in offers(refusal)


@pytest.mark.parametrize("named", [[], ["ops"]])
def test_a_package_whose_newest_release_pins_a_torch_that_another_rejects_steps_back(gpuenv, publish, named):
    publish("ops", "1.0", day="2025-02-05", needs=["libc10.so"], uses=[ANY_TORCH])
    for version, torch in {"1.0": "2.6.0", "2.0": "2.10.0"}.items():
        publish("server", version, FOR_12, requires=[f"torch=={torch}", *["ops"] * (not named)])
    result = gpuenv("solve", "server", *named, *RTX_3080)
    assert result.code == 0, result.out
    assert versions(read_lock("."), "server", "ops", "torch") == ("1.0", "1.0", "2.6.0")
    assert "needs torch==2.10.0, and ops 1.0 is for torch>=1.10,<2.7" in result.out
    before = Path("conda-lock.yml").read_bytes()
    assert (gpuenv("solve").code, Path("conda-lock.yml").read_bytes()) == (0, before)


def test_a_package_steps_back_to_before_it_needed_one_that_cannot_run(gpuenv, publish, growing):
    publish("attention", "1.0", "sm_80 sm_90 @12.4")
    publish("server", "1.0", FOR_12)
    growing.wheel("wrapper", "1.0")
    for name in ("server", "wrapper"):
        publish(name, "2.0", FOR_12, requires=["attention"])
    result = gpuenv("solve", "server", *V100)
    assert versions(read_lock("."), "server", "attention") == ("1.0", None)
    assert "needs attention, of which 1.0 has no machine code for the V100" in result.out
    assert "attention 1.0, which wrapper needs, has no machine" in gpuenv("solve", "wrapper", *V100, "-o", "b").out


def test_a_package_that_cannot_run_is_not_refused_for_what_only_its_newest_release_needs(solved, publish):
    publish("solver-cu13", "1.0", FOR_13)
    publish("simulator", "1.0", needs=["libcudart.so.12"])
    publish("simulator", "2.0", needs=["libcudart.so.13"], requires=["solver-cu13"])
    assert version_in(solved("simulator", "--no-torch", *RTX_3080), "simulator") == "1.0"


def test_a_library_of_cuquantum_is_added_and_judged_by_its_kernels(gpuenv, solved, publish):
    publish("custatevec-cu12", "1.6", files={"cuquantum/lib/libcustatevec.so.1": gpu_library("sm_80 @12.4")})
    publish("simulator", "1.0", FOR_12, needs=["libcustatevec.so.1"])
    lock = solved("simulator", "--no-torch", *RTX_3080)
    assert libraries_added(lock) == {"custatevec-cu12": "simulator needs libcustatevec.so.1"}
    result = gpuenv("solve", "simulator", "--no-torch", *V100, "-o", "other")
    assert (result.code, "custatevec-cu12 1.6" in result.out) == (1, True), result.out


def test_an_earlier_release_that_links_what_cannot_run_is_no_way_out_and_is_not_searched_for(gpuenv, publish):
    publish("custatevec-cu12", "1.6", files={"cuquantum/lib/libcustatevec.so.1": gpu_library("sm_80 @12.4")})
    for version, requires in {"1.0": [], "2.0": ["custatevec-cu12"]}.items():
        publish("simulator", version, FOR_12, needs=["libcustatevec.so.1"], requires=requires)
    result = gpuenv("solve", "simulator", *V100, "-v")
    assert (result.code, "custatevec-cu12 1.6, which simulator needs," in result.out) == (1, True), result.out
    assert result.err.partition("Looking for the nearest")[0].count("Solving ") <= 3, result.err


def test_the_bridge_that_vllm_brings_needs_no_library_for_a_later_torch(solved, publish):
    bridge = gpu_library(needs=["libc10.so"], uses=[ANY_TORCH])
    files = {"torch_c_dlpack_ext/libtorch_c_dlpack_addon_torch26-cuda.so": bridge}
    publish("torch-c-dlpack-ext", "0.1", day="2025-02-05", files=files)
    assert version_in(solved("torch==2.10.0", "torch-c-dlpack-ext", *RTX_3080), "torch") == "2.10.0"


def test_a_package_with_a_library_for_each_cuda_is_judged_by_the_one_that_it_loads(solved, publish):
    libraries = {"quant/libquant_cuda124.so": "sm_70 sm_80 sm_90 @12.4", "quant/libquant_cuda130.so": "sm_80 @13.0"}
    publish("quant", "1.0", files={name: gpu_library(code) for name, code in libraries.items()}, requires=["torch"])
    assert solved("quant", *H100).cuda.major == 12
    assert solved("quant", "--gpu", "A100", "--driver", "580.159", "--upgrade").cuda.major == 13


def test_relax_moves_a_pin_to_the_nearest_release_that_runs(gpuenv, publish):
    for version, code in {"1.0": "sm_70 @11.2", "2.0": "sm_70 @11.8", "3.0": FOR_12, "4.0": FOR_12}.items():
        publish("search", version, code)
    Path("project").mkdir()
    Path("project/requirements.txt").write_text("torch==2.6.0\nsearch==1.0\n")
    refusal = gpuenv("solve", "--from", "project", *H100, "--json").json
    assert "search 1.0 has no machine code for the H100 (sm_90)" in refusal["reason"]
    assert gpuenv("solve", *refusal["alternatives"][0]["args"]).code == 0
    assert versions(read_lock("."), "search", "torch") == ("3.0", "2.6.0")


def test_a_conda_package_is_examined_too(gpuenv, growing):
    for version, code in {"1.0": FOR_12, "2.0": "sm_80 @12.9"}.items():
        files = {f"{SITE}/kernels/_C.so": gpu_library(code)}
        growing.conda("kernels", version, build="cuda129_0", depends=["cuda-version 12.*"], files=files)
    growing.conda("kernels", "1.5", build="cpu_0")
    (package,) = gpuenv("solve", "conda:kernels", "--no-torch", *V100, "--json").json["gpu_packages"]
    assert (package["version"], package["evidence"]) == ("1.0", "measured")
    assert "kernels 2.0 has no machine code" in gpuenv("solve", "conda:kernels=2.0", "--no-torch", *V100).out


def wheels_read(server):
    return {path.rpartition("/")[2].split("-")[1] for path in map(str, server.requests) if "/many-" in path}


def test_a_long_history_is_bisected_and_each_file_is_read_once(solved, publish, growing):
    for minor in range(40):
        publish("many", f"1.{minor}", FOR_12 if minor <= 11 else FOR_13)
    growing.requests.clear()
    assert version_in(solved("many", "--no-torch", *RTX_3080), "many") == "1.11"
    assert 5 < len(wheels_read(growing)) <= 12
    growing.requests.clear()
    solved("many", "--no-torch", *RTX_3080, "--offline", "-o", "again")
    assert version_in(read_lock("again"), "many") == "1.11"
    assert not growing.requests


def test_giving_up_is_not_called_impossible(gpuenv, publish, monkeypatch):
    for minor in range(9):
        publish("many", f"1.{minor}", FOR_13)
    monkeypatch.setattr(releases, "_MOST_BYTES", 4 * releases._UNKNOWN_SIZE)
    assert (
        "gpuenv gave up before reading 4 more"
        in gpuenv("solve", "many", "--no-torch", *RTX_3080, "--json").json["reason"]
    )
    publish("many", "0.9", FOR_12)
    monkeypatch.setattr(releases, "_MOST_BYTES", 12 * releases._UNKNOWN_SIZE)
    monkeypatch.setattr(loop, "_ROUNDS", 1)
    assert "though there may be some" in gpuenv("solve", "many", "--no-torch", *RTX_3080, "--json").json["reason"]


@pytest.mark.parametrize("spec", ["big", "conda:big"])
def test_a_download_reports_its_progress(growing, spec):
    files = {f"{SITE}/big/_cuda.so": gpu_library(FOR_12) + random.randbytes(3 << 20)}
    growing.wheel("big", "1.0", tag=LINUX, files=files)
    growing.conda("big", "1.0", depends=["cuda-version"], files=files)
    parts = []
    progress = api.Progress()
    progress.advance = lambda text, part: parts.append(part)
    api.solve(api.parse_request([spec], no_torch=True), api.select_fleet(["H100"]), progress=progress)
    assert 0 < parts[0] < parts[1] < max(parts) <= 1


def test_a_wheel_with_no_sign_of_gpu_code_is_not_read(gpuenv, growing):
    growing.wheel("plain", "1.0", tag=LINUX, files={"plain/_speedups.so": gpu_library()})
    growing.wheel("signed", "1.0", ["nvidia-nccl-cu12"], LINUX, files={"signed/_core.so": gpu_library(FOR_12)})
    result = gpuenv("solve", "plain", "signed", "--no-torch", *RTX_3080)
    assert [line for line in result.err.splitlines() if line.startswith("Examining")] == ["Examining signed 1.0"]
