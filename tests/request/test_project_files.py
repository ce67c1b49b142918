"""Reading a project's files into a request. No source is asked."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuenv.errors import InputError
from gpuenv.model.brief import Brief
from gpuenv.project.project import read_project
from gpuenv.project.scan import MAX_BYTES, MAX_DEPTH, MAX_LINES
from gpuenv.project.specs.parsing import parse_request
from tests.support.projects import asked, docker, environment, intent_of, read

PROJECTS = Path(__file__).parents[1] / "projects"

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("torch == 1.11.0+cu113  # why\nTorch_Scatter==2.0.9+pt111", "torch==1.11.0 torch-scatter==2.0.9 --cuda 11.3"),
        ("six==1.16.0 \\\n  --hash=sha256:ab \\\n  --hash=sha256:cd\n", "six==1.16.0"),
        ("--no-binary :all:\n--pre\nsix>=1.1.*", "six>=1.1"),
        ("apex==0.1\nnvidia-cudnn-cu11==8.5\nnvidia-ml-py==12\nmkl-fft==1.3\npip==20", "apex nvidia-ml-py==12"),
        ("torch @ file:///home/a/torch-2.1.2%2Bcu121-cp310-cp310-linux_x86_64.whl", "torch==2.1.2 --cuda 12.1"),
        ("http://127.0.0.1/whl/torch-1.0.0-cp36-cp36m-linux_x86_64.whl", "torch==1.0.0"),
        ("numpy @ file:///croot/numpy_168/work", "numpy"),
        ("git+https://127.0.0.1/NVIDIA/apex.git@22.03", "apex"),
        (
            "pytorch=1.9.0=py3.7_cuda10.2_cudnn7.6.5_0\npython=3.7.11=h1_0\nlibffi=3.3=h1_2\nlame=3.1=h7_0",
            "torch==1.9.0 --python 3.7 --cuda 10.2",
        ),
        (
            "@EXPLICIT\nhttp://127.0.0.1/c/linux-64/pytorch-1.9.0-py3.7_cuda10.2_0.tar.bz2#ab",
            "torch==1.9.0 --cuda 10.2",
        ),
        ("# Name  Version  Build  Channel\ntqdm   4.62.2   pypi_0   pypi\n", "tqdm==4.62.2"),
        ("Package  Version\n-------- -------\nTorch    1.4.0\n", "torch==1.4.0"),
        ("torch==1.4; python_version<'3.8'\ntorch==2.1; python_version>='3.8'\npython==3.7", "torch==1.4 --python 3.7"),
        ("torch\npywin32; sys_platform=='win32'\ndemo; platform_machine=='aarch64'", "torch"),
        ("tensorflow-gpu==1.15\njax[cuda12]", "tensorflow==1.15 jax --cuda 12"),
        (
            {
                "requirements.txt": "-r base/a.txt\n-c c.txt",
                "base/a.txt": "-r b.txt\nsix",
                "base/b.txt": "torch",
                "c.txt": "torch<2",
            },
            "torch six torch<2",
        ),
        (
            environment("pytorch::pytorch=1.13", "pytorch-cuda=11.7", "cuda-cudart=11.7.99=0", "python=3.10"),
            "torch==1.13.* --python 3.10 --cuda 11.7",
        ),
        (
            environment("numpy >=1.2, <2", "matplotlib-base=3.5.1", "pip:\n    - -r r.txt") | {"r.txt": "six"},
            "numpy<2,>=1.2 matplotlib==3.5.1 six",
        ),
        (
            {"pyproject.toml": "[project]\nrequires-python='>=3.9'\ndependencies=['Torch>=2']"},
            "torch>=2 --python >=3.9",
        ),
        ({"pyproject.toml": "[tool.setuptools.dynamic]\ndependencies={file=['r.in']}", "r.in": "six"}, "six"),
        (
            docker("ENV V=1.8.0", 'RUN pip install -U pip && pip3 install "torch==$V" six>=1 > /dev/null; ls'),
            "torch==1.8.0 six>=1",
        ),
        (
            docker('RUN ["bash", "-c", "conda install -y -n a pytorch=1.7.1 cudatoolkit=11.0 -c pytorch"]'),
            "torch==1.7.1 --cuda 11.0",
        ),
        (docker("RUN conda env create -f /tmp/deps/e.yml") | {"deps/e.yml": "dependencies: [six]"}, "six"),
        (docker("RUN apt-get install -y python3-pip && echo it's pipe"), ""),
        ({"Dockerfile": "FROM tensorflow/tensorflow:2.3.0-gpu"}, "tensorflow tensorflow==2.3.0"),
        ({"Dockerfile": "FROM nvcr.io/nvidia/pytorch:20.03-py3"}, "torch"),
    ],
)
def test_what_a_file_asks_for(files, expected):
    draft = read(files)
    assert (asked(draft), draft.changes) == (expected, [])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("splatting", "torch==1.12.1 torchaudio==0.12.1 torchvision==0.13.1 tqdm opencv-python --build"),
        ("detector-docker", "torch==1.6.0 torch cython apex timm==0.3.2"),
        ("tf1-poetry", "tensorflow==1.15.0 h5py<3,>=2.10 pandas<0.26,>=0.25 tqdm --python <3.8,>=3.7"),
    ],
)
def test_what_a_whole_project_asks_for(name, expected):
    assert expected in asked(
        intent_of(read_project([PROJECTS / name]), Brief().given, "linux-64", project_sources=False)
    )


def test_lines_that_never_install_get_their_usual_fix():
    draft = read("yaml\npprint\nsklearn==0.0\n-e /home/nobody/code\ntorch==2.0.1+cpu\nsix==1\nsix==2\nC:\\code\\x")
    assert [(str(change.origin), change.after) for change in draft.changes] == [
        ("requirements.txt:1", "PyYAML"),
        ("requirements.txt:2", None),
        ("requirements.txt:3", "scikit-learn"),
        ("requirements.txt:4", None),
        ("requirements.txt:5", "torch==2.0.1 for CUDA"),
        ("requirements.txt:7", "six==1"),
        ("requirements.txt:8", None),
    ]
    assert asked(draft) == "pyyaml scikit-learn torch==2.0.1 six==1"


def test_no_line_goes_unmentioned():
    lines = ["-f http://127.0.0.1/links", "-e .", "git+ssh://git@127.0.0.1/a.git", "b @ http://127.0.0.1/b.zip"]
    lines += ["-r http://127.0.0.1/r.txt", "nvidia-nccl-cu12==2", "c; os_name=='nt'", "python==3.8", "six==1", "-i ./x"]
    draft = read("\n".join(lines), "six==2", python="3.9")
    assert sorted(remark.origin.line for remark in (*draft.left_out, *draft.set_aside)) == list(range(1, 11))
    assert [remark.flag for remark in draft.left_out] == ["--build .", "--build DIR", "--project-sources", None]
    assert asked(draft) == "six==2 --python 3.9"


def test_a_projects_sources_are_used_only_on_request():
    files = environment("pip:\n    - --extra-index-url http://127.0.0.1/whl/cu113\n    - -i http://127.0.0.1/mine")
    files["environment.yml"] += "channels: [pytorch, defaults, conda-forge]"
    request = read(files).request
    assert (request.channels, request.torch_index, request.indexes) == ((), None, ())
    request = read(files, sources=True).request
    assert (request.channels, request.torch_index) == (("pytorch",), "http://127.0.0.1/whl")
    assert request.indexes == ("http://127.0.0.1/mine",)


def test_a_folder_gives_its_lists_and_names_those_that_it_passes_over():
    names = ["requirement.txt", "requirements-dev.txt", "requirements/test.txt", "requirements_cpu.txt", "notes.txt"]
    files = {name: f"p{number}" for number, name in enumerate(names)} | {"setup.py": "open('ran', 'w')"}
    draft = read(files | {"environment.yml": "# Written by gpuenv. Checksum: 1\ndependencies: [own]"})
    assert asked(draft) == "p0 p2 p1"
    assert [remark.text for remark in draft.left_out] == ["requirements_cpu.txt"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("six\n\ntorch=>1.4", "requirements.txt:3: 'torch=>1.4' is not a requirement"),
        ("six\n<<<<<<< HEAD", "requirements.txt:2"),
        ("file:a%00b", "requirements.txt:1: .* is not a path"),
        ("--frobnicate", "requirements.txt:1: .*no such option"),
        ("six\n-r gone.txt", "requirements.txt:2: gone.txt does not exist"),
        ("-r .", "requirements.txt:1: . is not a plain file"),
        ("six; os_name ~= 'posix'", "requirements.txt:1: its marker"),
        ("apex[nothing]", "requirements.txt:1: .*no extra"),
        (
            {"requirements.txt": "-r a.txt", "a.txt": "six\n-r requirements.txt"},
            "a.txt:2: these files include each other",
        ),
        ({"requirements.txt": "-r 0"} | {str(n): f"-r {n + 1}" for n in range(MAX_DEPTH + 1)}, "more than 16 deep"),
        ("#" * (MAX_BYTES + 1), "limit of 4 MB"),
        ("a\n" * (MAX_LINES + 1), f"requirements.txt:{MAX_LINES + 1}: .*more than"),
        ({"environment.yml": "name: a\ndependencies:\n\t- six"}, "environment.yml:3: this is not valid YAML"),
        ({"environment.yml": "dependencies: " + "[" * 100_000}, "environment.yml:1: .*nest"),
        ({"environment.yml": "dependencies: six"}, "environment.yml:1: `dependencies` must be a list"),
        ({"environment.yml": "a: &a [x]\ndependencies: [*a]"}, "environment.yml:1: a name was expected"),
        ({"environment.yml": "name: a"}, "has no `dependencies`"),
        (environment("six", "numpy >>1"), "environment.yml:3"),
        (environment("pip:\n    - a\n    - b c d e f"), "environment.yml:4"),
        ({"pyproject.toml": "[project]\nname = "}, "pyproject.toml:2: this is not valid TOML"),
        ({"pyproject.toml": "a = " + "[" * 100_000}, "pyproject.toml.*nested"),
        ({"pyproject.toml": "[project]\ndependencies = [\n 'six',\n 'a b',\n]"}, "pyproject.toml:4"),
        ({"pyproject.toml": "[project]\ndependencies = [1]"}, "wrong type"),
        (docker('RUN pip install "six'), "Dockerfile:2"),
        ({"Dockerfile": "hello"}, "no FROM"),
        ({"setup.py": ""}, "no setup.py or README that says what to install"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else None,
)
def test_broken_input_is_refused_with_its_place(files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_a_file_that_is_included_many_times_is_read_once():
    files = {str(n): f"-r {n + 1}\n" * 20 for n in range(12)} | {"12": "six", "requirements.txt": "-r 0"}
    assert asked(read(files)) == "six"


WORDS = ["torch", "pytorch", "python", "cuda", "apex", "==", "=", "1.4", "+cu11", " ", "\n", "-e ", "-f ", "@", "://"]
WORDS += [
    "git+",
    "file:",
    "#egg=",
    ";",
    "[",
    "]",
    "::",
    "*",
    "/",
    ".whl",
    "\\",
    "'",
    "\0",
    "$",
    "|",
    "é",
    ">",
    ",",
    "-",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(WORDS), max_size=10).map("".join))
def test_any_line_gives_a_request_or_a_clear_error(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "any-line"
    folder.mkdir(exist_ok=True)
    shapes = {"r.txt": text, "e.yml": f"dependencies:\n- {text}", "Dockerfile": f"FROM a\nRUN pip install {text}"}
    for name, content in shapes.items():
        (folder / name).write_text(content)
        try:
            draft = intent_of(read_project([folder / name]), Brief().given, "linux-64", project_sources=True)
        except InputError as error:
            assert name in str(error)  # noqa: PT017
        else:
            assert parse_request(draft.request.specs, partial=True).names() == draft.request.names()
