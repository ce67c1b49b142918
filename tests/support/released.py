"""The locks in tests/released/lock-1, which commit a53adf0 wrote. Nothing here imports gpuenv.

A stored file differs from the written one only in its hosts, which are on loopback. `restore` puts the public ones
back, and so gives the written bytes. The world's files are not the same on two machines, since they hold the path of a
Python and the output of a C compiler. So a test that downloads them first calls `take_hashes_from`.
"""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import rattler
import yaml
from pip._internal.models.index import PyPI

RELEASED = Path(__file__).parent.parent / "released"
LOCKS = RELEASED / "lock-1"
LOCKED_PYTHON = "3.11"
WRITTEN = ("conda-lock.yml", "environment.yml")
HOSTS = {
    "http://127.0.0.1/conda/": rattler.Channel("conda-forge").base_url.removesuffix("conda-forge/"),
    "http://127.0.0.1/packages/": f"https://{PyPI.file_storage_domain}/packages/",
    "http://127.0.0.1/NVIDIA/": "https://github.com/NVIDIA/",
}
"""From the start of a stored URL to that of the written one."""


def restore(kind, folder=Path()):
    shutil.copytree(LOCKS / kind, folder, dirs_exist_ok=True)
    for path in (folder / name for name in WRITTEN):
        text = path.read_text()
        for stored, written in HOSTS.items():
            text = text.replace(stored, written)
        path.write_text(text)


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def take_hashes_from(world, path=Path("conda-lock.yml")):
    """Give each file in a format 1 lock the hash of the world's file of that name, and seal the lock as a53adf0 did."""
    stamp, _, body = path.read_text().partition("\n")
    for url, hashes in re.findall(r"  url: (https\S+)\n  hash:\n((?:    .*\n)+)", body):
        for algorithm, old in re.findall(r"(\w+): '?(\w+)", hashes):
            body = body.replace(old, hashlib.new(algorithm, _served(world, url)).hexdigest())
    for url, old in re.findall(r'"location": "(\S+/packages/\S+)", "sha256": "(\w+)"', body):
        body = body.replace(old, hashlib.sha256(_served(world, url)).hexdigest())
    document = yaml.load(body, yaml.CBaseLoader)
    lines = "".join(f"{package['url']} {package['hash']['sha256']}\n" for package in document["package"])
    body = body.replace(document["metadata"]["content_hash"]["linux-64"], sha256(lines))
    path.write_text(f"{stamp[:-12]}{sha256(body.strip())[:12]}\n{body}")


def _served(world, url):
    name = unquote(url.rpartition("/")[2])
    (file,) = (*world.root.glob(f"conda/conda-forge/*/{name}"), *world.root.glob(f"simple/*/{name}"))
    return file.read_bytes()


def serve_repository(world):
    """Serve the repository that the git lock names, and return the variables that lead git to it.

    Its URL has no port, because the lock holds a digest of the requirement. The world answers for it as a proxy.
    """
    folder = world.root / "git" / "released.git"
    if not folder.exists():
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
        history = (RELEASED / "repository.fast-import").read_bytes()
        subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=history, check=True)
        subprocess.run(["git", "-C", folder, "update-server-info"], check=True)
    return dict.fromkeys(("HTTP_PROXY", "http_proxy"), world.url)
