"""The wheels of an exported setup.sh, installed by the environment's pip."""

import re
import sys
from pathlib import Path
from typing import Dict, List

from ...errors import Exit, SetupError
from ...launch import active_variables, output_of
from ...location import site_packages
from ...url_tokens import filled_from, is_masked, listed_urls, missing_token
from ..sources.old_cython import regenerating_variables
from ..sources.old_setuptools import WITH_PKG_RESOURCES, lacks_pkg_resources
from .guarded_pip import BUILD_REQUIREMENTS, pip_command

# pip hides a password in the URLs that it prints, but not a token, which may be anywhere in a path or a query.
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^/\s]+)([^\s'\"]*)|(url: )()(/\S*)")
# Settings that would send the wheels elsewhere, or hold them against something other than the lock.
_UNWANTED = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_CONSTRAINT", "PIP_REQUIREMENT")
_UNREACHED = re.compile("connection broken by|Max retries exceeded|timed out")
_MIRROR_ADVICE = "\nIf PyPI cannot be reached from here, set PIP_INDEX_URL to a mirror of it."


def install_wheels(
    prefix: Path, requirements: List[str], build_requires: Dict[str, List[str]], *options: str, glibc: str = ""
) -> None:
    """Install lines of requirements. A source that has `build_requires`, by its name, gets a run of pip to itself."""
    tools = {line: build_requires.get(re.split("[= ]", line)[0], []) for line in requirements}
    ordinary = [line for line in requirements if not tools[line]]
    command, task = ["install", "--no-compile", *options], "Installing the wheels"
    if ordinary:
        _run_pip(prefix, ordinary, [], command, task, glibc)
    for line in filter(tools.get, requirements):
        # pip's cache may hold a wheel that was built against another NumPy.
        _run_pip(prefix, [line], tools[line], [*command, "--use-pep517", "--no-cache-dir"], task, glibc)


def build_wheel(prefix: Path, source: Path, tools: List[str], out: Path) -> None:
    """Put a wheel of an archive or a folder into the folder `out`."""
    command = ["wheel", "--use-pep517", "--no-cache-dir", f"--wheel-dir={out}"]
    _run_pip(prefix, [source.as_uri()], tools, command, f"Building a wheel of {source.name}", "")


def _run_pip(prefix: Path, requirements: List[str], tools: List[str], words: List[str], task: str, glibc: str) -> None:
    whole = {word: _with_token(word) for line in requirements for word in line.split() if is_masked(word)}
    variables = {name: value for name, value in active_variables(prefix).items() if name not in _UNWANTED}
    variables.update(PIP_USER="0", PIP_REQUIRE_VIRTUALENV="0", PIP_ROOT_USER_ACTION="ignore", PYTHONNOUSERSITE="1")
    text = "".join(line + "\n" for line in requirements)
    for number, url in enumerate(whole):
        # pip fills in the variable, so the token is in no file.
        variables[f"GPUENV_SECRET_URL_{number}"] = whole[url]
        text = text.replace(f" {url} ", f" ${{GPUENV_SECRET_URL_{number}}} ")
    Path("wheels.txt").write_text(text)
    always = ["--no-deps", "--no-input", "--disable-pip-version-check", "--progress-bar=off"]
    # pip's cache of built wheels would note a source archive's URL.
    always += ["--no-cache-dir"] * any(not url.endswith(".whl") for url in whole)
    command = [*pip_command(glibc), *words, *always, "--requirement=wheels.txt"]
    variables[BUILD_REQUIREMENTS] = " ".join(tools)
    variables.update(regenerating_variables(tools))
    failed, output = output_of(command, _show_download, env=variables)
    if failed and lacks_pkg_resources(output):
        variables[BUILD_REQUIREMENTS] += " " + WITH_PKG_RESOURCES
        failed, output = output_of(command, _show_download, env=variables)
    _mask_records(prefix, whole)
    if failed:
        last_lines = "\n".join(map(_without_paths, output.splitlines()[-15:]))
        advice = _MIRROR_ADVICE if _UNREACHED.search(output) else ""
        raise SetupError(Exit.EXTERNAL, f"{task} failed.\n{last_lines}{advice}")


def _with_token(url: str) -> str:
    whole = filled_from(listed_urls(), url)
    if not whole:
        raise SetupError(Exit.EXTERNAL, missing_token(url))
    return whole


def _show_download(line: str) -> None:
    if line.lstrip().startswith("Downloading") and ".metadata" not in line:
        print("  " + _without_paths(line).strip(), file=sys.stderr, flush=True)


def _without_paths(text: str) -> str:
    """Leave of each URL only the server and a package's file name."""

    def shortened(url: "re.Match[str]") -> str:
        start, server, path = (part for part in url.groups() if part is not None)
        file = re.search(r"/[^/]+\.(whl|tar\.gz|zip)\b", path.partition("?")[0])
        return start + server + "/..." * bool(path) + (file.group() if file else "")

    return _URL.sub(shortened, text)


def _mask_records(prefix: Path, whole: Dict[str, str]) -> None:
    """Take the tokens out of pip's records of the URL that each package came from."""
    for record in site_packages(prefix).glob("*.dist-info/direct_url.json") if whole else ():
        text = record.read_text()
        for masked, url in whole.items():
            text = text.replace(re.sub(r"://[^/]*@", "://", url), masked)
        record.write_text(text)
