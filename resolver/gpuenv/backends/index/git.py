"""Git requirements: their logins, and a copy of one commit."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv.backends.cache import not_cached
from gpuenv.backends.index.http import Http
from gpuenv.backends.timeouts import TransientError, retrying, timeout
from gpuenv.backends.trust import basic_authorization, proxy_variables
from gpuenv.credentials import login_of, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.model.urls import is_url

_HTTP_URL = re.compile(r"git\+(https?://\S+)")
_TRANSIENT = re.compile(r"returned error: (5\d\d|429)|RPC failed|early EOF|transfer closed|too slow|Connection reset")


def git_variables(requirements: str, variables: Mapping[str, str], http: Http) -> dict[str, str]:
    """Return the variables that give git the logins of the requirements' URLs, and the time limit."""
    urls = [http.with_login(url) for url in _HTTP_URL.findall(requirements)]
    settings = [variables.get("GIT_CONFIG_PARAMETERS", "")]
    # The host's setting serves submodules. A repository's own comes later, and its empty value clears the host's.
    for scope, header in [*_headers(urls, whole_host=True), *_headers(urls, whole_host=False)]:
        settings += [f"'http.{scope}.extraHeader='", f"'http.{scope}.extraHeader={header}'"]
    limits = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(timeout())}
    own = {"GIT_CONFIG_PARAMETERS": " ".join(filter(None, settings)), "GIT_TERMINAL_PROMPT": "0"}
    return {name: variables.get(name, value) for name, value in limits.items()} | own


def _headers(urls: Iterable[str], *, whole_host: bool) -> Iterable[tuple[str, str]]:
    for url in urls:
        if login := login_of(url):
            parts = urlsplit(without_userinfo(url))
            path = "/" if whole_host else parts.path.partition("@")[0]
            scope = f"{parts.scheme}://{parts.netloc}{path}".replace("'", "%27")
            yield scope, "Authorization: " + basic_authorization(":".join(login))


def git_failure(message: str) -> ExternalError:
    """Return the error for a message that quotes git: one that is retried, if another attempt may succeed."""
    return (TransientError if _TRANSIENT.search(message) else ExternalError)(message)


def check_out(repository: str, commit: str, folder: Path, http: Http) -> None:
    """Put a commit into an empty folder, with its submodules and the tags that some builds take a version from."""
    if http.offline and not repository.startswith("file:"):
        raise not_cached([repository])
    # A git hook's variables would point these commands at the user's own repository.
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
    }
    variables |= proxy_variables(dict.fromkeys(("http", "https"), http.config.proxy))
    variables |= git_variables(f"git+{repository}", variables, http)

    def git(*arguments: str, check: bool = True) -> bool:
        result = subprocess.run(
            ["git", *arguments], cwd=folder, env=variables, capture_output=True, stdin=subprocess.DEVNULL
        )
        if check and result.returncode:
            said = result.stderr.decode(errors="replace").strip()
            raise git_failure(f"Cannot fetch {repository}. git said:\n{said}")
        return not result.returncode

    # git would get a login as an argument, which `ps` shows to every user.
    address = without_userinfo(repository) if is_url(repository) else repository
    retrying(lambda: git("clone", "--quiet", "--no-checkout", "--", address, "."))
    if not git("checkout", "--quiet", commit, check=False):
        # A clone leaves out a commit that is on no branch, such as a pull request's.
        git("fetch", "--quiet", "origin", commit)
        git("checkout", "--quiet", commit)
    git("submodule", "--quiet", "update", "--init", "--recursive")
