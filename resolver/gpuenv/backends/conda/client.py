"""rattler's HTTP client, set up as conda's is."""

from __future__ import annotations

import asyncio
import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from rattler import Client, Config
from rattler.networking.middleware import (
    AddHeadersMiddleware,
    AuthenticationMiddleware,
    MirrorMiddleware,
    RetryMiddleware,
)

from gpuenv.backends.conda.config import Channel, CondaConfig
from gpuenv.backends.timeouts import retries, timeout, timeout_message
from gpuenv.backends.trust import basic_authorization
from gpuenv.credentials import login_of, without_userinfo
from gpuenv.errors import InputError
from gpuenv.model.urls import is_url

T = TypeVar("T")
OFFLINE = "--offline forbids fetching"


def make_client(channels: Sequence[Channel], config: CondaConfig) -> Client:
    # An index is asked for by its real address, so that a relative `base_url` in it holds. A package is asked for by
    # its lock's. Neither has a token, since rattler writes both down.
    mirrors = {
        f"{known}/": [f"{address}/"]
        for channel in channels
        for known in (channel.url, channel.index_url)
        if (address := without_userinfo(channel.fetch_url)) != known and is_url(address)
    }
    logins = {
        urlsplit(channel.fetch_url).hostname: {"Authorization": basic_authorization(":".join(login))}
        for channel in channels
        if (login := login_of(channel.fetch_url) or _netrc_login(channel, config))
    }
    with _environment(config.variables(channels[0].fetch_url)):
        if config.ssl_verify is False:
            return _unverified_client(channels, mirrors, logins)
        middlewares: list[Any] = [RetryMiddleware(retries()), MirrorMiddleware(mirrors), AuthenticationMiddleware()]
        if logins:
            middlewares.append(AddHeadersMiddleware(lambda host, _path: logins.get(host)))
        return Client(middlewares)


def offline_client() -> Client:
    """Return a client that fails each request before it is sent, with OFFLINE in the error."""

    def refuse(_host: str, _path: str) -> None:
        raise OSError(OFFLINE)

    return Client([AddHeadersMiddleware(refuse)])


def _netrc_login(channel: Channel, config: CondaConfig) -> tuple[str, str] | None:
    """Return a mirror's login from .netrc where rattler misses it: unverified, it looks up the canonical host."""
    if config.ssl_verify is not False or channel.fetch_url == channel.url:
        return None
    from requests.utils import get_netrc_auth

    return get_netrc_auth(channel.fetch_url)


def _unverified_client(
    channels: Sequence[Channel], mirrors: dict[str, list[str]], logins: dict[str | None, dict[str, str]]
) -> Client:
    """Return a client that checks no certificate. It takes a Config, and then sends a login to every host."""
    hosts = {urlsplit(channel.fetch_url).hostname for channel in channels} - {None}
    if logins and len(hosts) > 1:
        raise InputError(
            "With conda's `ssl_verify: false` and channels on several hosts, gpuenv cannot keep a password to its own "
            "host. Set ssl_verify to the file of your CA's certificate."
        )
    table = "".join(f"{json.dumps(url)} = {json.dumps(addresses)}\n" for url, addresses in mirrors.items())
    config = Config.from_toml(f"tls-no-verify = true\n[mirrors]\n{table}")
    return Client.from_config(config, retries(), headers=next(iter(logins.values()), None))


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    saved = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


class Stalled(Exception):
    """A call has shown no sign of life for the time limit."""


def run_watched(call: Coroutine[Any, Any, T], pulse: Callable[[], object], *, every: float | None = None) -> T:
    """Wait for a call while the value of `pulse` keeps changing. `every` is the seconds between two looks at it.

    rattler's own time limit is on the whole of a request, so it would end a large download on a slow link.
    """

    async def watch() -> T:
        task, limit = asyncio.ensure_future(call), timeout()
        last, since = None, time.monotonic()
        while not (await asyncio.wait([task], timeout=every or limit / 10))[0]:
            if (now := pulse()) != last:
                last, since = now, time.monotonic()
            elif time.monotonic() - since > limit:
                raise Stalled(timeout_message())
        return task.result()

    return asyncio.run(watch())


@atexit.register
def _let_threads_leave() -> None:
    """Wait for rattler's threads, which need the interpreter after they deliver a result and abort if it is gone."""
    for _ in range(500):
        time.sleep(0.002)
        if sys._current_frames().keys() <= {thread.ident for thread in threading.enumerate()}:
            return


def root_cause(error: Exception) -> str:
    """Return the last of the causes that rattler lists."""
    cause = str(error).rpartition("\nCaused by: ")[2]
    return "the connection closed before the end of the file" if "before message length" in cause else cause
