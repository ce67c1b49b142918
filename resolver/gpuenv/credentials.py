"""Recognising the secrets in URLs, and keeping them out of text.

`redact` is applied where a URL is stored or names a cache entry, and where another tool's words come in. Errors,
`Masked` values and the JSON codec apply it themselves.
"""

import hashlib
import os
import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from gpuenv.runtime.setup.sources.build_variables import is_secret_name
from gpuenv.runtime.url_tokens import MASK, filled_from, is_masked, listed_urls

_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_HTTP_URL = re.compile(r"(https?://[^/\s]+)([^\s?#'\"`)]*)")
_T_FOLDER = re.compile(r"/t/([^/]+)(?=/(.*))")
_PYTHON_FILE = re.compile(r"\.(whl|tar\.gz|zip|git)\b")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s#'\"`)]*")

_masks: dict[str, str] = {}
"""From a source's URL, up to a token in its path, to the same with the token masked."""
_sources: dict[str, None] = {}
"""The URLs that those tokens were found in, in the order in which they came."""

_ANNOUNCING = re.compile(r"priv|token|secret|key|auth", re.IGNORECASE)
"""Folders that services put before a token."""
_HEXADECIMAL = re.compile(r"[0-9a-f-]+", re.IGNORECASE)
_GUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_COMMIT_OR_GUID = re.compile(rf"[0-9a-f]{{40}}|{_GUID}", re.IGNORECASE)
_BUILD_LABEL = re.compile(rf"{_GUID}|[0-9a-f]{{7,}}|(cu|cuda|cp|py|sm|pt|cxx|v)\d{{2,}}|x86_64|\d+(\.\d+)+")
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_NO_WORD = re.compile(r"^..?$|^[^aeiouy\d]+$|[^aeiouy\d]{5}", re.IGNORECASE)


def without_userinfo(url: str) -> str:
    return _USERINFO.sub("", url)


def redact(text: str) -> str:
    """Remove `user:password@`, conda's `/t/TOKEN` and query strings from every URL, and mask the known tokens."""
    if "://" not in text:
        return text
    text = _without_logins(text)
    for secret, masked in sorted(_masks.items(), reverse=True):
        text = re.sub(rf"{re.escape(secret)}(?![\w-])", masked.replace("\\", r"\\"), text)
    return _QUERY.sub(r"\1", text) if "?" in text else text


def _without_logins(text: str) -> str:
    # A page or an answer has thousands of URLs, and hardly ever one with a login.
    text = without_userinfo(text) if "@" in text else text
    return _HTTP_URL.sub(lambda url: url[1] + _T_FOLDER.sub(_unless_token, url[2]), text) if "/t/" in text else text


def has_token(url: str) -> bool:
    """Whether the URL holds or needs a secret elsewhere than in `user:password@`."""
    return is_masked(url) or redact(url) != without_userinfo(url)


def mask_tokens_of(source: str, *, is_mirror: bool = False, is_file: bool = False) -> None:
    """Have `redact` mask each folder of a source's URL that is a token, as some services put one there.

    A wide guess will do for a mirror, because its address goes into no lock.
    """
    # A /t/TOKEN that is one in the source's own URL is one in every file's URL below it too.
    with_token = re.match(r"(https?://[^/]+)/t/[^/]+", without_userinfo(source))
    if with_token and not redact(source).startswith(with_token[0]):
        _masks[with_token[0]] = with_token[1]
    if not (url := _HTTP_URL.match(_without_logins(source))):
        return
    folders = url[2].split("/")[: -1 if is_file else None]
    masks = folders[:1]
    for parent, folder in pairwise(folders):
        if is_token(folder, parent, of_file=is_file):
            masks.append(MASK)
        elif is_mirror and may_be_token(folder):
            # The digest keeps the caches of two mirrors apart.
            masks.append(MASK + hashlib.sha256(folder.encode()).hexdigest()[:4])
        else:
            masks.append(folder)
    if masks != folders:
        _remember("/".join([url[1], *folders[1:]]), "/".join([url[1], *masks[1:]]))
        _sources[url[0]] = None


def with_known_tokens(url: str) -> str | None:
    """Return a masked URL with the tokens of a source that the user has named, or None if none has them."""
    if whole := filled_from([*reversed(_sources), *map(_without_logins, listed_urls())], url):
        _remember(without_userinfo(whole), without_userinfo(url))
    return whole


def _remember(whole: str, masked: str) -> None:
    """Note each start of a URL that ends in a token, since the source's links may share no more of it."""
    secrets, masks = whole.split("/"), masked.split("/")
    for end, (secret, mask) in enumerate(zip(secrets, masks, strict=True), 1):
        if secret != mask:
            _masks.setdefault("/".join(secrets[:end]), "/".join(masks[:end]))


def _unless_token(folders: re.Match[str]) -> str:
    """Return `/t/NAME` as it is, or nothing if NAME is a token and not a folder."""
    name, rest = folders[1], folders[2]
    if folders.start() == 0:
        # That is where conda's servers have their tokens.
        is_secret = may_be_token(name) or not _PYTHON_FILE.search(rest) or "simple/" in rest
    else:
        # PyPI and its mirrors file a project under its first letter.
        is_secret = len(name) >= 16 and may_be_token(name) and not (name[0] == "t" and rest[:4] == name[:4])
    return "" if is_secret else folders[0]


def login_of(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return (unquote(parts.username or ""), unquote(parts.password or "")) if parts.username or parts.password else None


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


class Masked:
    """A base for dataclasses that quote a user or a program. Their text is masked when they are made."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, tuple):
                value = tuple(redact(item) if isinstance(item, str) else item for item in value)
            vars(self)[name] = redact(value) if isinstance(value, str) else value
