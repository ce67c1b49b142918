"""A Dockerfile's instructions: its base images, its variables and files, and the scripts that it runs."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePosixPath

from dockerfile_parse import DockerfileParser

from gpuenv.model.origin import Origin
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.machines import is_for_another_machine
from gpuenv.project.scan import Kind, Scan
from gpuenv.project.shell.commands import INSTALLS, Heredoc
from gpuenv.project.shell.installs import InstallShell
from gpuenv.project.shell.words import expand, parse
from gpuenv.tables import settings

_FLAGS = re.compile(r"(?:--[\w-]+(?:=\S*)?\s+)*")
_QUOTED_OR_HEREDOC = re.compile(r"""'[^']*'|"[^"]*"|(?<![^\s\d])<<-?\s*(["']?)([A-Za-z_][\w.-]*)\1""")
_BUILT_IN = {"TARGETOS": "linux", "TARGETARCH": "$(arch)", "TARGETPLATFORM": "linux/$(arch)"}


@dataclass(frozen=True)
class _Instruction:
    name: str
    value: str
    """The instruction's arguments, without its flags."""
    origin: Origin
    heredoc: Heredoc | None
    """The lines that follow it, up to and including the one that ends its last heredoc."""


def read_dockerfile(scan: Scan, text: str, path: Path) -> None:
    instructions = list(_instructions(text.splitlines(), path))
    if not any(instruction.name == "FROM" for instruction in instructions):
        raise Origin(path, 1).error("this is not a Dockerfile: it has no FROM.")
    shell = InstallShell(scan, path)
    build = _Build(shell)
    for instruction in instructions:
        build.follow(instruction)
    shell.report_uncalled()


def _instructions(lines: list[str], path: Path) -> Iterator[_Instruction]:
    # Docker passes over an empty line within an instruction, as it does a comment. The parser would end it there.
    text = "\n".join([*(line if line.strip() else "#" for line in lines), "", ""])
    resume = 0
    for step in DockerfileParser(fileobj=io.BytesIO(text.encode(errors="replace"))).structure:
        if step["startline"] < resume or step["instruction"] == "COMMENT":
            continue
        origin, value = Origin(path, step["startline"] + 1), _FLAGS.sub("", step["value"].strip(), 1)
        first = resume = step["endline"] + 1
        for match in _QUOTED_OR_HEREDOC.finditer(value) if step["instruction"] in ("RUN", "COPY", "ADD") else ():
            if match[2]:
                resume = next((n + 1 for n in range(resume, len(lines)) if lines[n].strip() == match[2]), 0)
                if not resume:
                    raise origin.error(f"its heredoc has no line {match[2]} to end it.")
        heredoc = Heredoc(
            "\n".join(line.lstrip("\t").rstrip() for line in lines[first:resume]), Origin(path, first + 1)
        )
        yield _Instruction(step["instruction"], value, origin, heredoc if resume > first else None)


