"""The parts of pip's and uv's configuration that say how to reach PyPI, and PyPI's own addresses.

Extra indexes, find-links and constraints are left out: they would tie a lock to one machine.
pip has no public API for any of this, so its internals are used here and nowhere else.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from pip._internal.models.index import PyPI

from gpuenv.backends.trust import bundle, system_bundle
from gpuenv.backends.uv.config import index_in_files, index_in_variables
from gpuenv.errors import InputError
from gpuenv.model.urls import as_url, filename_of, mask_tokens_of, redact

_FILES = f"https://{PyPI.file_storage_domain}/packages/"
_HASHED_PATH = re.compile(r"/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+)$")


@dataclass(frozen=True)
class PipConfig:
    index_url: str = PyPI.simple_url
    proxy: str | None = None
    cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()

    @classmethod
    def load(cls) -> PipConfig:
        from pip._internal.configuration import Configuration
        from pip._internal.exceptions import ConfigurationError

        configuration = Configuration(isolated=False)
        try:
            configuration.load()
        except ConfigurationError as error:
            raise InputError(f"pip's configuration cannot be read: {redact(str(error))}") from error

        def value(key: str, sections: tuple[str, ...] = (":env:", "install", "global")) -> str | None:
            for section in sections:
                try:
                    if found := configuration.get_value(f"{section}.{key}"):
                        return str(found).strip()
                except ConfigurationError:
                    continue
            return None

        hosts = tuple((value("trusted-host") or "").split())
        cert = bundle(value("cert"), "pip's `cert`") or system_bundle()
        index = value("index-url", (":env:",)) or index_in_variables() or value("index-url") or index_in_files()
        mask_tokens_of(index or "", is_mirror=True)
        return cls(as_url(index or PyPI.simple_url), value("proxy"), cert, hosts)

    @property
    def is_mirror(self) -> bool:
        return urlsplit(self.index_url).hostname != PyPI.netloc


def mirror_advice(url: str) -> str:
    """Return what to tell a user who cannot reach the URL, if it is one of PyPI's own."""
    if urlsplit(url).hostname not in (PyPI.netloc, PyPI.file_storage_domain):
        return ""
    return (
        "\nTo use a mirror of PyPI, name it in PIP_INDEX_URL, in pip's `index-url`, or as the default index in your own"
        " uv.toml. Extra indexes and a project's uv.toml do not count."
    )


def is_pypi_file(url: str) -> bool:
    return url.startswith(_FILES)


def canonical_file_url(url: str, project: str) -> str:
    """PyPI's own address for a file that a mirror serves.

    Most mirrors keep PyPI's hashed path. For the rest PyPI offers a predictable path that redirects to it.
    """
    if hashed := _HASHED_PATH.search(urlsplit(url).path):
        return _FILES + hashed[1]
    filename = filename_of(url)
    kind = filename.split("-")[-3] if filename.endswith(".whl") else "source"
    return f"{_FILES}{kind}/{project[0]}/{project}/{quote(filename)}"
