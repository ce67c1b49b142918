"""What Dockerfiles and shell scripts install. No source is asked."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuenv.errors import InputError
from tests.support.projects import asked, docker, read, write

NEEDS = {"needs.txt": "six==1"}
TORCH_IMAGE = "pytorch/pytorch:2.0.1-cuda11.7-cudnn8-devel"

pytestmark = pytest.mark.usefixtures("in_a_folder")


def left_out(draft):
    return [remark.text for remark in draft.left_out]


@pytest.mark.parametrize(
    "command",
    [
        "pip install -qr needs.txt",
        "pip install -Uqrneeds.txt",
        "pip install --no-cache --trusted there -r needs.txt",
        "pip install --requirement=needs.txt",
        "pip --cache-dir cache --log log install --exists-action w -r needs.txt",
        "python3 -mpip install --implementation cp --abi none --report out -qt there -r needs.txt",
        "pip install --global-option build --use-feature 2020-resolver -b there -r needs.txt",
        "pip install --newfangled=value -r needs.txt",
        "pip install needs.txt",
        "uv pip install --system -qp python3 --index-strategy unsafe-best-match -r needs.txt",
        "uv pip sync needs.txt",
        "sudo -H /opt/bin/pip3.8 install -r needs.txt 2>&1 | tee log",
        "pip install > log -r needs.txt",
        "conda run -n lab pip install -r needs.txt",
        "conda install -yqn lab --file needs.txt",
        "mamba create -yc conda-forge -n lab six==1",
        'pip install -r "$(dirname "$0")/needs.txt"',
    ],
)
def test_no_options_value_is_taken_for_a_package(command):
    draft = read(docker(f"RUN {command}") | NEEDS, path="Dockerfile")
    assert (asked(draft), left_out(draft)) == ("six==1", [])


def test_the_word_after_an_unknown_option_is_named_and_not_installed():
    draft = read(docker("RUN pip install low --newfangled fast --other six==1"))
    assert (asked(draft), left_out(draft)) == ("low six==1", ["fast"])


@pytest.mark.parametrize("files", [docker("RUN pip install -e ops"), {"requirements.txt": "-e ops"}])
def test_what_is_editable_is_never_looked_for_on_an_index(files):
    draft = read(files)
    assert (asked(draft), left_out(draft)) == ("", ["./ops"])


@pytest.mark.parametrize(
    "lines",
    [
        ["RUN pip install six==1 low # don't upgrade"],
        ["RUN pip install \\", "", "  # it's old", "  six==1 \\  ", "", "  low"],
        ["RUN pip install six==1 low \\"],
        ["RUN <<EOF", "# it's old", "pip install six==1", "", "pip install \\", "  low", "EOF"],
        ["RUN --mount=type=cache,target=/x <<-'END' bash -e", "\tpip install six==1 low", "\tEND"],
        ["RUN bash <<EOF && pip install low", "pip install six==1", "EOF"],
        ["RUN python <<EOF", "from os import path", "run = 'pip install no", "EOF", "RUN pip install six==1 low"],
        ["RUN <<EOF", "#!/usr/bin/env python", "print('pip install no'[1:])", "EOF", "RUN pip install six==1 low"],
        ["COPY <<EOF /tmp/r.txt", "six==1", "low", "EOF", "RUN pip install -r /tmp/r.txt"],
        ["RUN cat > r.txt <<EOF", "six==1", "low", "EOF", "RUN pip install -r r.txt"],
        ["RUN <<A", "cat <<B > r.txt", "six==1", "low", "B", "pip install -r r.txt", "A"],
        ["RUN echo '<<EOF' $((1<<2)) && pip install six==1 low"],
        ['RUN PIP="python -m pip --no-cache-dir install --upgrade" && $PIP six==1 low'],
        ['ENV PIP="pip install" \\', "  V=1", "RUN ${PIP} six==$V low"],
        ["ENV PIP pip install", "ARG V=1.5.0", 'RUN $PIP "six==${V%%.*}" ${OTHER:-low}'],
        ['ARG NEEDS="six==1 low"', "RUN for name in $NEEDS; do pip install $name; done"],
        ['RUN get() { pip install "$@"; }; NEEDS=(six==1); NEEDS+=(low); get "${NEEDS[@]}"'],
        ["RUN again() { pip install six==1 low || again; again; }; again"],
        ['RUN ["/bin/bash", "-lc", "pip install six==1 && pip install low"]'],
        ["RUN echo pip install no; apt-get install -y pip; (cd / && pip install six==1) && { pip install low; }"],
        ["RUN python -c 'import six' || pip install six==1", "RUN command -v x && pip install low || true"],
        ["COPY . /app # all", "RUN pip install six==1 low"],
    ],
    ids=lambda lines: " ".join(lines)[:60],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_each_way_to_write_an_install_is_read(lines, encoding, newline):
    write(docker(*lines), encoding, newline)
    draft = read({})
    assert (asked(draft), left_out(draft), draft.changes) == ("six==1 low", [], [])


def test_what_the_grammar_lacks_elsewhere_in_a_script_does_no_harm():
    assert asked(read({"install.sh": "exec 3<>pipe\npip install six"})) == "six"


def test_a_wheel_in_the_project_is_not_looked_for_on_an_index():
    draft = read(docker("RUN pip install ours-1-py3-none-any.whl") | {"ours-1-py3-none-any.whl": ""})
    assert (asked(draft), left_out(draft)) == ("", ["ours-1-py3-none-any.whl"])


def test_a_line_of_a_heredoc_has_its_own_place():
    draft = read(docker("RUN <<EOF", "", "pip install six", "EOF", "RUN sh <<EOF", "pip install low", "EOF"))
    assert {name: origin.line for name, origin in draft.origins.items()} == {"six": 4, "low": 7}


def test_arguments_and_variables_hold_within_their_stages():
    lines = ["ARG V=1", "ARG PYTHON=3.9", "FROM python:$PYTHON AS base", "ARG V", "ENV W=$V.5", "FROM base AS cpu"]
    draft = read({"Dockerfile": "\n".join([*lines, "RUN pip install no", "FROM base", "RUN pip install six==$W"])})
    assert (asked(draft), left_out(draft)) == ("six==1.5 --python 3.9", ["stage cpu"])


def test_a_file_is_followed_through_its_copy():
    files = docker("WORKDIR /app", "COPY deps/gpu.txt requirements.txt", "RUN pip install -r requirements.txt")
    assert asked(read(files | {"deps/gpu.txt": "six==1", "requirements.txt": "low"}, path="Dockerfile")) == "six==1"


def test_another_repositorys_list_is_not_taken_for_the_projects():
    files = docker("RUN git clone -b v1 https://127.0.0.1/a/other.git && cd other && pip install -r needs.txt")
    draft = read(files | NEEDS, path="Dockerfile")
    assert (asked(draft), left_out(draft)) == ("", ["needs.txt"])


@pytest.mark.parametrize(
    "script",
    [
        'if [ "$(uname)" = Darwin ]; then pip install no; else pip install six; fi',
        'GPU=1; if [[ $GPU == 0 || -n "$CI" ]]; then pip install no; elif test $GPU -eq 1; then pip install six; fi',
        "if ! nvidia-smi; then pip install no -i https://127.0.0.1/whl/cpu; else pip install six; fi",
        "case $(nvcc -V) in rocm*) pip install no;; *12*) pip install six;; esac",
        'case "${1:-gpu}" in small) pip install no;; *) pip install six;; esac',
        '[ -n "$DEV" ] && pip install no; pip install six',
        "pip install six || pip install no",
        "unused() { pip install no; }; used() { pip install six; }; used",
    ],
)
def test_one_branch_is_read_and_the_others_are_named(script):
    draft = read({"install.sh": script})
    assert (asked(draft), [text[:14] for text in left_out(draft)]) == ("six", ["pip install no"])


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("pip install six==$V", "six==$V"),
        ("pip install $(cat needs.txt)", "$(cat)"),
        ("cat needs.txt | xargs -n 1 pip install", "xargs -n 1 pip install"),
        ("$PIP install six", "$PIP install six"),
        ("pip install (six", "pip install (six"),
        ("true\nCMD pip install six", "pip install six"),
        ("su -c 'pip install six' me", "su -c pip install six me"),
        ("alias get='pip install'", "alias get=pip install"),
        ("echo six >> requirements.txt", "echo six"),
        ("uv add six", "uv add six"),
        ("poetry install", "pyproject.toml"),
        ("pip install --group dev", "--group dev"),
    ],
)
def test_an_install_that_cannot_be_read_is_named(command, named):
    draft = read(docker(f"RUN {command}"))
    assert (asked(draft), left_out(draft)) == ("", [named])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (docker("RUN pip install torch==2.1.2", image=TORCH_IMAGE), "torch torch==2.1.2"),
        (docker("RUN pip install 'torch>=2' six", image=TORCH_IMAGE), "torch==2.0.1 torch torch>=2 six"),
        (docker("RUN pip install -U torch", image=TORCH_IMAGE), "torch"),
        (docker("RUN pip install torchvision==0.16.2", image=TORCH_IMAGE), "torch torchvision==0.16.2"),
        (docker("RUN uv venv --python 3.8", image="python:3.10"), "--python 3.8"),
        (docker("RUN conda create -n a python=3.8", image="python:3.10"), "--python 3.8"),
        (
            docker("RUN pip install -r requirements.txt", image=TORCH_IMAGE) | {"requirements.txt": "torch==2.1.2"},
            "torch==2.1.2 torch",
        ),
        (
            docker("RUN pip install torch==2.0.1+cu117", "RUN pip install torch==2.1.2+cu121"),
            "torch==2.1.2 --cuda 12.1",
        ),
        (docker("RUN pip install -r needs.txt && pip install six==2") | NEEDS, "six==2"),
        (docker("RUN conda install pytorch=1.7.1 low && pip uninstall -y low torch && pip install six"), "six"),
    ],
)
def test_a_later_command_replaces_what_an_earlier_one_installed(files, expected):
    draft = read(files)
    assert (asked(draft), draft.changes) == (expected, [])
    assert bool(draft.set_aside) == ("torch==2.0.1" not in expected)


def test_pins_that_clash_within_one_command_are_a_blocker():
    assert len(read(docker("RUN pip install six==1 six==2")).changes) == 1


def test_the_cuda_of_an_image_goes_with_its_torch():
    assert read(docker(image=TORCH_IMAGE)).cuda_hint.text == "11.7"
    assert read(docker("RUN pip install torch==2.1.2", image=TORCH_IMAGE)).cuda_hint is None


def test_a_version_that_only_an_old_pip_took_is_understood():
    draft = read(docker("RUN pip install a==latest b==latest+torch1.6.0+cu101 c==1.1+torch1.6.0+cu101"))
    assert asked(draft) == "a b c==1.1 --build b --build c"


@pytest.mark.parametrize("path", [".", "install.sh"])
def test_a_script_is_read_with_those_that_it_runs(path):
    files = {
        "install.sh": "#!/bin/bash\nset -e\n. tools/v.sh\ncd tools\nbash more.sh\npip install low==$V\npoetry install"
    }
    files |= {"tools/v.sh": "V=2", "tools/more.sh": "V=3; touch ran; pip install six; ./more.sh"}
    files |= {"tools/pyproject.toml": "[tool.poetry.dependencies]\nhigh = '*'"}
    assert asked(read(files, path=path)) == "six low==2 high"
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (docker("RUN pip install -r"), "Dockerfile:2: pip would refuse"),
        (docker("RUN <<EOF", "pip install six"), "Dockerfile:2: its heredoc has no line EOF"),
        (docker('ENV A="b'), "Dockerfile:2: this ENV line"),
        ({"install.sh": "true\npip install 'six"}, "install.sh:2: a quote is left open"),
        ({"install.sh": "A='eval $A'; pip install a; $A"}, "more than 16 deep"),
        ({"install.sh": "pip install a\n" + "for a in 1 2 3 4 5 6 7 8 9; do " * 9 + ":" + "; done" * 9}, "steps"),
        ({"install.sh": "( " * 5000 + "pip install a" + " )" * 5000}, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_script_is_refused_with_its_place(files, message):
    with pytest.raises(InputError, match=message):
        read(files)


PIECES = [
    "pip install ",
    "conda create ",
    "a",
    "-r ",
    "$A",
    "${A%",
    "${A:-",
    "}",
    "A=",
    "if ",
    "; then ",
    "; fi",
    "[ ",
    " ]",
]
PIECES += [
    "case ",
    " in ",
    ")",
    "(",
    ";;",
    " esac",
    "for ",
    "; do ",
    "; done",
    "<<E",
    "\nE\n",
    "\n",
    '"',
    "'",
    "\\",
    " ",
]
PIECES += [
    "&&",
    "||",
    "! ",
    ">",
    "cd ",
    "bash -c ",
    "git clone ",
    "`",
    "{ ",
    "f() ",
    "sudo",
    "while ",
    "=",
    "[[ ",
    " ]]",
    "#",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_script_gives_a_request_or_a_clear_error(text):
    shapes = {
        "a.sh": text,
        "Dockerfile": f"FROM a\nRUN {text}",
        "b.dockerfile": f"FROM {text}\nENV {text}\nCOPY {text}",
    }
    for name, content in shapes.items():
        try:
            assert all(map(str.isprintable, read({name: content}, path=name).request.args()))
        except InputError as error:
            assert name in str(error)  # noqa: PT017
