"""How to reach a file whose URL the user gave: as conda would, or as pip would."""

from urllib.parse import urlsplit

from gpuenv.backends.archives import CONDA_SUFFIXES
from gpuenv.backends.conda.config import CondaConfig
from gpuenv.backends.index.files import on_mirror
from gpuenv.backends.index.http import Http
from gpuenv.backends.index.pip_config import PipConfig
from gpuenv.model.urls import filename_of, is_url


def route(location: str) -> tuple[str, Http]:
    """Return the address on the configured mirror, and a client with the proxy, certificates and login for it."""
    if not is_url(location):
        return location, Http(PipConfig())
    filename = filename_of(location)
    if not filename.endswith(CONDA_SUFFIXES):
        http = Http(PipConfig.load())
        return on_mirror(location, filename.partition("-")[0], http), http
    config, base = CondaConfig.load(), location.rsplit("/", 2)[0]
    url = config.channel_at(base).fetch_url + location.removeprefix(base) if "://" in base else location
    return url, as_conda_would(url, config)


def as_conda_would(url: str, config: CondaConfig) -> Http:
    """Return a client for an address on a channel."""
    parts, verify = urlsplit(url), config.ssl_verify
    settings = PipConfig(
        proxy=config.proxy_for(url, parts.scheme),
        cert=verify if isinstance(verify, str) else PipConfig.load().cert,
        trusted_hosts=() if verify else (parts.hostname or "",),
    )
    return Http(settings, logins=[config.channel("conda-forge").fetch_url])
