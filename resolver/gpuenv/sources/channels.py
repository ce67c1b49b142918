"""conda channels, reached through rattler by way of the user's mirrors."""

from __future__ import annotations

import asyncio
import base64
import os
import sys
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from rattler import Client, Gateway, RepoDataRecord, SourceConfig, Subdir, install
from rattler.exceptions import GatewayError, InstallerError
from rattler.networking.middleware import (
    AddHeadersMiddleware,
    AuthenticationMiddleware,
    MirrorMiddleware,
    RetryMiddleware,
)
from rattler.package_cache import PackageCache

from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, short_digest
from gpuenv.sources.conda_config import Channel, CondaConfig
from gpuenv.sources.urls import login_of, redact, without_userinfo

T = TypeVar("T")


class Channels:
    """Records and locks see only canonical URLs; mirrors and credentials are applied to each request."""

    def __init__(self, channels: Sequence[Channel], config: CondaConfig, *, offline: bool = False) -> None:
        self.channels = list(channels)
        self.config = config
        self.offline = offline
        self._records: dict[tuple[str, str], list[RepoDataRecord]] = {}

    @property
    def urls(self) -> list[str]:
        return [channel.url for channel in self.channels]

    @cached_property
    def client(self) -> Client:
        mirrors = {
            f"{channel.url}/": [f"{address}/"]
            for channel in self.channels
            if (address := without_userinfo(channel.fetch_url)) != channel.url
        }
        middlewares: list[Any] = [RetryMiddleware(3), MirrorMiddleware(mirrors), AuthenticationMiddleware()]
        if logins := self._logins():
            middlewares.append(AddHeadersMiddleware(lambda host, _path: logins.get(host)))
        with _environment(self.network_variables()):
            return Client(middlewares)

    def _logins(self) -> dict[str | None, dict[str, str]]:
        return {
            urlsplit(channel.fetch_url).hostname: {
                "Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()
            }
            for channel in self.channels
            if (login := login_of(channel.fetch_url))
        }

    def network_variables(self) -> dict[str, str]:
        """conda's proxies and certificate bundle, as the variables that HTTP clients read."""
        variables = {
            f"{scheme.upper()}_PROXY": url for scheme, url in self.config.proxies.items() if scheme in ("http", "https")
        }
        if isinstance(self.config.ssl_verify, str):
            variables["SSL_CERT_FILE"] = self.config.ssl_verify
        return variables

    @cached_property
    def gateway(self) -> Gateway:
        # Two mirrors of one channel may differ, so each gets a cache of its own.
        key = short_digest(redact(self.channels[0].fetch_url))
        config = SourceConfig(cache_action="force-cache-only" if self.offline else "cache-or-fetch")
        return Gateway(cache_dir("repodata", key), config, client=self.client)

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        """Wait for a rattler call that reads the channels' indexes."""
        try:
            return asyncio.run(call)
        except GatewayError as error:
            where = ", ".join(channel.fetch_url for channel in self.channels)
            mode = " from the cache (--offline)" if self.offline else ""
            raise ExternalError(redact(f"Cannot read the index of {where}{mode}: {error}")) from error

    def records(self, name: str, platform: str) -> list[RepoDataRecord]:
        """Every build of one package."""
        if (name, platform) not in self._records:
            subdirs = [Subdir(platform), Subdir("noarch")]
            query = self.gateway.query(self.urls, subdirs, [name], recursive=False, channel_relations="disabled")
            self._records[name, platform] = [record for group in self.run(query) for record in group]
        return self._records[name, platform]

    def install(self, records: list[RepoDataRecord], prefix: Path, *, bars: bool = False) -> None:
        """Download the packages, check their hashes and link them into the prefix."""
        if self.offline:
            index = asyncio.run(PackageCache(cache_dir("conda")).index())
            if missing := [record.file_name for record in records if not index.contains_record(record)]:
                more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
                raise ExternalError(
                    f"Not in the cache, and --offline forbids fetching: {', '.join(missing[:3])}{more}."
                )
        try:
            asyncio.run(
                install(
                    records,
                    prefix,
                    cache_dir("conda"),
                    execute_link_scripts=True,
                    show_progress=bars,
                    client=self.client,
                )
            )
        except InstallerError as error:
            raise ExternalError(redact(f"Installing the conda packages failed: {error}")) from error
        finally:
            if bars:
                # rattler leaves the cursor at the end of its last bar.
                print(file=sys.stderr)

    def channel_of(self, url: str) -> Channel:
        """The channel that serves a package's URL."""
        base = url.rsplit("/", 2)[0]
        return next(channel for channel in self.channels if channel.url == base)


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
