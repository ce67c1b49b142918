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
from dataclasses import dataclass, field, replace
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from gpuenv.backends.cache import require_locks
from gpuenv.backends.index.git import git_variables
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.lifetime import distrust_copies, seconds_left, trusts_copies
from gpuenv.backends.index.pages import lacks_cache_headers, signs_links
from gpuenv.backends.threads import in_background
from gpuenv.backends.timeouts import retries, retrying, timeout
from gpuenv.backends.trust import certificate_variables, proxy_variables
from gpuenv.backends.uv.messages import LOG_FILTER, Result, check_pages_were_read
from gpuenv.backends.uv.relay.access import HOST, relay, relay_of
from gpuenv.credentials import has_token, login_of, without_userinfo
from gpuenv.errors import ExternalError
from gpuenv.model.urls import is_url
from gpuenv.runtime.setup.sources.build_variables import variables_for_builds
from gpuenv.user_settings import cache_dir

# uv's other variables add indexes, constraints or overrides, which would tie a lock to one machine.
_HARMLESS = ("UV_HTTP_", "UV_CONCURRENT_", "UV_LINK_MODE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
# uv has no way to pick source distributions without building them. Under this variable a build's Python cannot
# start, so none of the package's code runs; uv's own look at the interpreter ignores it. --require-build-hashes would
# stop builds too, but uv 0.13 hangs with it when two are due at once.
_NO_BUILDS = {"PYTHONHOME": os.devnull}


@dataclass(frozen=True)
class Uv:
    """One command for uv."""

    arguments: Sequence[str]
    http: Http
    requirements: str = ""
    """They go to its standard input."""
    may_build: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What a uv.toml would hold."""
    environment: Mapping[str, str] | None = None
    """In place of this process's variables."""
    prepare: Callable[[], object] = object
    """Called before each attempt, to put back a file that uv both reads and writes."""

    def run(self) -> Result:
        """Run it to its end, and again if the network or a damaged record in uv's cache made it fail."""
        try:
            result = self._run()
        except BaseException:
            # It may have kept a login page in place of a project's, which only the checks of a whole run notice.
            if self._sets_lifetime:
                distrust_copies(self.http)
            raise
        if result.transfer_failed and self._sets_lifetime:
            distrust_copies(self.http)
        return result

    @property
    def _is_online_question(self) -> bool:
        return "compile" in self.arguments[:2] and not (self.http.offline or "--offline" in self.arguments)

    @property
    def _sets_lifetime(self) -> bool:
        """Whether this is a question to a mirror for whose pages gpuenv sets the lifetime."""
        return self._is_online_question and lacks_cache_headers(self.http)

    def _run(self) -> Result:
        for line in self.requirements.splitlines():
            if self.may_build and " @ git+" in line:
                # Only a uv that cannot build may have the user's logins, so one such puts the commit into uv's cache.
                Uv(["pip", "compile", "-", "--no-deps", "--no-sources"], self.http, line, may_build=False).run()
        result, forgotten = self._with_current_pages(), set[str]()
        while not self.http.offline and (name := result.damaged_record()) and name not in forgotten:
            forget_packages([name], self.http)
            forgotten.add(name)
            result = self._with_current_pages()
        # Without the network this run is only a try: if it fails, its caller asks again.
        if result.log and ("--offline" not in self.arguments or self.http.offline):
            check_pages_were_read(result.log, self.requirements, self.http)
        return result

    def _with_current_pages(self) -> Result:
        """Run it so that the result rests on no copy of a page that `--upgrade` or a failed run has put in doubt.

        A search asks many questions about the same packages, so each such page is fetched again only once.
        """
        http, renewed = self.http, self.http.renewed_pages
        is_in_doubt = (self._sets_lifetime and not trusts_copies(http)) or http.freshness.refresh
        if not (is_in_doubt and self._is_online_question):
            return retrying(self._attempt)
        # Only --refresh covers a git branch, an archive or a page of links.
        flags = {"--refresh"} if not renewed or "://" in self.requirements else set()
        while True:
            result = retrying(replace(self, arguments=[*self.arguments, *sorted(flags)])._attempt)
            renewed.update(result.pages_used(fetched=True))
            copies = result.pages_used(fetched=False)
            if not (more := {f"--refresh-package={copies[url]}" for url in copies.keys() - renewed} - flags):
                return result
            flags |= more

    def _attempt(self) -> Result:
        self.prepare()
        with self.started() as wait:
            returncode, stdout, stderr = wait()
        if server := relay_of(self.http):
            failures, server.failures = server.failures, []
            if returncode and failures:
                raise failures[0]
            stdout, stderr = server.real_urls(stdout), server.real_urls(stderr)
        result = Result(returncode, stdout, stderr)
        if result.failed:
            result.check_network_and_disk(self.http.config.index_url)
        return result

    @contextmanager
    def started(self, *, bars: bool = False) -> Iterator[Callable[[], tuple[int, str, str]]]:
        """Yield a function that waits for uv's exit code, output and errors. uv is ended when the block is left.

        With `bars`, uv writes to this process's standard error instead of having it captured.
        """
        from uv import find_uv_bin

        require_locks()
        http, stdin = self.http, without_tokens(self.requirements, self.http)
        settings = {"index": self._indexes(stdin), **self.settings}
        variables = _variables(self.environment or os.environ, http) | ({} if bars else {"RUST_LOG": LOG_FILTER})
        command = [*self.arguments, *(f"--allow-insecure-host={host}" for host in http.config.trusted_hosts)]
        if http.offline and "--offline" not in command:
            command.append("--offline")
        # uv refreshes nothing for which it is given a lifetime. The relay's addresses hold only for this run.
        refreshes, index = any(word.startswith("--refresh") for word in command), settings["index"][-1]
        if self._sets_lifetime and not refreshes and index["url"] == http.config.index_url:
            index["cache-control"] = dict.fromkeys(("api", "files"), f"max-age={seconds_left(http)}")
        if self.may_build:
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

            def finish() -> tuple[int, str, str]:
                stdout, stderr = process.communicate(stdin)
                return process.returncode, stdout, stderr

            try:
                with suppress(BrokenPipeError), settings_pipe:
                    tomli_w.dump(settings, settings_pipe)
                yield in_background(finish)
            finally:
                process.kill()
                process.wait()

    def _indexes(self, stdin: str) -> list[dict[str, Any]]:
        """Return uv's `index` setting: the user's index, and one entry for each of their other logins."""
        http, index = self.http, self.http.config.index_url
        # A build fetches its requirements from the index, even if all that is installed comes from URLs.
        projects = [*_projects(stdin), *["setuptools"] * bool(self.may_build and stdin)]
        if has_token(index) or (http.config.is_mirror and signs_links(index, projects, http)):
            index = relay().index_address(index, http)
        # uv uses an explicit index for nothing here, but sends its login for the files in its folder and on its server.
        folders = dict.fromkeys(url.rpartition("/")[0] for url in http.urls_with_logins if is_url(url))
        logins = [
            {"name": f"login-{number}", "url": url, "explicit": True}
            for number, url in enumerate(filter(login_of, folders))
        ]
        return [*logins, {"url": index, "default": True}]


def forget_packages(names: Sequence[str], http: Http) -> None:
    """Have uv remove all that its cache holds of these packages."""
    if (result := Uv(["cache", "clean", *names], http).run()).failed:
        raise ExternalError(f"uv could not remove damaged packages from its cache. It said:\n{result.said}")


def without_tokens(requirements: str, http: Http) -> str:
    """Return lines of requirements with an address of the relay in place of each URL that has a token.

    That goes for an index or a page too if its links have one. A login is taken out of a file's URL, since uv would
    copy it into its output file. uv gets it in its settings.
    """
    projects = _projects(requirements)
    pages: dict[str, list[str | None]] = {"--extra-index-url ": projects, "--find-links ": [None]}

    def address(found: re.Match[str]) -> str:
        lead, url = found[1], found[2]
        if not (is_url(url) and (has_token(url) or (lead in pages and signs_links(url, pages[lead], http)))):
            http.remember_login(url)
            return found[0] if lead in pages else without_userinfo(found[0])
        kinds = {"--extra-index-url ": relay().index_address, "--find-links ": relay().links_address}
        return lead + kinds.get(lead, relay().file_address)(url, http)

    return re.sub(r"(?m)(^--[\w-]+ |@ |^)((?:git\+)?https?://[^\s#]+)", address, requirements)


def _projects(requirements: str) -> list[str | None]:
    """Return the names that uv will look up on an index."""
    names = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*)(?!.*(?:@ |://))", requirements)
    return [canonicalize_name(name) for name in names]


def _variables(environment: Mapping[str, str], http: Http) -> dict[str, str]:
    config, direct = http.config, environment.get("NO_PROXY") or environment.get("no_proxy")
    return {
        "UV_HTTP_TIMEOUT": str(timeout()),
        "UV_HTTP_RETRIES": str(retries()),
        **{name: value for name, value in environment.items() if name[:3] != "UV_" or name.startswith(_HARMLESS)},
        **proxy_variables(dict.fromkeys(("http", "https"), config.proxy)),
        **proxy_variables({"no": f"{direct},{HOST}" if direct else HOST} if relay_of(http) else {}),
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
