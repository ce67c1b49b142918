"""rattler's way to the channels: their indexes and their packages. A run that finds all its answers never loads it."""

from __future__ import annotations

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rattler import Channel as RattlerChannel
from rattler import (
    ChannelPriority,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    SourceConfig,
    Subdir,
    Version,
    solve,
)
from rattler.exceptions import GatewayError, SolverError
from rattler.package import BuildString
from rattler.package_streaming import download_bytes, download_to_path

from gpuenv.backends.cache import not_cached
from gpuenv.backends.conda import large_mirror
from gpuenv.backends.conda.client import Stalled, make_client, offline_client, root_cause, run_watched
from gpuenv.backends.conda.config import Channel
from gpuenv.backends.conda.installer import install_records
from gpuenv.backends.conda.records import Listed
from gpuenv.backends.problems import CondaProblem, Unsatisfiable, conda_conflict
from gpuenv.backends.timeouts import TransientError, retrying, timeout_message
from gpuenv.credentials import redact
from gpuenv.errors import ExternalError
from gpuenv.files import short_digest
from gpuenv.model.urls import is_url, local_path
from gpuenv.user_settings import cache_dir

if TYPE_CHECKING:
    from gpuenv.backends.conda.channels import Channels
    from gpuenv.backends.conda.split_index import SplitIndex

T = TypeVar("T")
Question = Callable[[Gateway, list[Any]], Coroutine[Any, Any, T]]
"""A call of rattler's, given the gateway and the source of each channel's records."""


class _Gateway(NamedTuple):
    rattler: Gateway
    from_cache: Sequence[Channel]
    """The channels whose indexes it takes from the cache without asking their servers."""
    split: SplitIndex | None
    """conda-forge's index, if it is too large for rattler to read."""


class _TooLarge(Exception):
    """rattler is downloading an index that it would take too much memory to read."""


