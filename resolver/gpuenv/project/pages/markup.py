"""The commands and the prose of a page in Markdown or reST, each with the words that lead up to it.

Pages are read line by line, since many have markup that a strict parser would take for something else.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

_PROMPT = re.compile(r"(?:\([\w.-]+\) ?)?(?:[\w.-]+@[\w.-]+:?\S* ?[$#] |[$>%] +|\$(?=[a-z])|[!%](?=[a-z]))?")
_COMMAND = re.compile(
    r"(?:sudo (?:-\w )?|[A-Z_][A-Z\d_]*=(?:\"[^\"]*\"|'[^']*'|[^\s\"']*) +)*"
    r"(?:(?:[\w./]*/)?(?:pip[\d.]*|python[\d.]*|conda|mamba|micromamba|mim|uv|poetry|pdm|pipenv|pixi) +[a-z./-]"
    r"|(?:cd|pushd|git|export|bash|sh|source) |popd$|\./\S+\.sh\b|[A-Z_][A-Z\d_]*=\S+$)"
)
_FENCE = re.compile(r"(`{3,}|~{3,})[^`]*")
_UNDERLINE = re.compile(r"""([=\-~^*#+"'`])\1{2,}""")
_LIST_MARK = re.compile(r"(?:[-*+]|\d{1,3}[.)]|#\.) +")
_HEADING = re.compile(r"(#{1,6})(?!\.) *(.*)|<h([1-6])\b[^>]*>(.*)")
_LABEL = re.compile(r"\*\*([^*`]{1,60})\*\*:?|.*<summary>(.*)|\.\. (?:group-)?tab(?:-item)?:: (.*)|=== \"(.*)\"")
_INLINE_CODE = re.compile(r"(`{1,3})([^`]+)\1")
_TAG = re.compile(r"</?(?:a|b|br|code|details|div|em|h\d|i|li|ol|p|pre|span|strong|summary|ul)\b[^<>]{0,200}>")
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?] +(?=[A-Z(*\[])")
_LABEL_LEVEL, _LONGEST_LINE = 100, 5000


@dataclass(frozen=True)
class Passage:
    """One command, or one line of prose."""

    text: str
    line: int
    is_command: bool
    headings: tuple[str, ...]
    """The headings above it, the outermost first. A line in bold and the title of a tab count too."""
    lead: tuple[str, ...]
    """What is said of it: by the list items that it is in, the sentence before it, and comments."""
    block: int
    """The number of the last line of prose, which is the same for all commands of a block."""
    is_list_item: bool = False


def passages(text: str, *, is_rest: bool) -> Iterator[Passage]:
    return _Page(text, is_rest).passages()


class _Page:
    def __init__(self, text: str, is_rest: bool) -> None:
        text = re.sub(r"<!--.*?(?:-->|\Z)", lambda hidden: "\n" * hidden[0].count("\n"), text, flags=re.DOTALL)
        lines = (line[:_LONGEST_LINE].replace("\xa0", " ").expandtabs(4).rstrip() for line in text.splitlines())
        self._lines = [re.sub(r"^(?: {0,3}>(?: |$))+", "", line) for line in lines]
        self._is_rest = is_rest
        self._headings: list[tuple[int, str]] = []
        self._underlines = [] if is_rest else ["=", "-"]
        self._items: list[tuple[int, str]] = []
        """The list items that are open, each with its indentation."""
        self._paragraph = self._comment = self._fence = ""
        self._block = 0
        self._follows_prose = False

    def passages(self) -> Iterator[Passage]:
        index = 0
        while index < len(self._lines):
            start, line = index, self._lines[index]
            index += 1
            while line.endswith("\\") and index < len(self._lines) and len(line) < _LONGEST_LINE:
                if _FENCE.fullmatch(self._lines[index].strip()):
                    break
                line, index = f"{line[:-1]} {self._lines[index].strip()}", index + 1
            yield from self._read(line.removesuffix("\\"), start + 1)

    def _read(self, line: str, number: int) -> Iterator[Passage]:
        text, indent = line.strip(), len(line) - len(line.lstrip())
        follows_prose, self._follows_prose = self._follows_prose, False
        mark = None if self._fence else _LIST_MARK.match(text)
        content = text[mark.end() :] if mark else text
        if text and not self._fence:
            self._items = [item for item in self._items if item[0] < indent or not (mark or self._ends_list(text))]
        if not self._is_rest and (fence := _FENCE.fullmatch(content)):
            self._fence, self._comment = "" if self._fence else fence[1], ""
        elif not text:
            self._comment = ""
        elif not self._fence and not indent and self._read_underlined(text, number):
            return
        elif text.startswith("#") and not mark and (self._fence or indent >= 4 or self._is_rest):
            # A command that is commented out says nothing of the next one.
            above = self._comment[-_LONGEST_LINE:] * self._lines[number - 2].lstrip().startswith("#")
            self._comment = "" if _command_in(text.lstrip("# ")) else above + text
        elif command := _command_in(content if self._fence else html.unescape(_TAG.sub("", content))):
            comments = (self._comment, command.partition(" #")[2])
            yield self._passage(command, number, (*self._sentences_before(), *comments), is_command=True)
        elif self._fence or _UNDERLINE.fullmatch(text) or re.match(r"\.\. (code|source|highl)|:\w+:( |$)|::$", text):
            return
        elif heading := _HEADING.fullmatch(text):
            self._begin_section(len(heading[1] or "") or int(heading[3]), heading[2] or heading[4] or "", number)
        elif label := _LABEL.fullmatch(text):
            self._begin_section(_LABEL_LEVEL, label[label.lastindex or 0], number)
        elif "</details>" in text:
            self._begin_section(_LABEL_LEVEL, "", number)
        else:
            self._paragraph = f"{self._paragraph[-_LONGEST_LINE:]} " * (follows_prose and not mark)
            yield from self._read_prose(content, number, is_list_item=bool(mark))
            self._items += [(indent, _SENTENCE_END.split(content)[0])] * bool(mark)

    def _ends_list(self, text: str) -> bool:
        """Return whether a line is prose. Code often follows its list item without being indented."""
        return not (_FENCE.fullmatch(text) or _command_in(text))

    def _read_underlined(self, text: str, number: int) -> bool:
        below = self._lines[number] if number < len(self._lines) else ""
        if not _UNDERLINE.fullmatch(below) or _UNDERLINE.fullmatch(text) or _command_in(text):
            return False
        if self._is_rest and below[0] not in self._underlines:
            self._underlines.append(below[0])
        if below[0] not in self._underlines or text.startswith("#"):
            return False
        self._begin_section(self._underlines.index(below[0]) + 1, text, number)
        return True

    def _begin_section(self, level: int, title: str, number: int) -> None:
        self._headings = [heading for heading in self._headings if heading[0] < level]
        self._headings += [(level, _TAG.sub("", title))] * bool(title)
        self._paragraph, self._comment, self._items, self._block = "", "", [], number

    def _read_prose(self, text: str, number: int, *, is_list_item: bool) -> Iterator[Passage]:
        text, before = re.sub("</?code>", "`", text), self._paragraph
        self._block, self._comment, self._follows_prose = number, "", True
        for code in _INLINE_CODE.finditer(text):
            if command := _command_in(html.unescape(code[2]).strip()):
                self._paragraph = before + text[: code.start()]
                rest = _SENTENCE_END.split(text[code.end() :])[0]
                yield self._passage(command, number, (*self._sentences_before(), rest), is_command=True)
        self._paragraph = before + text
        yield replace(self._passage(text, number, (text,), is_command=False), is_list_item=is_list_item)

    def _sentences_before(self) -> tuple[str, ...]:
        """Return the last sentence, and the first word of its paragraph, which may be "Optional"."""
        prose = _INLINE_CODE.sub(lambda code: "" if _command_in(code[2]) else code[2], self._paragraph)
        return (*prose.split()[:1], _SENTENCE_END.split(prose)[-1])

    def _passage(self, text: str, number: int, lead: tuple[str, ...], *, is_command: bool) -> Passage:
        lead = (*(item for _, item in self._items), *lead)
        return Passage(text, number, is_command, tuple(title for _, title in self._headings), lead, self._block)


def _command_in(text: str) -> str | None:
    """Return a line without its prompt, if it is a command that bears on what is installed."""
    prompt = _PROMPT.match(text)
    command = text[prompt.end() if prompt else 0 :]
    return command if _COMMAND.match(command) else None
