"""The one relay of a run. Few runs need it, and the others are spared the import of an HTTP server."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING

from gpuenv.backends.index.http import Http

if TYPE_CHECKING:
    from gpuenv.backends.uv.relay.server import Relay

HOST = "127.0.0.1"


@cache
def relay() -> Relay:
    """Start the server on first use. uv's cache goes by address, so each of a user's runs asks for the same port."""
    from gpuenv.backends.uv.relay.server import Relay

    try:
        return Relay(20000 + os.getuid() % 10000)
    except OSError:
        return Relay(0)


def relay_of(http: Http) -> Relay | None:
    """Return the server if a run has given it any URL."""
    is_used = relay.cache_info().currsize and any(origin.http is http for origin in relay().origins.values())
    return relay() if is_used else None