class Connection:
    """Each request gets its mirror and login. An index is loaded once, and serves all of a run's questions."""

    def __init__(self, channels: Channels) -> None:
        self._channels, self._offline = channels, channels.offline
        self.client = offline_client() if channels.offline else make_client(channels.channels, channels.config)
        self._gateways: dict[str, _Gateway] = {}
        """The gateway for each platform."""
        self._forge = channels.channels[0]
        self._large = large_mirror.LargeMirror(self._forge, channels.config, self._download)
        self._sharded = True
        self._turn = threading.RLock()

    @cached_property
    def _cache(self) -> Path:
        # Two mirrors of one channel may differ, so each gets a cache of its own.
        return cache_dir("repodata", short_digest(self._forge.index_url))

    def ask(self, platform: str, question: Question[T]) -> T:
        """Wait for a rattler call that reads a platform's and noarch's indexes, and repeat it if that may help."""
        with self._turn:
            try:
                return retrying(lambda: self._ask_once(platform, question))
            except ExternalError as error:
                # Mirrors refuse or garble the shards in many ways, and the whole index holds the same records.
                if not self._sharded or "repodata.json" in str(error) or timeout_message() in str(error):
                    raise
            self._sharded = False
            self._gateways.clear()
            return self.ask(platform, question)

    def _ask_once(self, platform: str, question: Question[T]) -> T:
        """Make one attempt. conda-forge's index is large, and some mirrors give no way to ask whether it has changed.

        So while the last fetch is fresh, rattler is told to use its cache alone. If that fails, it may fetch.
        """
        lasting = self._channels.lasting if self._sharded and not self._offline else []
        is_new = platform not in self._gateways
        if is_new:
            fresh = [channel for channel in lasting if self._channels.is_fresh(channel, platform)]
            self._gateways[platform] = self._new_gateway(platform, from_cache=fresh)
        from_cache = self._gateways[platform].from_cache
        try:
            answer = self._put(question, platform, is_first=is_new)
        except ExternalError:
            if not from_cache:
                raise
            self._gateways[platform], from_cache, is_new = self._new_gateway(platform, from_cache=()), (), True
            answer = self._put(question, platform, is_first=True)
        for channel in lasting if is_new else ():
            if channel not in from_cache:
                self._channels.last_fetch(channel, platform).write()
        return answer

    def _new_rattler(self, from_cache: Sequence[Channel]) -> Gateway:
        usual = SourceConfig(sharded_enabled=self._sharded)
        cached = replace(usual, cache_action="force-cache-only")
        fresh = {f"{_base_url(channel)}/": cached for channel in from_cache}
        return Gateway(self._cache, cached if self._offline else usual, fresh, client=self.client)

    def _new_gateway(self, platform: str, *, from_cache: Sequence[Channel]) -> _Gateway:
        gateway = self._new_rattler(from_cache)
        may_ask = not (self._forge in from_cache or (self._offline and is_url(self._forge.fetch_url)))
        if may_ask and self._large.is_known(platform) and self._has_shards(platform):
            self._forget(gateway, platform)
        split = self._large.index(platform, from_cache=not may_ask) if self._large.is_known(platform) else None
        return _Gateway(gateway, from_cache, split)

    def _put(self, question: Question[T], platform: str, *, is_first: bool) -> T:
        """Put a question to the gateway. If the first makes rattler fetch a large index, that is split instead."""
        gateway, urls = self._gateways[platform], self._channels.index_urls
        may_grow = is_first and not gateway.split and is_url(self._forge.fetch_url)
        try:
            call = question(gateway.rattler, [gateway.split or urls[0], *urls[1:]])
            return self._run(call, platform, largest=large_mirror.LARGE if may_grow else math.inf)
        except _TooLarge:
            del self._gateways[platform]
        # With shards on conda-forge, the large index is a further channel's.
        split = None if self._has_shards(platform) else self._large.index(platform, from_cache=False)
        self._gateways[platform] = gateway._replace(rattler=self._new_rattler(gateway.from_cache), split=split)
        return self._put(question, platform, is_first=False)

    def _has_shards(self, platform: str) -> bool:
        if self._sharded and is_url(self._forge.fetch_url):
            url = f"{self._forge.url}/{platform}/repodata_shards.msgpack.zst"
            with suppress(OSError, RuntimeError, Stalled):
                return bool(run_watched(download_bytes(self.client, url), self._pulse))
        return False

    def _run(self, call: Coroutine[Any, Any, T], platform: str, *, largest: float = math.inf) -> T:
        """Wait for a rattler call. If it fails, say why, and leave the next attempt to start with a new gateway."""
        try:
            answer = run_watched(call, partial(self._pulse, largest), every=0.05)
            # A download may have been too quick for any look at it.
            self._pulse(largest)
            return answer
        except (GatewayError, Stalled) as error:
            gateway, _, split = self._gateways.pop(platform)
            where = ", ".join(channel.fetch_url for channel in self._channels.channels)
            mode = " from the cache (--offline)" if self._offline else ""
            damaged = str(error).startswith("failed to parse") or bool(split and split.is_damaged)
            cause = f"it is damaged or not a conda index ({root_cause(error)})" if damaged else root_cause(error)
            message = f"Cannot read the index of {where}{mode}: {cause}."
            message += "" if self._offline or "status" in cause else self._channels.config.mirror_advice()
            # rattler has retried the rest by itself, but not a shard that broke off.
            if self._offline or not (damaged or isinstance(error, Stalled) or str(error).startswith("error decoding")):
                raise ExternalError(message) from error
            if damaged:
                # rattler would keep an index that it cannot parse for as long as the server's headers allow.
                self._forget(gateway, platform)
            raise TransientError(message) from error

    def _forget(self, gateway: Gateway, platform: str) -> None:
        """Remove a platform's indexes from the cache, with rattler's note on whether there are shards."""
        self._large.forget(platform)
        for url in self._channels.index_urls:
            gateway.clear_repodata_cache(url, [Subdir(platform), Subdir("noarch")], clear_disk=True)

    def _pulse(self, largest: float = math.inf) -> object:
        """Return a value that changes while any run downloads into the cache, or this one uses the processor.

        Raises _TooLarge once a download has more bytes than `largest`.
        """
        with suppress(FileNotFoundError):
            files = [entry.stat() for entry in os.scandir(self._cache)]
            if any(file.st_size > largest and file.st_mtime > self._channels.freshness.started for file in files):
                raise _TooLarge
            return [file.st_mtime_ns for file in files], int(time.process_time())
        return time.monotonic()

    def solve(self, problem: CondaProblem) -> list[Listed]:
        """Return what rattler's solver chooses. Raises Unsatisfiable."""
        names, urls = sorted({each.name for each in problem.kept}), {each.url for each in problem.kept}
        listed = self.whole_records(names, problem.platform) if names else []
        kept = [record for record in listed if record.url in urls]
        try:
            records = self.ask(
                problem.platform,
                lambda gateway, sources: solve(
                    sources,
                    # Strings would be parsed strictly, which forbids the dots in the pytorch channel's build strings.
                    [MatchSpec(spec) for spec in problem.specs],
                    gateway,
                    platforms=[Subdir(problem.platform), Subdir("noarch")],
                    virtual_packages=[
                        GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
                        for name, version, build in problem.virtual
                    ],
                    constraints=[MatchSpec(spec) for spec in problem.constraints],
                    locked_packages=kept,
                    channel_priority=ChannelPriority.Flexible,
                    channel_relations="disabled",
                ),
            )
        except SolverError as error:
            raise Unsatisfiable(conda_conflict(str(error))) from None
        return list(map(self.listed, records))

    def whole_records(self, names: Sequence[str], platform: str) -> list[RepoDataRecord]:
        """Return every build of the packages as the index has it, but with its canonical URL."""
        records = self._query(names, platform)
        for record in records:
            record.url = self.locked_url(record)
        if not any(record.url.startswith(f"{self._channels.urls[0]}/{platform}/") for record in records):
            self._check_platform(platform)
        return records

    def reachable(self, names: Sequence[str], platform: str) -> list[RepoDataRecord]:
        """Return every build of the packages, and of all that any of those builds can lead to."""
        return self._query(names, platform, recursive=True)

    def _query(self, names: Sequence[str], platform: str, *, recursive: bool = False) -> list[RepoDataRecord]:
        subdirs = [Subdir(platform), Subdir("noarch")]
        groups = self.ask(
            platform,
            lambda gateway, sources: gateway.query(
                sources, subdirs, names, recursive=recursive, channel_relations="disabled"
            ),
        )
        return [record for group in groups for record in group]

    def _check_platform(self, platform: str) -> None:
        """Raise if conda-forge's mirror has no index for the platform. Both solvers take that for an empty one."""
        pythons = self._query(["python"], platform)
        if any(record.subdir == platform and self.channel_of(record) == self._forge for record in pythons):
            return
        url = f"{self._channels.urls[0]}/{platform}/repodata.json"
        if not is_url(self._channels.address(url)):
            if not local_path(self._channels.address(url)).is_file():
                raise ExternalError(f"The mirror of conda-forge has no {self._channels.address(url)}.")
            return
        if self._offline:
            raise not_cached([self._channels.address(url)])
        try:
            self._run(download_bytes(self.client, url), platform)
        except (OSError, RuntimeError) as error:
            raise ExternalError(f"Cannot fetch {self._channels.address(url)}: {root_cause(error)}.") from error

    def install(self, records: list[RepoDataRecord], prefix: Path, *, bars: bool = False) -> None:
        """Make a new prefix: download the packages, check their hashes and link them."""
        for record in records:
            if not is_url(address := self._channels.address(record.url)):
                record.url = address
        try:
            retrying(lambda: install_records(records, prefix, self.client, self._channels.address, bars=bars))
        except ExternalError as error:
            if not (str(error).startswith("Cannot fetch") and self._follow_base_urls(records)):
                raise
            retrying(lambda: install_records(records, prefix, self.client, self._channels.address, bars=bars))

    def download(self, record: RepoDataRecord, path: Path) -> None:
        """Put a package's archive at the path. Its hash is the caller's to check."""
        if not is_url(address := self._channels.address(record.url)):
            shutil.copyfile(local_path(address), path)
            return
        try:
            self._download(record.url, path)
        except ExternalError:
            if not self._follow_base_urls([record]):
                raise
            self._download(record.url, path)

    def _download(self, url: str, path: Path) -> None:
        retrying(lambda: self._download_once(url, path))

    def _download_once(self, url: str, path: Path) -> None:
        path.write_bytes(b"")
        try:
            run_watched(download_to_path(self.client, url, path), lambda: path.stat().st_size)
        except (RuntimeError, OSError, Stalled) as error:
            broke_off = "response body" in str(error)
            cause = "the connection closed before the end of the file" if broke_off else root_cause(error)
            # rattler has retried by itself whatever failed before the body began.
            kind = TransientError if broke_off or isinstance(error, Stalled) else ExternalError
            raise kind(f"Cannot fetch {self._channels.address(url)}: {cause}.") from error

    def _follow_base_urls(self, records: list[RepoDataRecord]) -> bool:
        """Point records at where a mirror keeps its packages, if its index names another place (CEP 15).

        Only the index tells, and reading it is slow, so this waits for a failure. Returns whether any has moved.
        """
        # Only conda-forge's locked URLs are sure to have the platform as their folder.
        subdirs = (record.subdir for record in records if record.channel == self._channels.urls[0])
        platform = next((subdir for subdir in subdirs if subdir != "noarch"), None)
        if self._offline or not platform or self._channels.urls == self._channels.index_urls:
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

    def channel_of(self, record: RepoDataRecord) -> Channel:
        """Return the channel whose index lists a record."""
        return self._by_index[redact(record.channel or "").rstrip("/")]

    @cached_property
    def _by_index(self) -> dict[str, Channel]:
        channels = reversed(self._channels.channels)
        return {url: channel for channel in channels for url in (channel.index_url, _base_url(channel))}

    def locked_url(self, record: RepoDataRecord) -> str:
        """Return a package's URL as a lock holds it: the canonical one, wherever a mirror keeps the file."""
        channel, filename = self.channel_of(record), record.url.rpartition("/")[2]
        return redact(record.url) if channel.url == channel.index_url else f"{channel.url}/{record.subdir}/{filename}"

    def listed(self, record: RepoDataRecord) -> Listed:
        """Return what gpuenv keeps of a record."""
        return Listed(
            name=record.name.normalized,
            version=str(record.version),
            major_minor=record.version.as_major_minor(),
            build=str(record.build),
            build_number=record.build_number,
            subdir=record.subdir,
            url=self.locked_url(record),
            channel=record.channel or "",
            source=self.channel_of(record).name,
            depends=record.depends,
            sha256=record.sha256.hex() if record.sha256 else "",
            md5=record.md5.hex() if record.md5 else None,
            size=record.size,
        )


@cache
def _base_url(channel: Channel) -> str:
    """Return the channel's address as rattler spells it."""
    return RattlerChannel(channel.index_url).base_url.rstrip("/")
