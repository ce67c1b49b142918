"""`gpuenv revive` as a user meets it."""

from pathlib import Path

import pytest

from gpuenv.lock.file import read_lock
from tests.conftest import RTX_3080
from tests.revive.conftest import repository, snapshot
from tests.support.servers.world import PYTHON

SCRIPT = "import sys, six\nprint('started with', sys.argv[1:])\nsys.exit(int(sys.argv[-1] == 'fail') * 7)\n"


@pytest.fixture(autouse=True)
def six(growing):
    growing.wheel("six", "1.17.0", files={"six/__init__.py": "moves = 1\n"})


def test_one_command_installs_what_is_imported_and_starts_the_script(revive, gpuenv):
    repository({"train.py": SCRIPT})
    before = snapshot()
    result = revive("--", "python", "train.py", "--json", "--", "a b")
    assert result.code == 0, result.out + result.err
    assert "started with ['--json', '--', 'a b']" in result.out
    assert "Imported  six" in result.out
    assert result.out.endswith("Next: cd repo && gpuenv run -- python train.py --json -- 'a b'\n")
    assert snapshot() == before
    assert gpuenv("check", "repo", *RTX_3080).code == 0


def test_the_commands_failure_is_a_no_and_its_output_stays_out_of_the_json(revive):
    repository({"train.py": SCRIPT})
    result = revive("--json", "--", "python", "train.py", "fail")
    assert (result.code, result.json["command_status"]) == (1, 7)
    assert result.json["imports"] == [
        {"module": "six", "status": "passed", "error": None, "file": "repo/train.py", "line": 1}
    ]
    assert "started with ['fail']" in result.err


def test_without_a_gpu_the_verdict_is_that_the_gpu_was_not_checked(gpuenv):
    repository({"train.py": SCRIPT})
    assert gpuenv("revive", "repo", *RTX_3080, "--python", PYTHON).code == 3


def test_a_module_that_no_table_knows_is_named_and_its_namesake_is_not_installed(revive, growing):
    growing.wheel("labtools", "1.0", files={"labtools/__init__.py": ""})
    repository({"train.py": "import six\nimport labtools\n"})
    result = revive()
    assert result.code == 1
    assert "labtools (repo/train.py:2): no package in the lock has labtools" in result.out
    assert not read_lock("repo").find("labtools")
    assert revive("--with", "labtools").code == 0


def test_a_module_that_only_a_function_imports_must_work_if_it_is_there_and_is_named_if_not(revive):
    repository({"train.py": "def plot():\n    import labtools\n"})
    result = revive()
    assert (result.code, "only in functions or branches: labtools." in result.out) == (0, True)
    repository({"train.py": "def plot():\n    from six import gone\n"})
    assert revive().code == 1


def test_an_import_for_another_release_is_not_tried(revive):
    repository({"train.py": "import six\nis_old = six.__version__ < '1'\nif is_old:\n    from six import gone\n"})
    assert revive().code == 0


def test_a_name_that_a_package_lacks_is_a_failure(revive):
    repository({"train.py": "from six import moves, gone\n"})
    result = revive()
    assert result.code == 1
    assert "cannot import name 'gone' from 'six'" in result.out


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import os; os.abort()", "Python was killed by SIGABRT"),
        ("import sys; sys.exit('no licence')", "SystemExit: no licence"),
        ("input()", "EOFError"),
    ],
)
def test_an_import_that_ends_python_fails_alone(revive, growing, code, error):
    growing.wheel("easydict", "1.0", files={"easydict/__init__.py": code})
    repository({"train.py": "import easydict, six\n"})
    statuses = {each["module"]: (each["status"], each["error"]) for each in revive("--json").json["imports"]}
    assert statuses["six"] == ("passed", None)
    assert statuses["easydict"][0] == "failed"
    assert error in statuses["easydict"][1]


def test_an_import_is_not_blamed_for_one_that_came_before_it(revive, growing):
    growing.wheel("tqdm", "1.0", files={"tqdm/__init__.py": "import sys; assert 'six' not in sys.modules"})
    repository({"a.py": "import six\n", "b.py": "import tqdm\n"})
    assert revive().code == 0


def test_an_import_that_needs_the_driver_is_unchecked_and_not_failed(revive, growing):
    growing.wheel("tqdm", "1.0", files={"tqdm/__init__.py": "open('/none/libcuda.so.1')"})
    repository({"train.py": "import tqdm\n"})
    result = revive()
    assert result.code == 0
    assert "tqdm (repo/train.py:1): it needs a GPU, which this machine lacks" in result.out


def test_ctrl_c_leaves_the_command_time_to_finish(revive):
    script = "import os, signal, time\nos.kill(os.getppid(), signal.SIGINT)\ntime.sleep(1)\nprint('saved')\n"
    repository({"train.py": script})
    assert "saved\n" in revive("--", "python", "train.py").out


def test_the_repositorys_own_environment_file_stays(revive):
    repository({"train.py": SCRIPT, "environment.yml": "dependencies:\n  - pip:\n    - six\n"})
    before = snapshot()
    for _ in range(2):
        result = revive()
        assert result.code == 0, result.out + result.err
        assert "Next: cd repo && gpuenv run -p gpuenv-lock/.gpuenv/env -- python\n" in result.out
    assert snapshot() == before
    assert revive("-o", "repo").code == 2
    assert snapshot() == before


def test_a_lock_that_the_repositorys_authors_made_stays(revive, gpuenv):
    repository({"train.py": SCRIPT})
    assert gpuenv("solve", "low", "--no-torch", *RTX_3080, "-o", "repo").code == 0
    theirs = Path("repo/conda-lock.yml").read_bytes()
    assert revive("--no-install").code == 0
    assert (Path("repo/conda-lock.yml").read_bytes(), bool(read_lock("repo/gpuenv-lock").find("six"))) == (theirs, True)


def test_solving_again_beside_the_lock_keeps_what_the_code_needs(revive, gpuenv):
    repository({"train.py": SCRIPT})
    assert revive("--no-install").out.endswith(f"repo --gpu 'RTX 3080' --driver 550.120 --python {PYTHON}\n")
    first = read_lock("repo")
    assert gpuenv("solve", "-o", "repo").code == 0
    assert (read_lock("repo").packages, read_lock("repo").editables) == (first.packages, first.editables)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist."),
        (["repo/train.py"], "repo/train.py is not a folder."),
        (["https://example.com/a/b.git"], "Clone the repository first."),
        (["repo", "python", "train.py"], "A command goes after two dashes: -- python train.py"),
        (["repo", "--no-install", "--", "python"], "A command needs an environment"),
        (["empty"], "has no Python code and no requirements"),
    ],
)
def test_bad_input(gpuenv, arguments, message):
    repository({"train.py": SCRIPT})
    Path("empty").mkdir()
    result = gpuenv("revive", *RTX_3080, *arguments)
    assert (result.code, message in result.err) == (2, True), result.err
