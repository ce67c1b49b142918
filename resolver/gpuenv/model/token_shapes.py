"""Telling a token from an ordinary folder in a URL's path."""

import os
import re

from gpuenv.runtime.setup.sources.build_variables import is_secret_name

_ANNOUNCING = re.compile(r"priv|token|secret|key|auth", re.IGNORECASE)
"""Folders that services put before a token."""
_HEXADECIMAL = re.compile(r"[0-9a-f-]+", re.IGNORECASE)
_GUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_COMMIT_OR_GUID = re.compile(rf"[0-9a-f]{{40}}|{_GUID}", re.IGNORECASE)
_BUILD_LABEL = re.compile(rf"{_GUID}|[0-9a-f]{{7,}}|(cu|cuda|cp|py|sm|pt|cxx|v)\d{{2,}}|x86_64|\d+(\.\d+)+")
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_NO_WORD = re.compile(r"^..?$|^[^aeiouy\d]+$|[^aeiouy\d]{5}", re.IGNORECASE)


def is_token(folder: str, parent: str, *, of_file: bool = False) -> bool:
    """Whether there is good reason to take the folder for a token. A commit, a GUID or a name made of words is none.

    The path `of_file` often has the file's own hash, so there no hexadecimal number counts by its shape alone.
    """
    if len(folder) >= 6 and any(value == folder and is_secret_name(name) for name, value in os.environ.items()):
        return may_be_token(folder) or len(folder) >= 16
    if len(folder) < 12:
        return False
    if _ANNOUNCING.fullmatch(parent) and may_be_token(folder):
        return True
    if _HEXADECIMAL.fullmatch(folder):
        return not (of_file or _COMMIT_OR_GUID.fullmatch(folder)) and len(folder) >= 20 and may_be_token(folder)
    return _is_gibberish(folder)


def may_be_token(folder: str) -> bool:
    """A wider guess, for where a wrong one costs nothing."""
    runs = re.findall(r"[A-Za-z0-9]{6,}", folder)
    return any(re.search(r"\d[A-Za-z]|([A-Z].*){3}|[A-Za-z]\d{3}", run) for run in runs)


def _is_gibberish(folder: str) -> bool:
    """Whether it falls into many pieces that are no words, where it changes between digits, capitals and the rest."""
    runs = [_WORD_OR_NUMBER.findall(run) for run in re.findall(r"[A-Za-z0-9]{5,}", _BUILD_LABEL.sub("-", folder))]
    odd = [piece for pieces in runs if len(pieces) >= 3 for piece in pieces if _NO_WORD.search(piece)]
    return len(odd) >= 3