class _Build:
    def __init__(self, shell: InstallShell) -> None:
        self._scan, self._shell = shell.scan, shell
        self._global_arguments: dict[str, str] = dict(_BUILT_IN)
        """The arguments before the first FROM."""
        self._variables = self._global_arguments
        self._stages: dict[str, tuple[dict[str, str], PurePosixPath]] = {}
        self._stage, self._workdir = "", PurePosixPath("/")

    def follow(self, instruction: _Instruction) -> None:
        shell, value, origin = self._shell, instruction.value, instruction.origin
        shell.variables, shell.files.folder = dict(self._variables), self._workdir
        match instruction.name:
            case "FROM":
                self._begin_stage(expand(value, self._global_arguments).replace('"', "").lower().split(), origin)
            case "ARG" | "ENV":
                self._set_variables(instruction)
            case "WORKDIR":
                self._workdir /= expand(value, self._variables).strip("\"'")
            case "COPY" | "ADD":
                self._copy(instruction)
            case "RUN" if not is_for_another_machine(self._stage):
                self._run(instruction)
            case "RUN" if INSTALLS.search(value):
                self._scan.add(Kind.UNUSED, f"stage {self._stage}", origin, "it is for another kind of machine")
            case "CMD" | "ENTRYPOINT" | "ONBUILD" if INSTALLS.search(" ".join(_json_words(value)) or value):
                shell.report_skipped(value, origin, "it is not run when the image is built")

    def _begin_stage(self, words: list[str], origin: Origin) -> None:
        image = words[0] if words else ""
        self._stages[self._stage] = (self._variables, self._workdir)
        variables, self._workdir = self._stages.get(image, (_BUILT_IN, PurePosixPath("/")))
        self._variables, self._stage = dict(variables), words[2] if words[1:2] == ["as"] and words[2:] else ""
        if "$" in image:
            self._scan.add(Kind.UNUSED, image, origin, "this image depends on an argument that has no default")
        if image not in self._stages and not is_for_another_machine(self._stage):
            with self._shell.history.command(origin), self._scan.with_fields(from_image=True):
                self._read_image(image, origin)

    def _read_image(self, image: str, origin: Origin) -> None:
        for rule in settings("projects")["images"]:
            if match := re.search(rule["pattern"], image):
                has_month = "month" in match.groupdict()
                month = date(2000 + int(match["year"]), int(match["month"]), 1) if has_month else None
                if "requirement" in rule:
                    with self._scan.with_fields(month=month):
                        add_pip(self._scan, match.expand(rule["requirement"]), origin)
                if "cuda" in rule:
                    self._scan.add(Kind.CUDA, match.expand(rule["cuda"]), origin)

    def _set_variables(self, instruction: _Instruction) -> None:
        name, rest = [*instruction.value.split(None, 1), "", ""][:2]
        if "=" in name:
            # Docker quotes and expands as the shell does, but takes these signs as they are.
            assignments = re.sub(
                r"""('[^']*'|"[^"]*"|\$\{[^}]*\}|\\.)|([;&|<>()])""", lambda m: m[1] or f"\\{m[2]}", instruction.value
            )
            if parse(f"export {assignments}").has_error:
                raise instruction.origin.error(f"this {instruction.name} line cannot be read. Is a quote left open?")
            self._shell.run(f"export {assignments}", instruction.origin)
            self._variables.update(self._shell.variables)
        elif instruction.name == "ENV":
            self._variables[name] = expand(rest, self._variables).strip("\"'")
        elif name in self._global_arguments:
            self._variables[name] = self._global_arguments[name]

    def _copy(self, instruction: _Instruction) -> None:
        value = expand(instruction.value, self._variables)
        words = _json_words(value) or value.partition(" #")[0].split()
        if heredoc := instruction.heredoc:
            body = expand(heredoc.text.rpartition("\n")[0], self._variables)
            self._shell.files.note_written(words[-1], Heredoc(body, heredoc.origin))
        for source in words[:-1]:
            self._shell.files.note_copy(source, words[-1])

    def _run(self, instruction: _Instruction) -> None:
        script, heredoc = instruction.value, instruction.heredoc
        if heredoc and re.fullmatch(r"<<\S+", script):
            if not re.match(r"#!(?!.*sh\b)", heredoc.text):
                self._shell.run(heredoc.text.rpartition("\n")[0], heredoc.origin)
        elif heredoc:
            # `<<EOF bash` is `bash <<EOF`.
            script = re.sub(r"^(<<\S+)\s+(.*)", r"\2 \1", script)
            start = Origin(heredoc.origin.path, (heredoc.origin.line or 2) - 1)
            self._shell.run(f"{script}\n{heredoc.text}\n", start)
        else:
            self._shell.run(shlex.join(words) if (words := _json_words(script)) else script, instruction.origin)


def _json_words(value: str) -> list[str]:
    """Return the words of an instruction in the form `["a", "b"]`, or none if it has another form."""
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(value), list):
            return list(map(str, words))
    return []
