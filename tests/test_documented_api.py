"""docs/api.md is the promise. These tests read the page, and call what it names by the names that it gives."""

import asyncio
import inspect
import io
import re
import shutil
import sys
from pathlib import Path

import pytest

from gpuenv import api
from tests.support.faults import PREFIX, imports
from tests.support.pages import in_backticks, page, table
from tests.support.servers.packages import Index
from tests.support.servers.world import PYTHON, SITE, tag

PAGE = page("api.md")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
PROSE = re.sub(r"```.*?```|^\|[^\n]*", "", PAGE, flags=re.DOTALL | re.MULTILINE)
ROWS = {
    call.partition("(")[0]: (call, returns)
    for calls, returns in table(PAGE, "Function")
    for call in in_backticks(calls)
}
"""For each function, the call as the page shows it, and what the page says that it returns."""
REQUEST_FLAGS = {
    "--build": ("build", ["homemade"]),
    "--python": ("python", "3.11"),
    "--cuda": ("cuda", "12.4"),
    "--nvcc": ("nvcc", "12.4"),
    "--source": ("source", "pip"),
    "--channel": ("channels", ["nvidia"]),
    "--torch-index": ("torch_index", "http://127.0.0.1/whl"),
    "--allow-ptx-jit": ("allow_ptx_jit", True),
    "--strict-driver": ("strict_driver", True),
    "--exclude-newer": ("exclude_newer", "2024-01-01"),
}
LOG = b"RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
MACHINE = {"gpus": ["RTX 3080"], "driver": "550.120"}


class Listener(api.Progress):
    def __init__(self):
        self.steps = []

    def step(self, text):
        self.steps.append(text)


def parameters(call):
    """The names between a call's brackets. A class that is made in the call stands for one argument."""
    inner = re.sub(r"(\w+)\(.*\)", lambda made: made[1].lower(), call.partition("(")[2][:-1])
    return re.findall(r"\w+", inner)


def fields(function):
    """What the page names in the result, which are all its names there but those of classes and of parameters."""
    call, returns = ROWS[function]
    first_sentence = returns.partition(". ")[0].partition(", whose")[0]
    names = [name.partition("(")[0] for name in in_backticks(first_sentence)]
    if function in ("render_export", "write_export"):
        names.remove("paths" if function == "render_export" else "text")
    return [name for name in names if name.islower() and (":" in first_sentence or name not in parameters(call))]


def call(function, **arguments):
    """Call a function with every parameter that the page gives it, by name, and hold the result to the page."""
    shown, returns = ROWS[function]
    documented = parameters(shown)
    assert set(documented) <= set(arguments) if "..." in shown else set(documented) == set(arguments)
    positional = [name for name in documented if f"{name}=" not in shown]
    assert list(inspect.signature(getattr(api, function)).parameters)[: len(positional)] == positional
    result = getattr(api, function)(**arguments)
    if kind := re.match(r"`([A-Z]\w+)`", returns):
        assert isinstance(result, getattr(api, kind[1]))
    described = result[0] if returns.startswith("A list") else result
    assert [name for name in fields(function) if not hasattr(described, name)] == []
    return result


@pytest.fixture
def fleet(gpuenv):
    return api.select_fleet(**MACHINE)


@pytest.fixture
def lock(fleet):
    return api.solve(api.parse_request(["torch"], python=PYTHON), fleet).lock


@pytest.fixture
def profile(gpuenv, machine):
    """The profile of a machine with a T4. This machine is then without a driver again."""
    machine.nvml(driver="535.104.05", gpus="Tesla T4:7.5")
    Path("../host.json").write_text(gpuenv("detect", "--json").out)
    machine.nvml(init="9")
    return Path("../host.json")


def version_of(lock, name):
    return next(package.version for package in lock.packages if package.name == name)


def test_each_function_of_the_page_is_called_by_a_test_here():
    assert set(re.findall(r'\bcall\(\s*"(\w+)"', Path(__file__).read_text())) == set(ROWS)


def test_each_class_and_function_of_the_page_is_exported():
    classes = re.findall(r"`([A-Z][a-z]\w+)[`(]|\(([A-Z]\w+)\(", PAGE)
    names = {*ROWS, *map("".join, classes), *re.findall(r"\bapi\.(\w+)", EXAMPLE)}
    assert {"Brief", "Progress", "Refusal", "solve"} <= names <= set(api.__all__)


