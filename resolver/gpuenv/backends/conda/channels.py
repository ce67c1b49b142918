"""conda channels, reached through rattler by way of the user's mirrors."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rattler import Channel as RattlerChannel
from rattler import Client, Gateway, RepoDataRecord, SourceConfig, Subdir
from rattler.exceptions import GatewayError
from rattler.package_streaming import download_bytes, download_to_path

from gpuenv.backends.cache import Entry, Freshness, not_cached, require_locks
from gpuenv.backends.conda.client import Stalled, make_client, offline_client, root_cause, run_watched
from gpuenv.backends.conda.config import Channel, CondaConfig
from gpuenv.backends.conda.installer import install_records
from gpuenv.backends.conda.records import dump_records, load_records
from gpuenv.backends.problems import dependency_map
from gpuenv.backends.timeouts import TransientError, retrying, timeout_message
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest
from gpuenv.model.package import Package
from gpuenv.model.urls import is_url, local_path, unmasked
from gpuenv.user_settings import cache_dir

T = TypeVar("T")


class _Gateway(NamedTuple):
    rattler: Gateway
    is_from_cache: bool
    """Whether it takes conda-forge's index from the cache without asking the server."""


class Channels:
    """The channels of one run. Locks and `records` see canonical URLs; each request gets its mirror and login."""

    def __init__(
        self,
        channels: Sequence[Channel],
        config: CondaConfig,
        *,
        offline: bool = False,
        refresh: bool = False,
        old_listings: bool = False,
    ) -> None:
        """With `old_listings`, `records` gives what it has found in an earlier run, however long ago."""
        require_locks()
        self.channels = [
            channel if offline else replace(channel, fetch_url=unmasked(channel.fetch_url)) for channel in channels
        ]
        self.config = config
        self.offline, self.freshness = offline, Freshness(offline, refresh)
        self._gateways: dict[str, _Gateway] = {}
        """The gateway for each platform."""
        self._records: dict[tuple[str, str], list[RepoDataRecord]] = {}
        self._sharded, self._old_listings = True, old_listings
        if config.proxies or isinstance(config.ssl_verify, str):
            # These reach rattler through this process's variables, which another thread must not see.
            _ = self.client

    @property
    def urls(self) -> list[str]:
        return [channel.url for channel in self.channels]

    @property
    def index_urls(self) -> list[str]:
        """The addresses to give rattler. `locked_url` takes a record of theirs back to its canonical URL."""
        return [channel.index_url for channel in self.channels]

    @cached_property
    def client(self) -> Client:
        return offline_client() if self.offline else make_client(self.channels, self.config)

    @cached_property
    def _cache(self) -> Path:
        # Two mirrors of one channel may differ, so each gets a cache of its own.
        return cache_dir("repodata", short_digest(self.channels[0].index_url))

    def ask(self, platform: str, question: Callable[[Gateway], Coroutine[Any, Any, T]]) -> T:
        """Wait for a rattler call that reads a platform's and noarch's indexes, and repeat it if that may help."""
        try:
            return retrying(lambda: self._ask_once(platform, question))
        except ExternalError as error:
            # Mirrors refuse or garble the shards in many ways, and the whole index holds the same records.
            if not self._sharded or "repodata.json" in str(error) or timeout_message() in str(error):
                raise
        self._sharded = False
        self._gateways.clear()
        return self.ask(platform, question)

    def _ask_once(self, platform: str, question: Callable[[Gateway], Coroutine[Any, Any, T]]) -> T:
        """Make one attempt. conda-forge's index is large, and some mirrors give no way to ask whether it has changed.

        So while the last fetch is fresh, rattler is told to use its cache alone. If that fails, it may fetch.
        """
        fetched = self._last_fetch(platform)
        is_new = platform not in self._gateways
        if is_new:
            is_fresh = self._sharded and not self.offline and self.freshness.read(fetched) is not None
            self._gateways[platform] = self._new_gateway(from_cache=is_fresh)
        if self._gateways[platform].is_from_cache:
            with suppress(GatewayError, Stalled):
                return run_watched(question(self._gateways[platform].rattler), self._pulse)
            self._gateways[platform], is_new = self._new_gateway(from_cache=False), True
        answer = self._run(question(self._gateways[platform].rattler), platform)
        if is_new and self._sharded and not self.offline:
            fetched.write()
        return answer

    def _last_fetch(self, platform: str) -> Entry:
        """Return the entry that is written each time that rattler has brought conda-forge's index up to date."""
        return Entry("answers", f"index of {self.channels[0].fetch_url} for {platform}")

    def remembered(
        self, platform: str, question: object, ask: Callable[[], list[RepoDataRecord]], *, any_age: bool = False
    ) -> list[RepoDataRecord]:
        """Return the records that `ask` finds, or those that it found for the same question in the same fresh index.

        Loading the index is the slowest part of a warm solve. Only conda-forge's has a lifetime, so a run with further
        channels always asks.
        """
        url, fetched = self.channels[0].fetch_url, self._last_fetch(platform)
        if self.offline or len(self.channels) > 1 or not is_url(url):
            return ask()
        cached = Entry("answers", repr((url, platform, question)))
        is_current = self.freshness.read(fetched) is not None and cached.written_at > fetched.written_at
        if (is_current or any_age) and (text := cached.read()):
            return load_records(text)
        records = ask()
        cached.write_unless_secret(dump_records(records))
        return records

    def _new_gateway(self, *, from_cache: bool) -> _Gateway:
        usual = SourceConfig(sharded_enabled=self._sharded)
        cached = replace(usual, cache_action="force-cache-only")
        conda_forge = {f"{_base_url(self.channels[0])}/": cached} if from_cache else {}
        return _Gateway(
            Gateway(self._cache, cached if self.offline else usual, conda_forge, client=self.client), from_cache
        )

    def _run(self, call: Coroutine[Any, Any, T], platform: str) -> T:
        """Wait for a rattler call. If it fails, say why, and leave the next attempt to start with a new gateway."""
        try:
            return run_watched(call, self._pulse)
        except (GatewayError, Stalled) as error:
            gateway = self._gateways.pop(platform).rattler
            where = ", ".join(channel.fetch_url for channel in self.channels)
            mode = " from the cache (--offline)" if self.offline else ""
            damaged = str(error).startswith("failed to parse")
            cause = f"it is damaged or not a conda index ({root_cause(error)})" if damaged else root_cause(error)
            message = f"Cannot read the index of {where}{mode}: {cause}."
            message += "" if self.offline or "status" in cause else self.config.mirror_advice()
            # rattler has retried the rest by itself, but not a shard that broke off.
            if self.offline or not (damaged or isinstance(error, Stalled) or str(error).startswith("error decoding")):
                raise ExternalError(message) from error
            if damaged:
                # rattler would keep an index that it cannot parse for as long as the server's headers allow.
                for url in self.index_urls:
                    gateway.clear_repodata_cache(url, [Subdir(platform), Subdir("noarch")], clear_disk=True)
            raise TransientError(message) from error

    def _pulse(self) -> object:
        """Return a value that changes while any run downloads into the cache, or this one uses the processor."""
        with suppress(FileNotFoundError):
            return [entry.stat().st_mtime_ns for entry in os.scandir(self._cache)], int(time.process_time())
        return time.monotonic()

    def records(self, name: str, platform: str) -> list[RepoDataRecord]:
        """Return every build of one package, with the fields that `make_record` keeps."""
        if (name, platform) not in self._records:
            ask = partial(self.whole_records, [name], platform)
            self._records[name, platform] = self.remembered(platform, name, ask, any_age=self._old_listings)
        return self._records[name, platform]

    def whole_records(self, names: Sequence[str], platform: str) -> list[RepoDataRecord]:
        """Return every build of the packages as the index has it, but with its canonical URL."""
        records = self._query(names, platform)
        for record in records:
            record.url = self.locked_url(record)
        if not any(record.url.startswith(f"{self.urls[0]}/{platform}/") for record in records):
            self.check_platform(platform)
        return records

    def _query(self, names: Sequence[str], platform: str) -> list[RepoDataRecord]:
        subdirs = [Subdir(platform), Subdir("noarch")]
        groups = self.ask(
            platform,
            lambda gateway: gateway.query(
                self.index_urls, subdirs, names, recursive=False, channel_relations="disabled"
            ),
        )
        return [record for group in groups for record in group]

    def check_platform(self, platform: str) -> None:
        """Raise if conda-forge's mirror has no index for the platform. Both solvers take that for an empty one."""
        pythons = self._query(["python"], platform)
        if any(record.subdir == platform and self.channel_of(record) == self.channels[0] for record in pythons):
            return
        url = f"{self.urls[0]}/{platform}/repodata.json"
        if not is_url(self.address(url)):
            if not local_path(self.address(url)).is_file():
                raise ExternalError(f"The mirror of conda-forge has no {self.address(url)}.")
            return
        if self.offline:
            raise not_cached([self.address(url)])
        try:
            self._run(download_bytes(self.client, url), platform)
        except (OSError, RuntimeError) as error:
            raise ExternalError(f"Cannot fetch {self.address(url)}: {root_cause(error)}.") from error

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

    def download(self, record: RepoDataRecord, path: Path) -> None:
        """Put a package's archive at the path. Its hash is the caller's to check."""
        if not is_url(address := self.address(record.url)):
            shutil.copyfile(local_path(address), path)
            return
        try:
            retrying(lambda: self._download_once(record.url, path))
        except ExternalError:
            if not self._follow_base_urls([record]):
                raise
            retrying(lambda: self._download_once(record.url, path))

    def _download_once(self, url: str, path: Path) -> None:
        path.write_bytes(b"")
        try:
            run_watched(download_to_path(self.client, url, path), lambda: path.stat().st_size)
        except (RuntimeError, OSError, Stalled) as error:
            broke_off = "response body" in str(error)
            cause = "the connection closed before the end of the file" if broke_off else root_cause(error)
            # rattler has retried by itself whatever failed before the body began.
            kind = TransientError if broke_off or isinstance(error, Stalled) else ExternalError
            raise kind(f"Cannot fetch {self.address(url)}: {cause}.") from error

    def _follow_base_urls(self, records: list[RepoDataRecord]) -> bool:
        """Point records at where a mirror keeps its packages, if its index names another place (CEP 15).

        Only the index tells, and reading it is slow, so this waits for a failure. Returns whether any has moved.
        """
        # Only conda-forge's locked URLs are sure to have the platform as their folder.
        subdirs = (record.subdir for record in records if record.channel == self.urls[0])
        platform = next((subdir for subdir in subdirs if subdir != "noarch"), None)
        if self.offline or not platform or self.urls == self.index_urls:
            return False
        try:
            listed = self._query([record.name.normalized for record in records], platform)
        except ExternalError:
            return False
        moved = {
            self.locked_url(record): record.url
            for record in listed
            if not record.url.startswith(f"{_base_url(self.channel_of(record))}/{record.subdir}/")
        }
        following = [record for record in records if moved.get(record.url, record.url) != record.url]
        for record in following:
            record.url = moved[record.url]
        return bool(following)

    def address(self, url: str) -> str:
        """Return where a canonical URL is fetched from."""
        channel = next((channel for channel in self.channels if url.startswith(f"{channel.url}/")), None)
        return channel.fetch_url + url.removeprefix(channel.url) if channel else url

    def channel_of(self, record: RepoDataRecord) -> Channel:
        """Return the channel whose index lists a record."""
        return self._by_index[redact(record.channel or "").rstrip("/")]

    @cached_property
    def _by_index(self) -> dict[str, Channel]:
        return {url: channel for channel in reversed(self.channels) for url in (channel.index_url, _base_url(channel))}

    def locked_url(self, record: RepoDataRecord) -> str:
        """Return a package's URL as a lock holds it: the canonical one, wherever a mirror keeps the file."""
        channel, filename = self.channel_of(record), record.url.rpartition("/")[2]
        return redact(record.url) if channel.url == channel.index_url else f"{channel.url}/{record.subdir}/{filename}"

    def package(self, record: RepoDataRecord) -> Package:
        """Return a record that a solver has chosen as a lock's package."""
        return Package(
            name=record.name.normalized,
            version=str(record.version),
            manager="conda",
            url=self.locked_url(record),
            sha256=record.sha256.hex() if record.sha256 else "",
            md5=record.md5.hex() if record.md5 else None,
            dependencies=dependency_map(record.depends),
            size=record.size,
        )


@cache
def _base_url(channel: Channel) -> str:
    """Return the channel's address as rattler spells it."""
    return RattlerChannel(channel.index_url).base_url.rstrip("/")
