import pytest

from gpuenv.errors import InputError
from gpuenv.model.codec import from_json, to_json
from gpuenv.model.request import Request
from gpuenv.project.specs.parsing import parse_request


@pytest.mark.parametrize(
    ("specs", "args"),
    [
        ([], ["torch"]),
        (["numpy < 2"], ["numpy<2"]),
        (["pytorch=2.1"], ["torch==2.1.*"]),
        (["PyTorch = 2.1.2"], ["torch==2.1.2"]),
        (["pytorch-gpu>=2"], ["torch>=2"]),
        (["tensorflow-gpu==2.0.0"], ["tensorflow==2.0.0"]),
        (["tensorflow_gpu==2.0.0"], ["tensorflow==2.0.0"]),
        (["tensorflow[and-cuda]", "torchvision"], ["tensorflow", "torchvision"]),
        (["jax[cuda12_pip]==0.4.35"], ["jax==0.4.35", "--cuda", "12"]),
        (["jaxlib==0.4.25+cuda12.cudnn89"], ["jaxlib==0.4.25", "--cuda", "12"]),
        (["pytorch-lightning"], ["pytorch-lightning"]),
        (["pytorch=1.13.1=py3.9_cuda11.7_cudnn8.5.0_0"], ["torch==1.13.1", "--cuda", "11.7"]),
        (["torch==2.1.2+cu118", "cudatoolkit=11"], ["torch==2.1.2", "--cuda", "11.8"]),
        (["python=3.10", "pytorch-cuda=12.1"], ["torch", "--python", "3.10", "--cuda", "12.1"]),
        (["conda:pytorch=2.5", "conda:ffmpeg>=6"], ["torch==2.5.*", "conda:ffmpeg >=6", "--source", "conda"]),
        (["pytorch==1.0+cpu; os_name == 'nt'"], ['torch==1.0+cpu; os_name == "nt"']),
    ],
)
def test_specs_as_people_write_them(specs, args):
    request = parse_request(specs)
    assert request.args() == args
    assert from_json(to_json(request), Request) == request


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["torch>>2"], "not a requirement"),
        (["six\n--index-url=x"], "not a requirement"),
        (["requirements.txt"], "looks like a file"),
        (["torch==2.1.0+cpu"], "not a CUDA build"),
        (["x @ git+https://example.org/x.git"], "cannot be locked by hash"),
        (["pytorch::torchvision"], "--channel pytorch"),
        (["conda:a b c d ["], "not a conda match spec"),
        (["torch==2.1.2+cu118", "--cuda", "12"], "contradict"),
        (["--python", "new"], "not a Python version"),
        (["--cuda", "latest"], "not a CUDA version"),
        (["--driver", "12.4"], "looks like a CUDA version"),
        (["--glibc", "2"], "--glibc"),
        (["--platform", "win-64"], "linux-64, linux-aarch64 or osx-arm64"),
        (["--source", "apt"], "auto, conda or pip"),
        (["--solver", "classic"], "rattler or libmamba"),
        (["--host", "absent.json"], "absent.json"),
        (["--compile-only"], "goes with --verify"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(gpuenv, world, arguments, words):
    result = gpuenv("solve", "--gpu", "T4", "--json", *arguments)
    assert result.code == 2
    assert words in result.err
    assert words in result.json["error"]
    assert world.requests == []


def test_a_marker_that_cannot_be_evaluated_is_bad_input():
    with pytest.raises(InputError, match="marker"):
        parse_request(["six; os_name ~= 'posix'"])
