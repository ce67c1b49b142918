"""Following the install commands of a page, as a reader on Linux with an NVIDIA card would."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuenv.model.origin import Origin
from gpuenv.project.checkout import Checkout, is_package
from gpuenv.project.folders import is_install_page, is_side_folder
from gpuenv.project.formats.entries import add_pip
from gpuenv.project.pages.markup import Passage, passages
from gpuenv.project.pages.relevance import ELSEWHERE, FOR_ONE_PART, says, why_left_out
from gpuenv.project.scan import Kind, Scan, beside, is_page
from gpuenv.project.shell.commands import INSTALLS, Command
from gpuenv.project.shell.conditions import Status
from gpuenv.project.shell.installs import InstallShell
from gpuenv.tables import settings

_PLACEHOLDER = re.compile(r"<[A-Za-z][\w /.-]*>|(?<!\$)\{\w+\}")
_LINK = re.compile(r"\]\(([^()#:\s]+)[^()]*\)|<([^<>#:\s]+)>`_")
_NEEDS_APEX = r"\b(install|requir|need)\w*\W+(\w+\W+){0,4}apex\b|\bapex\W+(\w+\W+){0,4}(installed|required|needed)"
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'"})  # noqa: RUF001


def read_page(scan: Scan, text: str, path: Path, *, is_linked: bool = False) -> None:
    """Add what a page installs, and what the pages do to which its steps link. No text is an error."""
    checkout = scan.checkout
    assert checkout
    is_whole = is_linked or is_install_page(path)
    judged = [
        (passage, why_left_out(passage, is_install_page=is_whole))
        for passage in passages(text, is_rest=path.suffix.lower() == ".rst")
        if passage.is_command or _LINK.search(passage.text) or "apex" in passage.text.lower()
    ]
    # The best that the page has counts. If nothing else says what to install, so does a command in any section.
    found = {why for passage, why in judged if passage.is_command and INSTALLS.search(passage.text)}
    best = next((why for why in (None, FOR_ONE_PART, *[ELSEWHERE] * (not scan.asked_names())) if why in found), None)
    shell = _PageShell(scan, path, checkout)
    for passage, why in judged:
        origin = Origin(path, passage.line)
        if passage.is_command:
            shell.follow(passage, origin, None if why == best else why)
        elif why in (None, best):
            if _asks_for_apex(passage):
                add_pip(scan, "apex", origin)
            for page in [] if is_linked else _linked_pages(passage, origin, checkout):
                with scan.leaving_out_errors(page.name, origin):
                    scan.read(partial(read_page, is_linked=True), page)


def _asks_for_apex(passage: Passage) -> bool:
    text = passage.text.lower()
    is_named = "nvidia/apex" in text or re.search(r"\bapex\b" if passage.is_list_item else _NEEDS_APEX, text)
    return bool(is_named) and not says("not_needed", text)


def _linked_pages(passage: Passage, origin: Origin, checkout: Checkout) -> list[Path]:
    """Return the project's own pages on installing that a passage links to."""
    pages = (beside(origin, link[1] or link[2]) for link in _LINK.finditer(passage.text))
    return [
        page
        for page in pages
        if is_page(page) and is_install_page(page) and os.path.isfile(page) and page != origin.path
        if page.resolve().is_relative_to(checkout.root.resolve())
    ]


class _PageShell(InstallShell):
    """Takes each command on its own. A page offers alternatives, so no command undoes an earlier one."""

    def __init__(self, scan: Scan, path: Path, checkout: Checkout) -> None:
        super().__init__(scan, path)
        self.history.is_kept = False
        self._checkout = checkout
        self._why: str | None = None
        self._last: Passage | None = None
        self._has_installed = False

    def follow(self, passage: Passage, origin: Origin, why: str | None) -> None:
        """Follow a command. With `why`, what it installs is left out for that reason."""
        # Pages seldom say `cd ..` when they are done with a folder.
        last, self._last = self._last or passage, passage
        if last.headings != passage.headings or (last.block != passage.block and self._has_installed):
            self.files.change_folder("cd", ["/"])
            self._has_installed = False
        script = _PLACEHOLDER.sub("${PLACEHOLDER}", passage.text.translate(_TYPOGRAPHY))
        script = re.sub(r"\bgit@([\w.-]+):", r"https://\1/", script)
        self._why, self._depth, self._steps = why, 0, 0
        with self.scan.leaving_out_errors(passage.text, origin):
            self.run(script, origin)

    def execute(self, command: Command) -> Status:
        words = [word.rstrip(",") for word in command.words]
        text = " ".join(words)
        if words[0] == "cd" and words[1:]:
            self._enter(words[-1])
        elif words[0] in ("pushd", "popd", "git"):
            super().execute(command)
        elif not INSTALLS.search(text):
            return None if self._why else super().execute(command)
        elif why := self._why_not(words):
            if not self._adds_nothing(words):
                self.report_skipped(text, command.origin, why)
        else:
            super().execute(Command(words, command.origin))
        self._has_installed |= bool(INSTALLS.search(text))
        return True

    def _why_not(self, words: list[str]) -> str | None:
        installs_folder = any(re.fullmatch(r"\.{1,2}/?|-e|--editable|.*setup\.py", word) for word in words)
        if self._why and not (self._why in (ELSEWHERE, FOR_ONE_PART) and installs_folder and "[" not in "".join(words)):
            return self._why
        if set(words[1:]) & set(settings("projects")["pages"]["prose_words"]):
            return "it is a sentence, and not a command"
        lists = (Path(word) for word in words if re.fullmatch(r"[^:]+\.(txt|in|ya?ml)", word))
        return "it is not for running the project" if any(is_side_folder(file.parent) for file in lists) else None

    def _adds_nothing(self, words: list[str]) -> bool:
        """Return whether a command only names packages that are asked for anyway, and lists that have been read."""
        if "install" not in words or any(word.endswith("setup.py") for word in words):
            return False
        known = {*self.scan.asked_names(), *settings("projects")["pages"]["installers"], "pip"}
        named = (word for word in words[words.index("install") + 1 :] if not word.startswith("-"))
        return all(canonicalize_name(word) in known or self.files.find(word) in self.scan.files for word in named)

    def _enter(self, name: str) -> None:
        """Change folder. The repository's own name means its root, even if a folder of modules has that name too."""
        if self._checkout.is_named(Path(name).name) and not is_package(self._checkout.root / name):
            self.files.note_own_folder(name)
        self.files.change_folder("cd", [name])

    def _add_requirement(self, word: str, origin: Origin) -> None:
        # `-e name>=1.0` is a slip for `name>=1.0`.
        word = re.sub(r"^\./(?=[\w.-]+[<>=]=)", "", word)
        if word in settings("projects")["pages"]["installers"]:
            self.scan.add(Kind.PIP, word, origin, replaced="the environment brings its own installer")
        elif says("placeholders", word) and "/" not in word:
            self.report_skipped(word, origin, "it stands for a name that the reader fills in")
        else:
            super()._add_requirement(word, origin)