def make_installable(growing, python):
    """Each Python of the world is really the one that runs the tests. This lets another release pass for that one."""
    interpreter = Path(sys._base_executable)
    files = {"bin/python": interpreter, "pyvenv.cfg": f"home = {interpreter.parent}\n", f"{SITE}/README": ""}
    growing.conda("python", f"{python}.99", files=files | {f"lib/python{python}": Path(f"python{PYTHON}")})
    names = [f"torch-2.10.0-{tag(release, 'manylinux_2_28_x86_64')}.whl" for release in (PYTHON, python)]
    wheel = (growing.root / "simple/torch" / names[0]).read_bytes()
    shutil.rmtree(growing.root / "simple/torch")
    for name in names:
        Index(growing.root / "simple").add_file("torch", name, wheel)


def test_the_example_runs_as_written(gpuenv, growing, capfd):
    if (python := re.search(r'python="(.*?)"', EXAMPLE)[1]) != PYTHON:
        make_installable(growing, python)
    exec(EXAMPLE, {})
    # The example prints only whether the environment was verified, which it cannot be without a GPU.
    assert capfd.readouterr() == ("False\n", "")
    assert (imports("torch, torchvision"), gpuenv("check", "--gpu", "RTX 3080").code) == (True, 0)


def test_the_example_prints_a_refusal(gpuenv, capfd):
    exec(EXAMPLE.replace('"torch"', '"torch==1.4.0"').replace(', python="3.12"', ""), {})
    output = capfd.readouterr().out
    assert ("sm_86" in output, "'--gpu', 'RTX 3080'" in output, list(Path().iterdir())) == (True, True, [])


def test_detect(gpuenv, machine):
    machine.nvml()
    host = call("detect")
    assert (host.status, str(host.driver), len(host.gpus)) == ("ok", "550.120", 1)
    assert host.to_json() | {"version": 1} == gpuenv("detect", "--json").json


@pytest.mark.parametrize("flag", REQUEST_FLAGS)
def test_the_keywords_of_parse_request_are_the_flags_of_solve(gpuenv, flag):
    keyword, value = REQUEST_FLAGS[flag]
    assert call("parse_request", specs=["torch"], **{keyword: value}) != api.parse_request(["torch"])
    assert flag in gpuenv("solve", "--help").out


def test_select_fleet(profile):
    arguments = {"hosts": [profile], "platform": "linux-64", "glibc": "2.31", "wsl": False}
    fleet = call("select_fleet", gpus=["A100"], driver="550.120", **arguments)
    targets = api.solve(api.parse_request(["torch"]), fleet).lock.targets
    assert {(str(target.capability), str(target.driver), str(target.glibc)) for target in targets} == {
        ("7.5", "550.120", "2.31"),
        ("8.0", "550.120", "2.31"),
    }


def test_select_fleet_takes_a_driver_for_each_gpu(gpuenv):
    fleet = api.select_fleet(["A100", "RTX 4090"], driver=["535.104.05", "550.120"])
    targets = api.solve(api.parse_request(["torch"]), fleet).lock.targets
    assert [str(target.driver) for target in targets] == ["535.104.05", "550.120"]


@pytest.mark.parametrize(
    ("upgrade", "versions"), [([], ("1.0", "6.2.2")), (["low"], ("2.0", "6.2.2")), (["*"], ("2.0", "11.0.0"))]
)
def test_solve_keeps_to_a_previous_lock_but_for_the_names_to_upgrade(fleet, upgrade, versions):
    previous, listener = api.solve(api.parse_request(["torch", "low<2", "pillow<7"]), fleet).lock, Listener()
    request = api.parse_request(["torch", "low", "pillow"])
    options = {"solver": "rattler", "offline": False, "previous": previous, "upgrade": upgrade, "progress": listener}
    solution = call("solve", request=request, fleet=fleet, **options)
    assert (version_of(solution.lock, "low"), version_of(solution.lock, "pillow")) == versions
    assert (list(solution.warnings), solution.cutoff, bool(listener.steps)) == ([], None, True)


