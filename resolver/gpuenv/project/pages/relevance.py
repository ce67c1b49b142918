"""Whether a passage of a page is a step that everybody takes to install the project on Linux with an NVIDIA card."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import takewhile

from gpuenv.project.machines import is_for_another_machine
from gpuenv.project.pages.markup import Passage
from gpuenv.tables import settings

ELSEWHERE = "it is not among the page's steps for installing"
FOR_ONE_PART = "the page gives it for one part of the project"
_ADDRESS = re.compile(r"\]\([^()]*\)|\w+://\S+")
# `faiss-cpu` is a package like any other, whereas `torch==2.1+cpu` and `requirements-cpu.txt` are for a machine.
_PLAIN_PACKAGE = re.compile(r"""["']?(?!cpuonly)[\w-]+([=<>~!]=?[\d.*]+)?["',]?""")


def says(kind: str, text: str) -> bool:
    """Return whether a text has one of the phrases that data/projects.toml lists under `pages`."""
    phrases = "|".join(settings("projects")["pages"][kind])
    return bool(re.search(rf"(?<![a-z])({phrases})(?![a-z])", _ADDRESS.sub(" ", text).lower()))


def why_left_out(passage: Passage, *, is_install_page: bool) -> str | None:
    # The first heading is the page's title, in which any word may come up.
    headings = passage.headings[len(passage.headings) > 1 :]
    command = passage.text.partition(" #")[0] if passage.is_command else ""
    marks = " ".join(word for word in command.split() if not _PLAIN_PACKAGE.fullmatch(word))
    if is_for_another_machine(marks) or any(map(_is_about_another_machine, (*headings, *passage.lead))):
        return "it is for another kind of machine"
    if _any_says("optional", (*headings, *passage.lead, command)):
        return "the page gives it as optional"
    if any(says("conditional", text) and not says("ways", text) for text in passage.lead):
        return "the page gives it for a special case"
    if _any_says("other_sections", headings) or _any_says("other_purposes", passage.lead):
        return "it is not for running the project"
    if is_install_page:
        return None
    if not (_any_says("install_sections", passage.headings) or _any_says("first_steps", headings[-1:])):
        return ELSEWHERE
    above = takewhile(lambda heading: not says("install_sections", heading), headings[:-1])
    is_general = says("install_sections", passage.headings[0]) or all(says("first_steps", title) for title in above)
    return None if is_general else FOR_ONE_PART


def _any_says(kind: str, texts: Iterable[str]) -> bool:
    return any(says(kind, text) for text in texts)


def _is_about_another_machine(text: str) -> bool:
    """Return whether prose is only about another system or another processor. "Linux and Windows" is not."""
    if says("authors_machine", text):
        return False
    if says("other_systems", text):
        return not says("linux", text)
    names_another = says("other_processors", text) or is_for_another_machine(_ADDRESS.sub(" ", text))
    return says("without_nvidia", text) or (names_another and not says("nvidia", text))
