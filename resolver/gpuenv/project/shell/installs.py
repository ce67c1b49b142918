"""What the commands of a Dockerfile or a shell script install."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_conda, add_pip
from gpuenv.project.formats.environment_yml import add_environment, read_environment
from gpuenv.project.formats.pyproject_toml import read_toml
from gpuenv.project.formats.requirements_txt import add_line, add_lines, read_requirements
from gpuenv.project.reading import Kind, Reading
from gpuenv.project.shell.commands import INSTALLS, Command, Shell, Text
from gpuenv.project.shell.conditions import Status
from gpuenv.project.shell.installer_options import Arguments, parse_arguments
from gpuenv.project.shell.reinstalls import Installed
from gpuenv.project.shell.script_files import ScriptFiles

_INSTALLER = re.compile(r"(?:.*/)?(?:-m)?(?:(?P<pip>pip[\d.]*|mim)|(?P<conda>conda|mamba|micromamba))")
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z)?sh|source|\.")
_UV_PYTHON = re.compile(r"uv (?:venv .*?(?:-p|--python)[ =]|python pin )(?:python)?(\d\.\d+)")
_VERBS = ("install", "create", "update", "sync", "uninstall", "remove")
_MANIFESTS = {
    **{name: ["pyproject.toml"] for name in ("pdm", "poetry", "uv")},
    "pipenv": ["Pipfile"],
    "pixi": ["pixi.toml", "pyproject.toml"],
}
# An installer's name among the arguments of these is only a word.
_NO_WRAPPERS = ("echo", "printf", "apt", "apt-get", "yum", "dnf", "apk", "which", "ln", "grep", "sed", "pipx")
_LARGEST_SCRIPT = 1 << 20
"""A larger one is an installer with an archive inside, as Miniconda's is."""
_UNCLEAR = "gpuenv cannot tell what this command installs"
_UNSET = "it depends on a variable or a program's output that the file does not give"


def read_script(reading: Reading, path: Path, by: Origin | None = None) -> None:
    installs = Installs(reading, path)
    installs.run_file(path, by)
    installs.name_uncalled()