def test_solve_project_and_its_refusal_give_an_account(fleet):
    shown, returns = ROWS["solve_project"]
    account_fields = in_backticks(returns.partition("`account` has")[2].partition(". ")[0])
    Path("requirements.txt").write_text("torch==1.4.0\n")
    brief = {"paths": (Path(),), "given": api.parse_request(["six"], partial=True), "project_sources": False}
    assert set(re.findall(r"(\w+)=", shown)) == {*brief, "relax"}
    with pytest.raises(api.Refusal) as refused:
        api.solve_project(api.Brief(**brief, relax=False), fleet)
    options = {"solver": "rattler", "offline": False, "previous": None, "upgrade": [], "progress": Listener()}
    solution = call("solve_project", brief=api.Brief(**brief, relax=True), fleet=fleet, **options)
    assert version_of(solution.lock, "six") == "1.16.0"
    for account in (solution.account, refused.value.account):
        sizes = {name: len(getattr(account, name)) for name in account_fields}
        assert sizes == {"files": 1, "changes": 1, "left_out": 0, "set_aside": 0}


def test_revive(fleet):
    Path("train.py").write_text("import six\n")
    solutions, given = [], api.parse_request(python=PYTHON, partial=True)
    options = {"project_sources": False, "previous": None, "build_from": {}, "offline": False, "force": False}
    options |= {"install": True, "compile_only": True, "progress": Listener(), "on_solved": solutions.append}
    revival = call("revive", repository=".", fleet=fleet, folder="out", given=given, **options)
    assert (revival.exit_code, solutions, revival.folder) == (0, [revival.solution], Path("out"))
    assert [(each.module.module, each.error) for each in revival.imports] == [("six", "")]


def test_write_outputs_changes_both_files_or_neither(lock):
    Path("environment.yml").write_text("name: mine\n")
    with pytest.raises(api.InputError):
        api.write_outputs(lock, ".")
    assert not Path("conda-lock.yml").exists()
    paths = call("write_outputs", lock=lock, folder=".", force=True)
    assert [(path.name, path.is_file()) for path in paths] == [("environment.yml", True), ("conda-lock.yml", True)]


def test_add_and_remove(lock):
    api.write_outputs(lock, ".")
    options = {"group": None, "prefix": "env", "install": True, "offline": False, "progress": Listener()}
    update = call("add", specs=["low"], folder=".", build=[], no_gpu_check=[], **options)
    assert ([change.name for change in update.changes], imports("low", Path("env"))) == (["low"], True)
    update = call("remove", names=["low"], folder=".", **options)
    assert (update.solution.lock.packages, imports("low", Path("env"))) == (lock.packages, False)


def test_read_lock(lock):
    read = call("read_lock", path=api.write_outputs(lock, ".")[1])
    assert [package.url for package in read.packages] == [package.url for package in lock.packages]
    assert (read.targets, str(read.driver)) == (lock.targets, "525.60.13")
    assert not read.problems(target=read.targets[0])


def test_install_verify_and_doctor(lock, fleet, profile, capfd):
    listener = Listener()
    options = {"build_from": {}, "builds_only": False, "force": False, "offline": False, "progress": listener}
    installation = call("install", lock=lock, prefix="env", fleet=fleet, **options)
    assert (installation.prefix.absolute(), installation.reused) == (Path("env").absolute(), False)
    assert (imports("torch", Path("env")), PREFIX.exists(), bool(listener.steps)) == (True, False, True)
    assert api.install(lock, "env").reused

    report = call("verify", prefix="env", fleet=fleet, compile_only=True, timeout=60, progress=listener)
    assert (bool(report.checks), report.verified) == (True, False)

    options = {"hosts": [profile], "lock": api.write_outputs(lock, ".")[1], "for_build": False, "timeout": 60}
    options |= {"offline": False, "progress": listener}
    diagnosis = call("doctor", prefix="env", gpus=["K80"], driver="470", **options)
    assert (diagnosis.exit_code, bool(diagnosis.findings), bool(diagnosis.seen)) == (1, True, True)
    assert capfd.readouterr() == ("", "")


