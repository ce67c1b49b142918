"""Keeping a lock's text as text, in whatever language it is written into."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+", re.ASCII)


def one_line(text: str) -> str:
    """Return the text as printable ASCII, with everything else as Python escapes it."""
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)


def comments(lines: Iterable[str]) -> str:
    """Return the lines as comments, for shell, YAML, TOML, requirements and container files alike."""
    # Apptainer fills in {{ NAME }} even in comments.
    return "".join(re.sub(r"\{(?=\{)", "{ ", f"# {one_line(line)}").rstrip(" \\") + "\n" for line in lines)


def octal_escaped(text: str) -> str:
    """Return the text with all but harmless characters escaped, as both printf and bash's $'...' read it."""
    return re.sub(rb"[^\w @+=:,./()-]", lambda match: b"\\%03o" % match[0][0], os.fsencode(text)).decode()


def bash_word(text: str) -> str:
    """Return the text quoted as one bash word on one line, in ASCII."""
    if _PLAIN_WORD.fullmatch(text):
        return text
    return (
        f"'{text}'"
        if re.fullmatch(r"[ -~]*", text) and not re.search(r"['$`\\]", text)
        else f"$'{octal_escaped(text)}'"
    )


def plain_url(url: str) -> str:
    """Return the URL without a fragment, and with the characters quoted that conda, pip or a shell would act on."""
    return quote(url.partition("#")[0], safe="%/:@+=,![]*")
