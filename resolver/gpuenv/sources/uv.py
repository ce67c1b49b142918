"""Running uv against the index that pip is configured for, and no other."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from gpuenv.files import cache_dir
from gpuenv.sources.http import Http

# uv's other variables add indexes, constraints or overrides, which would tie a lock to one machine.
_HARMLESS = ("UV_HTTP_", "UV_CONCURRENT_", "UV_LINK_MODE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_CACHE_DIR")


def run_uv(
    arguments: Sequence[str],
    http: Http,
    *,
    stdin: str = "",
    environment: Mapping[str, str] = os.environ,
    bars: bool = False,
) -> subprocess.CompletedProcess[str]:
    """With `bars`, uv writes to this process's standard error instead of having it captured."""
    from uv import find_uv_bin

    config = http.config
    variables = {name: value for name, value in environment.items() if name[:3] != "UV_" or name.startswith(_HARMLESS)}
    variables.setdefault("UV_CACHE_DIR", str(cache_dir("uv")))
    # A password is passed in the environment, where other users' `ps` does not show it.
    variables["UV_DEFAULT_INDEX"] = config.index_url
    if config.proxy:
        variables["HTTP_PROXY"] = variables["HTTPS_PROXY"] = config.proxy
    if config.cert:
        variables["SSL_CERT_FILE"] = config.cert
    command = [find_uv_bin(), "--no-config", "--no-python-downloads", *arguments]
    command += [f"--allow-insecure-host={host}" for host in config.trusted_hosts]
    if http.offline and "--offline" not in arguments:
        command.append("--offline")
    return subprocess.run(
        command if bars else [*command, "--color=never"],
        env={**variables, "UV_NO_WRAP": "1"},
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=None if bars else subprocess.PIPE,
        errors="replace",
    )
