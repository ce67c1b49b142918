"""The install commands of a README and of other pages."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuenv.lock.file import read_lock
from gpuenv.model.request import Request
from gpuenv.project.project import read_project
from gpuenv.project.scan import Kind, beside
from tests.conftest import RTX_3080, pick
from tests.support.projects import asked, intent_of, read, write

pytestmark = pytest.mark.usefixtures("in_a_folder")
OURS = {"setup.py": "setup(name='our_code', install_requires=['six'], extras_require={'train': ['high']})"}


def block(*lines):
    return "\n".join(("", "```bash", *lines, "```", ""))


def readme(*parts):
    return {"README.md": "# A title\n\n## Installation\n" + "\n".join(parts)}


def folders(files):
    """Return what the project installs: folders from its root, and URLs."""
    write(files)
    lines = [line for line in read_project([Path()]).lines if line.kind == Kind.LOCATION]
    return [line.text if "://" in line.text else beside(line.origin, line.text).as_posix() for line in lines]


@pytest.mark.parametrize(
    "text",
    [
        block("pip install six low==1"),
        block("$ pip install six \\", "    low==1", "Collecting six", "Successfully installed it"),
        block("(env) me@box:~/a$ python3 -m pip install six", "!pip install low==1  # the old one"),
        block("conda create -n <your env> -y && conda activate it", "pip install six, low==1"),
        "Run `pip install six`, and then ``pip install low==1``.",
        "\n    pip install six low==1\n",
        "> ```\n> pip install six low==1\n> ```",
        "1. First\n   ~~~\n   pip install “six”\n   ~~~\n2. pip install low==1",
        "<pre><code>pip install six</code></pre>\nThen <code>pip install low==1</code>",
        "<!--\npip install no\n-->"
        + block("# pip install no", "pip install six low==1", "docker run a pip install no"),
        block("pip install six", "pip install 'open", "pip install a=>1", "pip install 'b; os_name ~= \"c\"'")
        + block("pip install -r", "pip install -r gone.txt", "pip install apex[none]", "pip install low==1"),
        "pip install the packages below\n" + block("pip install <name> your_package six low==1", "pip install a or b"),
    ],
)
def test_a_command_is_found_however_it_is_set(text):
    assert asked(read(readme(text))) == "six low==1"


def test_a_page_in_rest_is_read_from_the_root_of_the_project():
    page = [
        "=====",
        "Guide",
        "=====",
        "",
        "Installing",
        "----------",
        "",
        ".. code-block:: console",
        "   :linenos:",
        "",
    ]
    page += ["   $ pip install -r requirements.txt", "   $ pip install -e .[train]", "", "On macOS::", ""]
    page += [
        "   pip install no",
        "",
        "Then run ``pip install low``.",
        "",
        "Notes",
        "-----",
        "::",
        "",
        "  pip install no",
    ]
    files = {"docs/getting_started.rst": "\n".join(page), "docs/requirements.txt": "no", "requirements.txt": "kit"}
    assert sorted(read(files | OURS).request.names()) == ["high", "kit", "low", "six"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("### Windows" + block("pip install no"), "another kind of machine"),
        ("<details><summary>AMD GPU</summary>" + block("pip install no"), "another kind of machine"),
        ("- On a Mac:\n  - `pip install no`", "another kind of machine"),
        ("**Without CUDA**" + block("pip install no"), "another kind of machine"),
        (block("# CPU only", "pip install no"), "another kind of machine"),
        (block("conda install no cpuonly"), "another kind of machine"),
        (block("pip install no --index-url http://127.0.0.1/whl/rocm6.2"), "another kind of machine"),
        ("Optionally, get this. It is fast." + block("pip install no"), "optional"),
        (block("pip install no  # optional"), "optional"),
        (block("# If you want to make videos,", "# also get this", "pip install no"), "special case"),
        ("If you want to make videos:" + block("pip install no"), "special case"),
        ("### Building the documentation" + block("pip install no"), "not for running"),
        (block("pip install -r examples/requirements.txt"), "not for running"),
        ("## Results" + block("pip install no"), "not among the page's steps"),
        ("## Experts\n### Install" + block("pip install no"), "one part"),
    ],
)
def test_what_is_not_for_everybody_is_left_out_with_the_reason(text, reason):
    draft = read(readme("On Linux and Windows:", block("pip install six faiss-cpu"), text))
    assert asked(draft) == "six faiss-cpu"
    assert [reason in remark.reason for remark in draft.left_out] == [True]


def test_the_machine_that_the_authors_had_rules_out_nothing():
    assert asked(read(readme("Tested with an Intel CPU:", block("pip install six")))) == "six"


def test_of_two_lists_that_a_page_offers_the_first_says_which_torch():
    files = {"envs/a.txt": "torch==1.12.0", "envs/b.txt": "torch==2.1.0\ntorchaudio==2.1.0"}
    draft = read(readme("Use `pip install -r envs/a.txt` or `pip install -r envs/b.txt`.") | files)
    assert (asked(draft), draft.changes) == ("torch==1.12.0 torch torchaudio", [])


def test_a_command_in_any_section_counts_if_nothing_else_says_what_to_install():
    page = {"README.md": "# A title\n## Results" + block("pip install low")}
    assert asked(read(page)) == "low"
    assert asked(read(page | {"requirements.txt": "six"})) == "six"


def test_of_alternatives_the_first_holds_and_its_cuda_is_only_a_preference():
    first, second = "pytorch==1.8.0 torchvision==0.9.0 cudatoolkit=10.2", "torch==1.9.0+cu111 torchaudio==0.9.0"
    draft = read(readme(block(f"conda install {first}", f"pip install {second}")))
    assert (asked(draft), draft.cuda_hint.text) == ("torch==1.8.0 torchvision==0.9.0 torch torchaudio", "10.2")
    assert not draft.changes


@pytest.mark.parametrize("what", ["our-code", "'Our_Code[train]==1.0'", "git+http://127.0.0.1/us/our_code.git@v1"])
def test_the_projects_own_name_or_address_means_the_checkout(what):
    files = readme(block(f"pip install {what}")) | OURS
    assert folders(files) == ["."]
    assert sorted(read(files, sources=True).request.names()) == ["high"] * ("train" in what) + ["six"]


def test_a_renamed_clone_is_known_by_its_remote():
    subprocess.run("git init -q && git remote add origin git@127.0.0.1:us/Tool.git", shell=True, check=True)
    steps = block("git clone http://127.0.0.1/us/tool", "cd tool", "pip install -r more.txt -e .")
    steps += block("pip install 'git+http://127.0.0.1/us/tool#subdirectory=part'")
    files = readme(steps) | {"more.txt": "low", "tool/__init__.py": "", "setup.py": "", "part/setup.py": ""}
    assert (folders(files), asked(read(files))) == ([".", "part"], "low")


def test_a_folder_is_found_after_cd_and_the_page_starts_again_from_the_root():
    steps = block("cd ops/a && python setup.py build develop", "cd ../b", "pip install .") + "Then go:"
    steps += block("cd ops") + "And build:" + block("sh make.sh") + "## Next steps" + block("pip install -e .")
    steps += "## Install" + block("git clone git@127.0.0.1:them/lib.git", "cd lib", "python setup.py install")
    files = {f"{name}/setup.py": "" for name in (".", "ops/a", "ops/b", "ops/c")}
    files["ops/make.sh"] = "cd c\npython setup.py install"
    assert sorted(folders(readme(steps) | files)) == [
        ".",
        "git+https://127.0.0.1/them/lib.git",
        "ops/a",
        "ops/b",
        "ops/c",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- [apex](https://github.com/NVIDIA/apex)", "six apex"),
        ("Please install Apex for mixed precision.", "six apex"),
        (
            block("git clone https://github.com/NVIDIA/apex", "cd apex", 'pip install --global-option="-a" ./'),
            "six apex",
        ),
        ("- apex (optional)", "six"),
        ("- apex is no longer needed", "six"),
        ("## Thanks\n- [apex](https://github.com/NVIDIA/apex)", "six"),
    ],
)
def test_apex_in_a_readme_is_nvidias(text, expected):
    assert asked(read(readme(text) | {"requirements.txt": "six"})) == expected


def test_a_link_to_a_page_on_installing_is_followed_and_a_translation_is_not_read():
    files = readme("See [the steps](assets/help/INSTALL.md#linux).") | {"README_zh.md": "## Install\npip install no"}
    assert asked(read(files | {"assets/help/INSTALL.md": "Run `pip install six`."})) == "six"


def test_a_pages_mistakes_block_no_solve(gpuenv):
    write(readme(block("pip install torch==2.6.0 pprint not-published")) | {"requirements.txt": "torch==2.1.0"})
    result = gpuenv("solve", "--from", ".", *RTX_3080)
    assert (result.code, pick(read_lock("."))[0]) == (0, "2.1.0")
    assert "torch==2.6.0 (README.md:6): requirements.txt:1 asks for torch==2.1.0" in result.out
    assert "not-published (README.md:6): PyPI has no package of that name" in result.out


WORDS = [
    "pip install ",
    "conda install ",
    "cd ",
    "git clone ",
    "-r ",
    "-e ",
    "torch",
    "python",
    "apex",
    "==",
    "1.4",
    " ",
]
WORDS += [
    "\n",
    "```",
    "`",
    "#",
    "'",
    "\\",
    "[",
    "]",
    "(",
    ";",
    "&&",
    "://",
    "git+",
    "/",
    ".",
    "$",
    "<",
    "---",
    "@",
    "\0",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=14).map("".join))
def test_no_page_makes_the_reading_fail(text):
    write(readme(f"pip install {text}") | {"requirements.txt": "six"})
    assert "six" in intent_of(read_project([Path()]), Request(), "linux-64", project_sources=True).request.names()
