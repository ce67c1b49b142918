"""The session of requests that gpuenv uses."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from gpuenv.backends.index.folders import FolderAdapter
from gpuenv.backends.threads import AT_ONCE


class Session(requests.Session):
    """Also reads folders, and works out each server's proxy once, which takes as long as a small page does."""

    def __init__(self) -> None:
        super().__init__()
        self.mount("file://", FolderAdapter())
        # Pages are read while wheels are looked into, and a connection that the pool has no room for is made anew.
        self.mount("https://", HTTPAdapter(pool_maxsize=2 * AT_ONCE))
        self._settings: dict[str, Any] = {}

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        key = repr((urlsplit(url)[:2], proxies, stream, verify, cert))
        if key not in self._settings:
            self._settings[key] = super().merge_environment_settings(url, proxies, stream, verify, cert)
        return self._settings[key]
