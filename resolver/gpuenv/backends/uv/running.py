"""Running uv against the user's index, and no other.

A package's build code inherits uv's variables. So a uv that may build has none of the user's secrets among them, and
reads the index's address and the proxies from a pipe.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from gpuenv.backends.cache import require_locks
from gpuenv.backends.index.git import git_variables
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pages import signs_links
from gpuenv.backends.timeouts import retries, retrying, timeout
from gpuenv.backends.trust import certificate_variables, proxy_variables
from gpuenv.backends.uv.failures import (
    LOG_FILTER,
    check_network_and_disk,
    check_pages_were_read,
    damaged_in_cache,
    without_log,
)
from gpuenv.credentials import has_token, login_of, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir
from gpuenv.model.urls import is_url
from gpuenv.runtime.setup.sources.build_variables import variables_for_builds

# uv's other variables add indexes, constraints or overrides, which would tie a lock to one machine.
_HARMLESS = ("UV_HTTP_", "UV_CONCURRENT_", "UV_LINK_MODE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
# uv has no way to pick source distributions without building them. Under this variable a build's Python cannot
# start, so none of the package's code runs; uv's own look at the interpreter ignores it. --require-build-hashes would
# stop builds too, but uv 0.13 hangs with it when two are due at once.
_NO_BUILDS = {"PYTHONHOME": os.devnull}

Result = subprocess.CompletedProcess[str]


def run_uv(
    arguments: Sequence[str],
    http: Http,
    *,
    stdin: str = "",
    environment: Mapping[str, str] = os.environ,
    may_build: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Run uv to its end. `stdin` holds requirements, and `settings` what a uv.toml would."""
    if may_build:
        _fetch_repositories(stdin, http)
    environment = {**environment, "RUST_LOG": LOG_FILTER}

    def attempt() -> Result:
        with started_uv(
            arguments, http, stdin=stdin, environment=environment, may_build=may_build, settings=settings
        ) as wait:
            result = _with_real_urls(wait())
        if result.returncode:
            check_network_and_disk(result.stderr or "", http)
        return result

    result, forgotten = retrying(attempt), set[str]()
    while not http.offline and (name := damaged_in_cache(result.stderr)) and name not in forgotten:
        forget_packages([name], http)
        forgotten.add(name)
        result = retrying(attempt)
    if result.stderr:
        # Without the network this run is only a try: if it fails, its caller asks again.
        if "--offline" not in arguments or http.offline:
            check_pages_were_read(result.stderr, stdin, http)
        result.stderr = without_log(result.stderr)
    return result


def forget_packages(names: Sequence[str], http: Http) -> None:
    """Have uv remove all that its cache holds of these packages."""
    result = run_uv(["cache", "clean", *names], http)
    if result.returncode:
        raise ExternalError(f"uv could not remove damaged packages from its cache. It said:\n{result.stderr}")


def _with_real_urls(result: Result) -> Result:
    """Undo `without_tokens` in uv's output. If uv failed because the relay did, raise what the relay met."""
    from gpuenv.backends.uv import relay

    if relay.is_started():
        server = relay.relay()
        failures, server.failures = server.failures, []
        if result.returncode and failures:
            raise failures[0]
        result.stdout, result.stderr = server.real_urls(result.stdout), server.real_urls(result.stderr or "")
    return result


def without_tokens(requirements: str, http: Http) -> str:
    """Return lines of requirements with an address of the relay in place of each URL that has a token.

    That goes for an index or a page too if its links have one. A login is taken out of a file's URL, since uv would
    copy it into its output file. `started_uv` gives it to uv.
    """
    from gpuenv.backends.uv import relay

    projects = _projects(requirements)
    pages: dict[str, list[str | None]] = {"--extra-index-url ": projects, "--find-links ": [None]}

    def address(found: re.Match[str]) -> str:
        lead, url = found[1], found[2]
        if not (is_url(url) and (has_token(url) or (lead in pages and signs_links(url, pages[lead], http)))):
            http.remember_login(url)
            return found[0] if lead in pages else without_userinfo(found[0])
        server = relay.relay()
        kinds = {"--extra-index-url ": server.index_address, "--find-links ": server.links_address}
        return lead + kinds.get(lead, server.file_address)(url, http)

    return re.sub(r"(?m)(^--[\w-]+ |@ |^)((?:git\+)?https?://[^\s#]+)", address, requirements)


