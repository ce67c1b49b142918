"""conda channels, reached through rattler by way of the user's mirrors."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from rattler import Channel as RattlerChannel
from rattler import Client, Gateway, RepoDataRecord, SourceConfig, Subdir
from rattler.exceptions import GatewayError
from rattler.package_streaming import download_bytes

from gpuenv.backends.conda.client import Stalled, make_client, root_cause, run_watched
from gpuenv.backends.conda.config import Channel, CondaConfig
from gpuenv.backends.conda.installer import install_records
from gpuenv.backends.index.pages import FRESH_SECONDS
from gpuenv.backends.timeouts import TransientError, retrying, silence
from gpuenv.backends.unpacked import not_cached, require_locks
from gpuenv.errors import ExternalError
from gpuenv.files import cache_dir, short_digest, write_atomically
from gpuenv.model.urls import is_url, local_path, redact, unmasked

T = TypeVar("T")


class Channels:
    """Locks and `records` see only canonical URLs; mirrors and credentials are applied to each request."""

    def __init__(
        self, channels: Sequence[Channel], config: CondaConfig, *, offline: bool = False, refresh: bool = False
    ) -> None:
        require_locks()
        self.channels = [
            channel if offline else replace(channel, fetch_url=unmasked(channel.fetch_url)) for channel in channels
        ]
        self.config = config
        self.offline, self._refresh = offline, refresh
        self._records: dict[tuple[str, str], list[RepoDataRecord]] = {}
        self._sharded = True
        if config.proxies or isinstance(config.ssl_verify, str):
            # These reach rattler through this process's variables, which another thread must not see.
            _ = self.client

    @property
    def urls(self) -> list[str]:
        return [channel.url for channel in self.channels]

    @property
    def index_urls(self) -> list[str]:
        """What to give rattler as channels. `locked_url` takes a record of theirs back to its canonical URL."""
        return [channel.index_url for channel in self.channels]

    @cached_property
    def client(self) -> Client:
        return make_client(self.channels, self.config)

    def network_variables(self) -> dict[str, str]:
        return self.config.variables(self.channels[0].fetch_url)

    @cached_property
    def _cache(self) -> Path:
        # Two mirrors of one channel may differ, so each gets a cache of its own.
        return cache_dir("repodata", short_digest(redact(self.channels[0].fetch_url)))

    @cached_property
    def gateway(self) -> Gateway:
        self._lend_lifetime()
        config = SourceConfig(
            sharded_enabled=self._sharded, cache_action="force-cache-only" if self.offline else "cache-or-fetch"
        )
        return Gateway(self._cache, config, client=self.client)

    def _lend_lifetime(self) -> None:
        """Some mirrors give no way to ask whether an index has changed, so rattler would fetch all of it each time."""
        for path in self._cache.glob("*.info.json"):
            with suppress(OSError, ValueError, AttributeError):
                info = json.loads(path.read_bytes())
                lifetime = f"public, max-age={0 if self._refresh else FRESH_SECONDS}"
                lent = info.get("lent_by_gpuenv") or not info.keys() & {"etag", "mod", "cache_control"}
                if lent and info.get("cache_control") != lifetime:
                    write_atomically(path, json.dumps(info | {"cache_control": lifetime, "lent_by_gpuenv": True}))

    def ask(self, question: Callable[[Gateway], Coroutine[Any, Any, T]]) -> T:
        """Wait for a rattler call that reads the channels' indexes, and repeat it if that may help."""
        try:
            return retrying(lambda: self.run(question(self.gateway)))
        except ExternalError as error:
            # Mirrors refuse or garble the shards in many ways, and the whole index holds the same records.
            if not self._sharded or "repodata.json" in str(error) or silence() in str(error):
                raise
        self._sharded = False
        self.__dict__.pop("gateway", None)
        return self.ask(question)

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        """One attempt at such a call."""
        try:
            return run_watched(call, self._pulse)
        except (GatewayError, Stalled) as error:
            where = ", ".join(channel.fetch_url for channel in self.channels)
            mode = " from the cache (--offline)" if self.offline else ""
            damaged = str(error).startswith("failed to parse")
            cause = f"it is damaged or not a conda index ({root_cause(error)})" if damaged else root_cause(error)
            message = redact(f"Cannot read the index of {where}{mode}: {cause}.")
            message += "" if self.offline or "status" in cause else self.config.mirror_advice()
            # rattler has retried the rest by itself, but not a shard that broke off.
            if self.offline or not (damaged or isinstance(error, Stalled) or str(error).startswith("error decoding")):
                raise ExternalError(message) from error
            if damaged:
                self._forget()
            self.__dict__.pop("gateway", None)
            raise TransientError(message) from error

    def _pulse(self) -> object:
        """A download grows a file in the cache, whichever run makes it, and a long solve uses the processor."""
        with suppress(FileNotFoundError):
            return [entry.stat().st_mtime_ns for entry in os.scandir(self._cache)], int(time.process_time())
        return time.monotonic()

    def _forget(self) -> None:
        """rattler keeps an index that it cannot parse for as long as the server's headers allow."""
        for path in self._cache.rglob("*"):
            if path.is_file() and path.suffix != ".lock":
                path.unlink(missing_ok=True)

    def records(self, name: str, platform: str) -> list[RepoDataRecord]:
        """Every build of one package."""
        if (name, platform) not in self._records:
            records = self._query([name], platform)
            for record in records:
                record.url = self.locked_url(record.url, self.channel_of(record), record.subdir)
            if not any(record.url.startswith(f"{self.urls[0]}/{platform}/") for record in records):
                self.check_platform(platform)
            self._records[name, platform] = records
        return self._records[name, platform]

    def _query(self, names: Sequence[str], platform: str) -> list[RepoDataRecord]:
        subdirs = [Subdir(platform), Subdir("noarch")]
        groups = self.ask(
            lambda gateway: gateway.query(
                self.index_urls, subdirs, names, recursive=False, channel_relations="disabled"
            )
        )
        return [record for group in groups for record in group]

    def check_platform(self, platform: str) -> None:
        """Raise if conda-forge's mirror has no index for the platform. Both solvers take that for an empty one."""
        subdirs, url = [Subdir(platform)], f"{self.urls[0]}/{platform}/repodata.json"
        pythons = self.ask(
            lambda gateway: gateway.query(
                self.index_urls[:1], subdirs, ["python"], recursive=False, channel_relations="disabled"
            )
        )
        if any(pythons):
            return
        if not is_url(self.address(url)):
            if not local_path(self.address(url)).is_file():
                raise ExternalError(f"The mirror of conda-forge has no {self.address(url)}.")
            return
        if self.offline:
            raise not_cached([redact(self.address(url))])
        try:
            self.run(download_bytes(self.client, url))
        except (OSError, RuntimeError) as error:
            raise ExternalError(redact(f"Cannot fetch {self.address(url)}: {root_cause(error)}.")) from error

    def install(self, records: list[RepoDataRecord], prefix: Path, *, bars: bool = False) -> None:
        """Make a new prefix: download the packages, check their hashes and link them."""
        for record in records:
            if not is_url(address := self.address(record.url)):
                record.url = address
        try:
            retrying(lambda: install_records(records, prefix, self.client, self.address, bars=bars))
        except ExternalError as error:
            if not (str(error).startswith("Cannot fetch") and self._follow_base_urls(records)):
                raise
            retrying(lambda: install_records(records, prefix, self.client, self.address, bars=bars))

    def _follow_base_urls(self, records: list[RepoDataRecord]) -> bool:
        """Point records at where a mirror keeps its packages, if its index names another place (CEP 15).

        Only the index tells, and reading it is slow, so this waits for a failure. Returns whether any has moved.
        """
        platform = next((record.subdir for record in records if record.subdir.startswith("linux-")), None)
        if self.offline or not platform or self.urls == self.index_urls:
            return False
        try:
            listed = self._query([record.name.normalized for record in records], platform)
        except ExternalError:
            return False
        moved = {
            self.locked_url(record.url, channel, record.subdir): record.url
            for record in listed
            if not record.url.startswith(f"{_base_url(channel := self.channel_of(record))}/{record.subdir}/")
        }
        following = [record for record in records if moved.get(record.url, record.url) != record.url]
        for record in following:
            record.url = moved[record.url]
        return bool(following)

    def address(self, url: str) -> str:
        """Where a canonical URL is fetched from."""
        channel = next((channel for channel in self.channels if url.startswith(f"{channel.url}/")), None)
        return channel.fetch_url + url.removeprefix(channel.url) if channel else url

    def channel_of(self, record: RepoDataRecord) -> Channel:
        """Return the channel whose index lists a record."""
        return self.channel_with(record.channel or "")

    def channel_with(self, index_url: str) -> Channel:
        """Return the channel that a solver knows by this address."""
        return self._by_index[redact(index_url).rstrip("/")]

    @cached_property
    def _by_index(self) -> dict[str, Channel]:
        return {url: channel for channel in reversed(self.channels) for url in (channel.index_url, _base_url(channel))}

    def locked_url(self, url: str, channel: Channel, subdir: str) -> str:
        """Return a package's URL as a lock holds it: the canonical one, wherever a mirror keeps the file."""
        return redact(url) if channel.url == channel.index_url else f"{channel.url}/{subdir}/{url.rpartition('/')[2]}"


@cache
def _base_url(channel: Channel) -> str:
    """Return the channel's address as rattler spells it."""
    return RattlerChannel(channel.index_url).base_url.rstrip("/")
