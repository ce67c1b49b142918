"""The conda channels of a run, and what gpuenv remembers of them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gpuenv.backends.cache import Entry, Freshness, require_locks
from gpuenv.backends.conda.config import Channel, CondaConfig
from gpuenv.backends.conda.records import Listed
from gpuenv.backends.problems import Unsatisfiable, conda_conflict
from gpuenv.model.release import Release
from gpuenv.model.urls import is_url, unmasked

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from gpuenv.backends.conda.connection import Connection


class Channels:
    """The channels of one run. Locks and listings see canonical URLs, whichever mirror serves them."""

    def __init__(
        self,
        channels: Sequence[Channel],
        config: CondaConfig,
        *,
        offline: bool = False,
        refresh: bool = False,
        old_listings: bool = False,
    ) -> None:
        """With `old_listings`, `listing` gives what it has found in an earlier run, however long ago."""
        require_locks()
        self.channels = [
            channel if offline else replace(channel, fetch_url=unmasked(channel.fetch_url)) for channel in channels
        ]
        self.config = config
        self.offline, self.freshness = offline, Freshness(offline, refresh)
        self._listings: dict[tuple[str, str], list[Listed]] = {}
        self._records: dict[tuple[str, str], list[RepoDataRecord]] = {}
        self._old_listings = old_listings
        if not config.variables(self.channels[0].fetch_url).items() <= os.environ.items():
            # Proxies and certificates reach rattler through this process's variables, which no other thread may see.
            _ = self.connection

    @cached_property
    def connection(self) -> Connection:
        from gpuenv.backends.conda.connection import Connection

        return Connection(self)

    @property
    def urls(self) -> list[str]:
        return [channel.url for channel in self.channels]

    @property
    def index_urls(self) -> list[str]:
        """The addresses to give rattler."""
        return [channel.index_url for channel in self.channels]

    def address(self, url: str) -> str:
        """Return where a canonical URL is fetched from."""
        channel = next((channel for channel in self.channels if url.startswith(f"{channel.url}/")), None)
        return channel.fetch_url + url.removeprefix(channel.url) if channel else url

    @property
    def lasting(self) -> list[Channel]:
        """The channels whose indexes gpuenv gives a lifetime: those that go by a name, unless the mirror is a folder.

        A channel that is given by its URL is likely to be the user's own, where a new package is expected at once.
        """
        return [channel for channel in self.channels if "://" not in channel.name and is_url(channel.fetch_url)]

    def last_fetch(self, channel: Channel, platform: str) -> Entry:
        """Return the entry that is written each time that a channel's index has been brought up to date."""
        return Entry("pages", f"index of {channel.fetch_url} for {platform}")

    def is_fresh(self, channel: Channel, platform: str) -> bool:
        return self.freshness.read(self.last_fetch(channel, platform)) is not None

    @property
    def remembers(self) -> bool:
        """Whether answers are remembered, which takes a lifetime for each index."""
        return not self.offline and self.lasting == self.channels

    def has_expired(self, platform: str) -> bool:
        """Return whether the next question that is not remembered will fetch an index, as its lifetime is over."""
        return self.remembers and not all(self.is_fresh(channel, platform) for channel in self.channels)

    def will_fetch(self, platform: str) -> bool:
        """Return whether even a listing will fetch an index."""
        return self.has_expired(platform) and not self._old_listings

    def answer_to(self, question: object) -> Entry:
        """Return the entry for these channels' answer to a question."""
        return Entry("answers", repr(([(each.name, each.fetch_url) for each in self.channels], question)))

    def remembered(
        self, platform: str, question: object, ask: Callable[[], list[Listed]], *, any_age: bool = False
    ) -> list[Listed]:
        """Return what `ask` finds, or what it found for the same question in the same fresh indexes.

        That it raised Unsatisfiable is remembered too. Loading the indexes is the slowest part of a warm solve.
        """
        if not self.remembers:
            return ask()
        cached = self.answer_to((platform, question))
        fetched = max(self.last_fetch(channel, platform).written_at for channel in self.channels)
        is_current = cached.written_at > fetched and not self.has_expired(platform)
        if (is_current or any_age) and (text := cached.read()):
            if isinstance(answer := json.loads(text), str):
                raise Unsatisfiable(conda_conflict(answer))
            return list(map(Listed._make, answer))
        try:
            found = ask()
        except Unsatisfiable as refusal:
            cached.write_unless_secret(json.dumps(refusal.conflict.log))
            raise
        cached.write_unless_secret(json.dumps(found))
        return found

    def listing(self, name: str, platform: str) -> list[Listed]:
        """Return every build of one package."""
        if (name, platform) not in self._listings:
            ask = partial(self._read_listing, name, platform)
            self._listings[name, platform] = self.remembered(platform, name, ask, any_age=self._old_listings)
        return self._listings[name, platform]

    def _read_listing(self, name: str, platform: str) -> list[Listed]:
        return list(map(self.connection.listed, self.connection.whole_records([name], platform)))

    def minor_releases(self, name: str, platform: str) -> set[Release]:
        """Return the minor releases of a package that the channels have."""
        return {Release(*build.major_minor) for build in self.listing(name, platform) if build.major_minor}

    def records(self, name: str, platform: str) -> list[RepoDataRecord]:
        """Return a package's listing as rattler's records, for a caller that matches specs or compares versions."""
        if (name, platform) not in self._records:
            self._records[name, platform] = [build.as_record() for build in self.listing(name, platform)]
        return self._records[name, platform]