def test_register_kernel_and_remove_kernel(fleet, growing):
    growing.wheel("ipykernel", "7.0", files={"ipykernel_launcher.py": ""})
    api.install(api.solve(api.parse_request(["ipykernel"], python=PYTHON, no_torch=True), fleet).lock, "env")
    kernel = call("register_kernel", prefix="env", name=None, display_name="Mine", force=False)
    assert (kernel.name, kernel.folder.is_relative_to(Path.home()), kernel.folder.is_dir()) == ("gpuenv-env", 1, 1)
    assert (call("remove_kernel", prefix="env", name=None), kernel.folder.exists()) == (kernel, False)


def test_check(lock, profile):
    result = call("check", lock=lock, **MACHINE, hosts=[profile], wsl=False, platform=None)
    assert (len(result.hosts), result.stale, result.nvcc, result.exit_code) == (2, None, None, 0)
    assert api.check(lock, ["K80"]).exit_code == 1


def test_list_packages_why_and_outdated(fleet):
    lock = api.solve(api.parse_request(["torch", "low<2"], python=PYTHON), fleet).lock
    (torch,) = call("list_packages", lock=lock, names=["pytorch"])
    assert "sm_86" in str(torch.gpu.code)
    assert call("why", lock=lock, name="low")[0].reasons[0].text == "requested as low<2"
    path = api.write_outputs(lock, ".")[1]
    (low,) = call("outdated", lock=lock, path=path, names=["low"], offline=False, progress=Listener())
    assert (low.available, low.args) == ("2.0", ("--upgrade", "low>=1.0"))


def test_the_cache_functions(lock):
    prefix = api.install(lock).prefix
    assert call("cache_info", prefixes=[prefix], progress=Listener()).environments[0].state == "current"
    arguments = {"prefixes": [], "dry_run": False, "force": False, "progress": Listener()}
    assert call("cache_prune", **arguments).environments == ()
    assert call("cache_clean", **arguments).packages > 0


def test_why_outdated(lock):
    environment, path = api.write_outputs(lock, ".")
    assert not api.why_outdated(lock, path)
    environment.write_text(environment.read_text().replace("dependencies:\n", "dependencies:\n- ffmpeg\n"))
    (sentence,) = call("why_outdated", lock=lock, path=path)
    assert "ffmpeg" in sentence


def test_render_export_and_write_export(lock):
    rendered = call("render_export", lock=lock, format="explicit", folder=".")
    options = {"force": False, "build_from": None, "progress": api.Progress()}
    written = call("write_export", lock=lock, format="explicit", path="explicit.txt", **options)
    assert [path.read_text() for path in written.paths] == [rendered.text]
    assert ("@EXPLICIT" in rendered.text, bool(rendered.notes), written.notes) == (True, True, rendered.notes)


def test_explain(gpuenv):
    explanation = call("explain", binary_file=io.BytesIO(LOG), **MACHINE)
    assert (bool(explanation.findings), "RTX 3080" in str(explanation.facts)) == (True, True)


def test_inspect_package(gpuenv, world):
    contents = call("inspect_package", location=f"{world.url}/simple/torch/torch-2.0.1-{tag('3.9')}.whl")
    assert (str(contents.cuda), str(contents.cudnn)[:3], "sm_86" in str(contents.code)) == ("11.7", "8.5", True)
    assert contents.libraries


def test_each_error_is_raised_with_its_documented_exit_code(lock, fleet, world):
    codes = {
        name: int(code)
        for names, code in re.findall(r"((?:`\w+`(?: and )?)+) \((\d)\)", PROSE)
        for name in in_backticks(names)
    }
    causes = {
        "Refusal": lambda: api.solve(api.parse_request(["torch==1.4.0"]), fleet),
        "IncompatibleError": lambda: api.install(lock, fleet=api.select_fleet(["K80"])),
        "InputError": lambda: api.read_lock("absent.yml"),
        "ExternalError": lambda: api.install(lock, offline=True),
    }
    assert set(codes) == set(causes)
    for name, cause in causes.items():
        with pytest.raises(getattr(api, name)) as raised:
            cause()
        assert (isinstance(raised.value, api.GpuenvError), raised.value.exit_code) == (True, codes[name])


def test_async_code_can_solve_and_install_in_a_thread(fleet):
    async def notebook():
        solution = await asyncio.to_thread(api.solve, api.parse_request(["torch"], python=PYTHON), fleet)
        return await asyncio.to_thread(api.install, solution.lock)

    assert imports("torch", asyncio.run(notebook()).prefix)