class Installs(Shell):
    def __init__(self, reading: Reading, path: Path) -> None:
        super().__init__()
        self.reading, self.files, self.installed = reading, ScriptFiles(path), Installed(reading)

    def run_file(self, path: Path, by: Origin | None) -> None:
        with self.reading.file(path, by) as text:
            self.run("\n".join((text or "").splitlines()), Origin(path, 1))

    def execute(self, command: Command) -> Status:
        words, origin = command.words, command.origin
        program = os.path.basename(words[words[0] == "sudo" and len(words) > 1])
        if program in ("cd", "pushd", "popd"):
            self.files.change_folder(program, words[1:])
        elif program == "git" and "clone" in words:
            self.files.note_clone(words[words.index("clone") + 1 :])
        elif program == "cat" and command.input and command.output:
            self.files.note_written(command.output, command.input)
        elif program == "uv" and (python := _UV_PYTHON.search(" ".join(words))):
            with self.installed.command(origin):
                add_pip(self.reading, f"python=={python[1]}", origin)
        elif program in ("echo", "printf") and re.search("requirements|constraints", command.output or ""):
            self.pass_over(" ".join(words), origin, "gpuenv does not follow what this command writes")
        elif program == "eval":
            return self.run(" ".join(words[1:]), origin)
        elif program not in _NO_WRAPPERS:
            return self._install(command) or self._run_script(command)
        return True if program in ("cd", "pushd", "echo", "printf") else None

    def _install(self, command: Command) -> Status:
        """True if the command is an installer's. Before that may come sudo, `python -m` or `conda run`."""
        words, origin = command.words, command.origin
        verb = next((index for index, word in enumerate(words) if word in (*_VERBS, "develop", "add")), 0)
        installers = {index: found for index, word in enumerate(words[:verb]) if (found := _INSTALLER.fullmatch(word))}
        manager = next((name for word in words[:verb] if (name := os.path.basename(word)) in _MANIFESTS), None)
        if verb and any(word.endswith("setup.py") for word in words[:verb]):
            script = next(word for word in words if word.endswith("setup.py"))
            self._add_folder(os.path.dirname(script) or ".", origin)
        elif installers and words[verb] in _VERBS:
            start = max(installers)
            installer = "conda" if installers[start]["conda"] else "uv" if manager == "uv" else "pip"
            self._run_installer(installer, words[verb], [*words[start + 1 : verb], *words[verb + 1 :]], command)
        elif manager and words[verb] in ("install", "sync") and "tool" not in words and "python" not in words[1:verb]:
            self._read_manifest(manager, origin)
        elif (manager and words[verb] == "add") or ("$" in words[0] and re.search("(?i)install|==", " ".join(words))):
            self.pass_over(" ".join(words), origin, _UNCLEAR)
        else:
            return None
        return True

    def _run_installer(self, installer: str, verb: str, words: list[str], command: Command) -> None:
        origin = command.origin
        try:
            arguments = parse_arguments(installer, words)
        except ValueError as error:
            if "xargs" not in command.words:
                raise origin.error(f"{installer} would refuse this command: {error}.") from None
            arguments = Arguments()
        if verb in ("uninstall", "remove"):
            self.installed.remove(arguments.others, origin)
            return
        if "xargs" in command.words:
            self.pass_over(" ".join(command.words), origin, _UNCLEAR)
        for option, word in arguments.doubtful:
            self.pass_over(word, origin, f"it may be the value of {option}, an option that gpuenv does not know")
        with self.installed.command(origin, upgrades=bool(arguments.values("--upgrade"))):
            if installer == "conda":
                self._conda(verb, arguments, origin)
            else:
                self._pip(verb, arguments, command)

    def _pip(self, verb: str, arguments: Arguments, command: Command) -> None:
        origin = command.origin
        for word in arguments.others:
            if verb == "sync" or re.fullmatch(r"[^@]*\.(txt|in)", word):
                self._read_file(word, Kind.PIP, command)
            else:
                self._add_requirement(word, origin)
        for option, value in arguments.options:
            if option in ("--requirement", "--constraint"):
                self._read_file(value, Kind.PIP if option == "--requirement" else Kind.CONSTRAINT, command)
            elif option == "--editable":
                self._add_requirement(value if re.search("://|[/@]", value) else f"./{value}", origin)
            elif option in ("--index-url", "--extra-index-url", "--find-links") and self._is_known(value, origin):
                add_line(self.reading, f"{option} {shlex.quote(value)}", origin)
            elif option in ("--group", "--requirements-from-script", "--overrides"):
                self.pass_over(f"{option} {value}", origin, "name what you need of it on the command line")

    def _add_requirement(self, word: str, origin: Origin) -> None:
        if re.match(r"[./~]|[\w-]+/", word) and not re.search(r"\.(whl|tar\.gz|zip)$|\$", word):
            self._add_folder(word, origin)
        elif self._is_known(word, origin):
            add_pip(self.reading, word, origin)

    def _conda(self, verb: str, arguments: Arguments, origin: Origin) -> None:
        for word in arguments.others:
            if word != "env" and verb != "update" and self._is_known(word, origin):
                add_conda(self.reading, word, origin)
        for channel in arguments.values("--channel"):
            self.reading.add(Kind.CHANNEL, channel, origin)
        default = ["environment.yml"] * (arguments.others[:1] == ["env"])
        for name in arguments.values("--file") or default:
            # To `conda install`, -f once meant --force.
            if "." in name and "=" not in name:
                self._read_file(name, Kind.PIP, Command([], origin))
            elif not name.startswith("-") and self._is_known(name, origin):
                add_conda(self.reading, name, origin)

    def _read_file(self, name: str, kind: Kind, command: Command) -> None:
        origin, is_yaml = command.origin, name.endswith((".yml", ".yaml"))
        found = command.input if name in ("-", "/dev/stdin") else self.files.find(name)
        if isinstance(found, Text) and is_yaml:
            add_environment(self.reading, "\n" * ((found.origin.line or 1) - 1) + found.text, found.origin.path)
        elif isinstance(found, Text):
            add_lines(self.reading, enumerate(found.text.splitlines(), found.origin.line or 1), found.origin.path, kind)
        elif found is None:
            why = "download it, and give it to --from as well" if "://" in name else "the project has no such file"
            self.pass_over(name, origin, _UNSET if "$" in name else why)
        elif is_yaml:
            read_environment(self.reading, found, origin)
        elif found.suffix == ".toml":
            read_toml(self.reading, found, origin)
        else:
            read_requirements(self.reading, found, origin, kind)

    def _read_manifest(self, manager: str, origin: Origin) -> None:
        found = [path for name in _MANIFESTS[manager] if isinstance(path := self.files.find(name), Path)]
        if found:
            read_toml(self.reading, found[0], origin)
        else:
            self.pass_over(_MANIFESTS[manager][0], origin, "the project has no such file")

    def _run_script(self, command: Command) -> Status:
        """Follow `bash -c`, a heredoc that is given to a shell, and the project's own scripts."""
        words, origin = command.words, command.origin
        shell = next((index for index, word in enumerate(words) if _SHELL.fullmatch(word)), None)
        if shell and words[shell] in ("source", "."):
            shell = None
        rest = words if shell is None else words[shell + 1 :]
        name = next((word for word in rest if not word.startswith("-") and word != "sudo"), "")
        option = next((index for index, word in enumerate(rest[:-1]) if re.fullmatch(r"-\w*c\w*", word)), None)
        with self._in_child_process(shell is None or words[shell] not in ("source", ".")):
            if shell is not None and option is not None:
                return self.run(rest[option + 1], origin)
            if shell is not None and command.input:
                return self.run(command.input.text, command.input.origin)
            is_script = name.endswith((".sh", ".bash")) or (shell is not None and not name.endswith("activate"))
            script = self.files.find(name) if is_script else None
            if isinstance(script, Text):
                self.run(script.text, script.origin)
            elif script and not self.reading.is_open(script) and script.stat().st_size < _LARGEST_SCRIPT:
                self.run_file(script, origin)
            elif any(INSTALLS.search(word) for word in words if " " in word):
                self.pass_over(" ".join(words), origin, _UNCLEAR)
        return None

    @contextmanager
    def _in_child_process(self, is_child: bool) -> Iterator[None]:
        variables, folder = dict(self.variables), self.files.folder
        yield
        if is_child:
            self.variables, self.files.folder = variables, folder

    def _add_folder(self, name: str, origin: Origin) -> None:
        folder, _, extras = name.partition("[")
        with self.reading.marking(extras=tuple(re.findall(r"[\w.-]+", extras))):
            self.reading.add(Kind.LOCATION, self.files.location_of(folder, origin), origin)

    def _is_known(self, word: str, origin: Origin) -> bool:
        if "$" in word and word != "$@":
            self.pass_over(word, origin, _UNSET)
        return "$" not in word

    def pass_over(self, text: str, origin: Origin, why: str) -> None:
        self.reading.add(Kind.UNUSED, text if len(text) < 120 else f"{text[:116]} ...", origin, why)
