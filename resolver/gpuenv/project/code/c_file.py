"""What one file in C, C++ or CUDA uses of the things that data/versioned.toml lists."""

from __future__ import annotations

import re

from gpuenv.project.code.versioned import c_names

_COMMENTS = re.compile(r"/\*[\s\S]*?(?:\*/|\Z)|//.*")
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_GUARD = re.compile(r"VERSION|__has_include|^0\b")


def read_c(text: str) -> tuple[list[tuple[str, int]], list[str]]:
    """Return the names that a file uses outside any test of a version, with their lines, and those that it defines."""
    uses: list[tuple[str, int]] = []
    defined: list[str] = []
    if not c_names().search(text):
        return uses, defined
    guards: list[bool] = []
    text = _COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), re.sub(r"\r\n?", "\n", text))
    for number, line in enumerate(text.split("\n"), 1):
        word, rest = directive.groups() if (directive := _DIRECTIVE.match(line)) else ("", "")
        if word.startswith("if"):
            guards.append(bool(_GUARD.search(rest) or c_names().search(rest)))
        elif word == "endif":
            del guards[-1:]
        elif word == "define" and (name := c_names().match(rest)):
            defined.append(name[0])
        elif not any(guards):
            uses += [(name, number) for name in c_names().findall(line)]
    return uses, defined