def _projects(requirements: str) -> list[str | None]:
    """Return the names that uv will look up on an index."""
    names = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*)(?!.*(?:@ |://))", requirements)
    return [canonicalize_name(name) for name in names]


def _fetch_repositories(requirements: str, http: Http) -> None:
    """Have a uv that cannot build, and so may have the user's logins, put each locked commit into uv's cache."""
    for line in requirements.splitlines():
        if " @ git+" in line:
            run_uv(["pip", "compile", "-", "--no-deps", "--no-sources"], http, stdin=line, may_build=False)


@contextmanager
def started_uv(
    arguments: Sequence[str],
    http: Http,
    *,
    stdin: str,
    environment: Mapping[str, str] = os.environ,
    bars: bool = False,
    may_build: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[Callable[[], Result]]:
    """Yield a function that waits for uv. If it is still running when the block is left, it is ended.

    With `bars`, uv writes to this process's standard error instead of having it captured.
    """
    from uv import find_uv_bin

    from gpuenv.backends.uv import relay

    require_locks()
    variables = _variables(environment, http)
    index, stdin = http.config.index_url, without_tokens(stdin, http)
    # A build fetches its requirements from the index, even if all that is installed comes from URLs.
    projects = [*_projects(stdin), *["setuptools"] * bool(may_build and stdin)]
    if has_token(index) or (http.config.is_mirror and signs_links(index, projects, http)):
        index = relay.relay().index_address(index, http)
    if relay.is_started() and any(origin.http is http for origin in relay.relay().origins.values()):
        direct = variables.get("NO_PROXY") or variables.get("no_proxy")
        variables |= proxy_variables({"no": f"{direct},{relay.HOST}" if direct else relay.HOST})
    # uv uses an explicit index for nothing here, but sends its login for the files in its folder and on its server.
    folders = dict.fromkeys(url.rpartition("/")[0] for url in http.urls_with_logins if is_url(url))
    logins = [
        {"name": f"login-{number}", "url": url, "explicit": True} for number, url in enumerate(folders) if login_of(url)
    ]
    settings = {"index": [*logins, {"url": index, "default": True}], **(settings or {})}
    command = [*arguments, *(f"--allow-insecure-host={host}" for host in http.config.trusted_hosts)]
    if http.offline and "--offline" not in arguments:
        command.append("--offline")
    if may_build:
        settings |= _proxy_settings(variables)
        # What is left of uv's own variables holds no secret, and NETRC only names a file.
        own = {name: value for name, value in variables.items() if re.match("UV_|RUST_LOG$|NETRC$", name)}
        variables = variables_for_builds(variables) | own
    else:
        command += ["--no-build-isolation", f"--python={sys.executable}"]
        variables |= git_variables(" ".join([stdin, *http.urls_with_logins]), variables, http) | _NO_BUILDS
    reading, writing = os.pipe()
    with open(writing, "wb") as settings_pipe:
        with open(reading, "rb"):
            process = subprocess.Popen(
                [find_uv_bin(), f"--config-file=/dev/fd/{reading}", "--no-python-downloads", *command]
                + ["--color=never"] * (not bars),
                env=variables,
                pass_fds=[reading],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if bars else subprocess.PIPE,
                errors="replace",
            )

        def wait() -> Result:
            output, errors = process.communicate()
            return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

        with process:
            try:
                with suppress(BrokenPipeError), settings_pipe:
                    tomli_w.dump(settings, settings_pipe)
                if pipe := process.stdin:
                    process.stdin = None
                    with suppress(BrokenPipeError), pipe:
                        pipe.write(stdin)
                yield wait
            finally:
                process.kill()
                process.wait()


def _variables(environment: Mapping[str, str], http: Http) -> dict[str, str]:
    config = http.config
    limits = {"UV_HTTP_TIMEOUT": str(timeout()), "UV_HTTP_RETRIES": str(retries())}
    return {
        **limits,
        **{name: value for name, value in environment.items() if name[:3] != "UV_" or name.startswith(_HARMLESS)},
        **proxy_variables(dict.fromkeys(("http", "https"), config.proxy)),
        **certificate_variables(config.cert),
        # Never the user's own, since gpuenv has uv delete damaged packages from this one.
        "UV_CACHE_DIR": str(cache_dir("uv")),
        "UV_NO_WRAP": "1",
        # uv would otherwise ask GitHub's API, a host that nobody named, in place of the repository.
        "UV_NO_GITHUB_FAST_PATH": "1",
    }


def _proxy_settings(variables: Mapping[str, str]) -> dict[str, Any]:
    """Return the proxy variables as uv's settings, if one has a login and so is kept from builds."""

    def value(*names: str) -> str:
        return next(filter(None, (variables.get(case) for name in names for case in (name.upper(), name))), "")

    proxies = {f"{scheme}-proxy": url for scheme in ("http", "https") if (url := value(f"{scheme}_proxy", "all_proxy"))}
    if not any("@" in url for url in proxies.values()):
        return {}
    return proxies | {"no-proxy": value("no_proxy").replace(",", " ").split()}
