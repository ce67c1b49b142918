"""What the commands of a Dockerfile or a shell script install."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_conda, add_pip
from gpuenv.project.formats.environment_yml import read_environment
from gpuenv.project.formats.pyproject_toml import read_toml
from gpuenv.project.formats.requirements_txt import REMOTE_FILE, add_line, read_requirements
from gpuenv.project.scan import Kind, Reader, Scan
from gpuenv.project.shell.commands import INSTALLS, Command, Heredoc, Shell
from gpuenv.project.shell.conditions import Status
from gpuenv.project.shell.installer_options import Arguments, parse_arguments
from gpuenv.project.shell.reinstalls import InstallHistory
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
"""A larger script is an installer with an archive inside, as Miniconda's is."""
_UNCLEAR = "gpuenv cannot tell what this command installs"
_UNSET = "it depends on a variable or a program's output that the file does not give"


def read_script(scan: Scan, text: str, path: Path) -> None:
    installs = InstallShell(scan, path)
    installs.run_file(text, path)
    installs.report_uncalled()


class InstallShell(Shell):
    """A shell that adds to a scan what each command would install."""

    def __init__(self, scan: Scan, path: Path) -> None:
        super().__init__(scan)
        self.files, self.history = ScriptFiles(path, scan.checkout), InstallHistory(scan)

    def run_file(self, text: str, path: Path) -> None:
        self.run("\n".join(text.splitlines()), Origin(path, 1))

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
            with self.history.command(origin):
                add_pip(self.scan, f"python=={python[1]}", origin)
        elif program in ("echo", "printf") and re.search("requirements|constraints", command.output or ""):
            self.report_skipped(" ".join(words), origin, "gpuenv does not follow what this command writes")
        elif program == "eval":
            return self.run(" ".join(words[1:]), origin)
        elif program not in _NO_WRAPPERS:
            return self._install(command) or self._run_script(command)
        return True if program in ("cd", "pushd", "echo", "printf") else None

    def _install(self, command: Command) -> Status:
        """Read an installer's command, also after sudo, `python -m` or `conda run`. Returns None for any other."""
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
            self.report_skipped(" ".join(words), origin, _UNCLEAR)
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
            self.history.remove(arguments.others, origin)
            return
        if "xargs" in command.words:
            self.report_skipped(" ".join(command.words), origin, _UNCLEAR)
        for option, word in arguments.ambiguous:
            self.report_skipped(word, origin, f"it may be the value of {option}, an option that gpuenv does not know")
        with self.history.command(origin, upgrades=bool(arguments.values("--upgrade"))):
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
            elif option in ("--index-url", "--extra-index-url", "--find-links") and self._check_expanded(value, origin):
                add_line(self.scan, f"{option} {shlex.quote(value)}", origin)
            elif option in ("--group", "--requirements-from-script", "--overrides"):
                self.report_skipped(f"{option} {value}", origin, "name what you need of it on the command line")

    def _add_requirement(self, word: str, origin: Origin) -> None:
        if re.match(r"[./~]|[\w-]+/", word) and not re.search(r"\.(whl|tar\.gz|zip)$|\$", word):
            self._add_folder(word, origin)
        elif self._check_expanded(word, origin):
            add_pip(self.scan, word, origin)

    def _conda(self, verb: str, arguments: Arguments, origin: Origin) -> None:
        for word in arguments.others:
            if word != "env" and verb != "update" and self._check_expanded(word, origin):
                add_conda(self.scan, word, origin)
        for channel in arguments.values("--channel"):
            self.scan.add(Kind.CHANNEL, channel, origin)
        default = ["environment.yml"] * (arguments.others[:1] == ["env"])
        for name in arguments.values("--file") or default:
            # To `conda install`, -f once meant --force.
            if "." in name and "=" not in name:
                self._read_file(name, Kind.PIP, Command([], origin))
            elif not name.startswith("-") and self._check_expanded(name, origin):
                add_conda(self.scan, name, origin)

    def _read_file(self, name: str, kind: Kind, command: Command) -> None:
        found = command.input if name in ("-", "/dev/stdin") else self.files.find(name)
        by_suffix: dict[str, Reader] = {".yml": read_environment, ".yaml": read_environment, ".toml": read_toml}
        reader = by_suffix.get(Path(name).suffix, partial(read_requirements, kind=kind))
        if isinstance(found, Heredoc):
            # The empty lines give each line the number that it has in the script.
            reader(self.scan, "\n" * ((found.origin.line or 1) - 1) + found.text, found.origin.path)
        elif found:
            self.scan.read(reader, found, command.origin, kind)
        else:
            why = REMOTE_FILE if "://" in name else "the project has no such file"
            self.report_skipped(name, command.origin, _UNSET if "$" in name else why)

    def _read_manifest(self, manager: str, origin: Origin) -> None:
        found = [path for name in _MANIFESTS[manager] if isinstance(path := self.files.find(name), Path)]
        if found:
            self.scan.read(read_toml, found[0], origin)
        else:
            self.report_skipped(_MANIFESTS[manager][0], origin, "the project has no such file")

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
            if isinstance(script, Heredoc):
                self.run(script.text, script.origin)
            elif script and not self.scan.is_open(script) and script.stat().st_size < _LARGEST_SCRIPT:
                self.scan.read(lambda _, text, path: self.run_file(text, path), script, origin)
            elif any(INSTALLS.search(word) for word in words if " " in word):
                self.report_skipped(" ".join(words), origin, _UNCLEAR)
        return None

    @contextmanager
    def _in_child_process(self, is_child: bool) -> Iterator[None]:
        variables, folder = dict(self.variables), self.files.folder
        yield
        if is_child:
            self.variables, self.files.folder = variables, folder

    def _add_folder(self, name: str, origin: Origin) -> None:
        folder, _, extras = name.partition("[")
        self.scan.add_location(self.files.location_of(folder, origin), extras, origin)

    def _check_expanded(self, word: str, origin: Origin) -> bool:
        """Return whether all of a word's variables are known, and report the word if they are not."""
        if "$" in word and word != "$@":
            self.report_skipped(word, origin, _UNSET)
        return "$" not in word
