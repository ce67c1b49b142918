"""The import statements of a file that does not parse, such as one in Python 2."""

from __future__ import annotations

import ast
import re
import warnings

_STRINGS_AND_COMMENTS = re.compile(r'"""[\s\S]*?(?:"""|\Z)|\'\'\'[\s\S]*?(?:\'\'\'|\Z)|"[^"\n]*"|\'[^\'\n]*\'|#.*')
_WRAPPED_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) (?:[\w., \t]*\\\n)*[\w., \t*]*(?:\([\w,\s]*\))?")
_DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_NAMES = rf"{_DOTTED}(?: as \w+)?(?: ?, ?{_DOTTED}(?: as \w+)?)*"
_IMPORT = re.compile(rf"import {_NAMES}|from (?:\.+|\.*{_DOTTED}) import (?:\*|{_NAMES})")


def parsed(text: str) -> ast.Module | None:
    """Return a text's syntax tree, or None if this Python cannot make one."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def skeleton(text: str) -> str:
    """Return valid Python that has a text's imports, each on its own line's number and as much needed as there."""
    text = re.sub(r"\r\n?", "\n", text)
    text = _STRINGS_AND_COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), text)
    text = _WRAPPED_IMPORT.sub(lambda found: re.sub(r"[\\\n()]", " ", found[0]) + "\n" * found[0].count("\n"), text)
    lines: list[str] = []
    blocks: list[tuple[int, bool]] = []
    """The indentation of each line that holds the present one, and whether it is a `try`."""
    for line in text.split("\n"):
        words, indentation = " ".join(line.split()), len(line) - len(line.lstrip())
        while words and blocks and blocks[-1][0] >= indentation:
            blocks.pop()
        found = _IMPORT.match(words)
        if not found or not parsed(found[0]):
            lines.append("")
        elif any(is_try for _, is_try in blocks):
            lines.append(f"if TYPE_CHECKING: {found[0]}")
        else:
            lines.append(f"if True: {found[0]}" if blocks else found[0])
        if words:
            blocks.append((indentation, words.startswith("try")))
    return "\n".join(lines)
